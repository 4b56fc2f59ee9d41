package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
	"github.com/capi-latchkey/latchkey/internal/cli/progress"
	"github.com/capi-latchkey/latchkey/internal/cli/render"
)

// inputFlags are the flags of the commands that read Clusters from files.
type inputFlags struct {
	pathFlags
	paths              []string
	namespace, cluster string
	skipOthers         bool
	// helm is the first file that was read and looks like a chart's template.
	helm string
}

func (f *inputFlags) register(cmd *cobra.Command, usage string) {
	f.add(cmd, &f.paths, "filename", "f", usage)
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "", "the namespace of the objects that name none")
	cmd.Flags().StringVar(&f.cluster, "cluster", "", "only the Cluster of this NAME or NAMESPACE/NAME")
	cmd.Flags().BoolVar(&f.skipOthers, "skip-other-extensions", false, "go on without the patches of other extensions, which cannot run here")
}

// pathFlags are flags that may be repeated, and that also take the arguments after them: a shell makes
// those of "-f *.yaml". Unlike slice flags they leave a comma in a path alone.
type pathFlags struct{ uses []pathFlagUse }

type pathFlagUse struct {
	paths *[]string
	// after counts the arguments that came before this use.
	after int
}

func (f *pathFlags) add(cmd *cobra.Command, paths *[]string, name, shorthand, usage string) {
	cmd.Flags().FuncP(name, shorthand, usage, func(path string) error {
		*paths, f.uses = append(*paths, path), append(f.uses, pathFlagUse{paths, cmd.Flags().NArg()})
		return nil
	})
	_ = cmd.MarkFlagFilename(name, "yaml", "yml", "json")
	cmd.Args = f.takeArguments
}

func (f *pathFlags) takeArguments(_ *cobra.Command, args []string) error {
	for i, arg := range args {
		var owner *[]string
		for _, use := range f.uses {
			if use.after <= i {
				owner = use.paths
			}
		}
		if owner == nil {
			return usageErrorf("put -f before %s", arg)
		}
		*owner = append(*owner, arg)
	}
	return nil
}

// checkPaths refuses a command with no input, or one that would read standard input twice.
func checkPaths(paths []string) error {
	if len(paths) == 0 {
		return usageErrorf("no input. Give -f a file, a folder, or - for standard input")
	}
	if at := slices.Index(paths, manifest.Stdin); at >= 0 && slices.Contains(paths[at+1:], manifest.Stdin) {
		return usageErrorf("standard input can be read only once")
	}
	return nil
}

// clusters reads the paths and returns the Clusters that the flags select, which may be none.
func (f *inputFlags) clusters(cmd *cobra.Command, paths []string) ([]render.Input, error) {
	files, err := manifest.ReadFiles(paths, cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	if at := slices.IndexFunc(files, manifest.File.IsHelmTemplate); at >= 0 {
		f.helm = cmp.Or(f.helm, files[at].Name)
	}
	// Only now, since the user may have been typing the input, or answering a prompt of the program that prints it.
	line := progress.Start(cmd.ErrOrStderr(), "Reading the input")
	inputs, skipped, err := f.parse(files)
	line.Stop()
	if err != nil {
		return nil, err
	}
	for i := range inputs {
		inputs[i].SkipOthers = f.skipOthers
	}
	if f.cluster == "" {
		warn(cmd, skipped)
	}
	return slices.DeleteFunc(inputs, func(in render.Input) bool {
		return f.cluster != "" && f.cluster != in.Name && f.cluster != in.String()
	}), nil
}

func (f *inputFlags) parse(files []manifest.File) (inputs []render.Input, skipped []string, err error) {
	set, err := manifest.Parse(files...)
	if err != nil {
		return nil, nil, err
	}
	set.Namespace = f.namespace
	return render.Clusters(set)
}

// explain adds to a failure that the input may be a chart. A class has templates of its own, so that alone is no fault.
func (f *inputFlags) explain(err error) error {
	if err == nil || f.helm == "" {
		return err
	}
	return fmt.Errorf("%w\n%s looks like a Helm template. Run \"helm template\" on its chart, and give the output with -f", err, f.helm)
}

func (f *inputFlags) noCluster(paths []string) error {
	where := strings.Join(paths, ", ")
	if where == manifest.Stdin {
		where = "standard input"
	}
	if f.cluster != "" {
		return fmt.Errorf("%s: no Cluster with a topology is named %s", where, f.cluster)
	}
	return errors.New(where + ": found no Cluster with a topology. The input must hold a Cluster, its ClusterClass and the class's templates")
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		cmd.PrintErrln("Warning:", warning)
	}
}

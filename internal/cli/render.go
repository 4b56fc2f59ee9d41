package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/capi-latchkey/latchkey/internal/cli/parallel"
	"github.com/capi-latchkey/latchkey/internal/cli/progress"
	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/manager"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

type renderOptions struct {
	inputFlags
	file, pool  string
	showSecrets bool
	variables   bool
}

func newRenderCommand() *cobra.Command {
	o := &renderOptions{}
	cmd := &cobra.Command{
		Use:   "render -f FILE...",
		Short: "Print the objects, or one generated file, that a Cluster would get",
		Long: `Render validates a Cluster and runs Cluster API's own patch engine on it, with no management cluster.

The input holds a Cluster, its ClusterClass and the class's templates, in any order. Only --file needs
the Secrets as well. Other kinds are ignored. The output is the same from run to run.`,
		Example: `  # The objects that Cluster API would create
  latchkey render -f examples/azure

  # A template that still has its placeholders
  clusterctl generate yaml --from template.yaml | latchkey render -f -

  # What each Cluster makes of its class's defaults
  latchkey render -f examples/fleet --variables

  # One file of one pool, with its passwords masked
  latchkey render -f examples/azure --file config.toml --pool windows

  # A script to try a pool's settings on one machine
  latchkey render -f examples/azure --file node-setup.sh --pool linux --show-secrets > node-setup.sh

  # A script for Windows nodes that join without a Machine
  latchkey render -f examples/rke2 --file windows-agent.ps1 --show-secrets > windows-agent.ps1`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.check(); err != nil {
				return err
			}
			return o.explain(o.run(cmd))
		},
	}
	o.register(cmd, "a `path` to a file or a folder, or - for standard input; more may follow")
	flags := cmd.Flags()
	flags.StringVar(&o.file, "file", "", "print this generated file: "+strings.Join(render.FileNames(manager.Platforms()), ", ")+" or REGISTRY/hosts.toml")
	flags.StringVar(&o.pool, "pool", "", "with --file, the pool's name in the topology, or control-plane; needed where pools differ")
	flags.BoolVar(&o.variables, "variables", false, "print Latchkey's variables with the class's defaults merged in")
	flags.BoolVar(&o.showSecrets, "show-secrets", false, "print secret values rather than masking them")
	_ = cmd.RegisterFlagCompletionFunc("file", cobra.FixedCompletions(render.FileNames(manager.Platforms()), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (o *renderOptions) check() error {
	switch {
	case o.file != "" && !slices.Contains(render.FileNames(manager.Platforms()), o.file) && !strings.HasSuffix(o.file, "/hosts.toml"):
		return usageErrorf("--file %s is not a file that Latchkey generates. Choose one of %s or REGISTRY/hosts.toml. Input is given with -f",
			o.file, strings.Join(render.FileNames(manager.Platforms()), ", "))
	case o.variables && o.file != "":
		return usageErrorf("give --variables or --file, but not both")
	case o.file == "" && o.pool != "":
		return usageErrorf("--pool needs --file")
	case o.file == render.AgentScript && o.pool != "":
		return usageErrorf("%s is for nodes that belong to no pool. Leave out --pool", o.file)
	case render.IsScript(o.file) && !o.showSecrets:
		return usageErrorf("%s holds the registry passwords and would not work with them masked. Add --show-secrets, and keep the output private", o.file)
	}
	return checkPaths(o.paths)
}

// run prints nothing unless all went well, so that an error leaves no half result in a pipe.
func (o *renderOptions) run(cmd *cobra.Command) error {
	inputs, err := o.clusters(cmd, o.paths)
	switch {
	case err != nil:
		return err
	case len(inputs) == 0:
		return o.noCluster(o.paths)
	case len(inputs) > 1 && o.file != "":
		return fmt.Errorf("the input has %d Clusters, and --file prints a file of one. Give --cluster one of: %s", len(inputs), someNames(inputs))
	}
	outputs, err := o.renderAll(cmd, inputs)
	for _, out := range outputs {
		warn(cmd, out.warnings)
	}
	for i := 0; i < len(outputs) && err == nil; i++ {
		_, err = cmd.OutOrStdout().Write(outputs[i].content)
	}
	return err
}

// rendered is what is printed for one Cluster.
type rendered struct {
	content  []byte
	warnings []string
}

func (o *renderOptions) renderAll(cmd *cobra.Command, inputs []render.Input) ([]rendered, error) {
	line := progress.Start(cmd.ErrOrStderr(), "Rendering")
	defer line.Stop()
	line.Expect(len(inputs))
	return parallel.Map(inputs, func(in render.Input) (rendered, error) {
		defer line.Advance()
		result, err := in.Render(cmd.Context(), manager.Platforms(), nil)
		if err != nil {
			return rendered{}, err
		}
		content, err := o.content(cmd, result)
		if err == nil {
			result.CheckSize(cmd.Context())
		}
		return rendered{content, result.Warnings}, err
	})
}

func (o *renderOptions) content(cmd *cobra.Command, result *render.Result) ([]byte, error) {
	if o.variables {
		return result.Variables(cmd.Context())
	}
	if o.file == "" {
		return result.YAML()
	}
	file, err := result.File(cmd.Context(), o.file, o.pool)
	if o.showSecrets {
		return file.Content, err
	}
	return file.Masked, err
}

func someNames(inputs []render.Input) string {
	names := make([]string, len(inputs))
	for i, in := range inputs {
		names[i] = in.String()
	}
	return problem.List(names)
}

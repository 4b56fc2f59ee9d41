package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cli/adopt"
	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
)

type adoptOptions struct {
	adopt.Options
	pathFlags
	paths   []string
	inPlace bool
}

// adopted is a file that holds a ClusterClass.
type adopted struct {
	file manifest.File
	*adopt.Result
}

func newAdoptCommand() *cobra.Command {
	o := &adoptOptions{}
	cmd := &cobra.Command{
		Use:   "adopt -f CLASS",
		Short: "Add Latchkey's patch and readiness gates to a ClusterClass",
		Long: `Adopt prints a file with Latchkey's patch listed last in each ClusterClass, and the readiness gate on
each MachineDeployment class. Comments, order, indentation, ${PLACEHOLDERS} and other objects stay as
they are. Neither addition replaces a machine. Install Latchkey before you apply the result.`,
		Example: `  # See what would be added
  latchkey adopt -f clusterclass.yaml | diff clusterclass.yaml -

  # Edit every class in a folder, and undo it
  latchkey adopt -f classes/ --in-place
  latchkey adopt -f classes/ --in-place --remove

  # Edit a class in a management cluster
  kubectl get clusterclass my-class -o yaml | latchkey adopt -f - | kubectl replace -f -`,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.add(cmd, &o.paths, "filename", "f", "a `path` to a file or a folder, or - for standard input; more may follow")
	flags := cmd.Flags()
	flags.BoolVar(&o.Remove, "remove", false, "take the patch and the gates out again")
	flags.BoolVarP(&o.inPlace, "in-place", "i", false, "rewrite the files rather than printing them")
	flags.StringVar(&o.Extension, "extension", v1alpha1.ExtensionName, "the name of Latchkey's ExtensionConfig")
	return cmd
}

func (o *adoptOptions) run(cmd *cobra.Command) error {
	switch {
	case o.inPlace && slices.Contains(o.paths, manifest.Stdin):
		return usageErrorf("--in-place cannot rewrite standard input")
	case len(validation.IsDNS1123Label(o.Extension)) > 0:
		return usageErrorf("--extension must be a DNS label, such as %s-team-a", v1alpha1.ExtensionName)
	}
	if err := checkPaths(o.paths); err != nil {
		return err
	}
	if !cmd.Flags().Changed("extension") {
		o.Extension = ""
	}
	files, err := o.edit(cmd.InOrStdin())
	if err != nil {
		return err
	}
	if !o.inPlace {
		_, err := io.WriteString(cmd.OutOrStdout(), joinFiles(files))
		return err
	}
	// A signal would leave some files rewritten, or a temporary one behind.
	defer catchSignal(cmd)()
	for _, f := range files {
		outcome := "unchanged"
		if f.Changed {
			if err := f.rewrite(); err != nil {
				return fmt.Errorf("rewriting %s: %w", f.file.Name, err)
			}
			outcome = "changed"
		}
		if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", f.file.Name, outcome); err != nil {
			return err
		}
	}
	return nil
}

// edit works through every file before any is written, so that a bad one leaves all as they were.
func (o *adoptOptions) edit(stdin io.Reader) ([]adopted, error) {
	files, err := manifest.ReadFiles(o.paths, stdin)
	if err != nil {
		return nil, err
	}
	var (
		edited []adopted
		names  []string
	)
	for _, file := range files {
		result, err := adopt.File(file, o.Options)
		if err != nil {
			return nil, err
		}
		if result.Classes > 0 {
			edited = append(edited, adopted{file, result})
		}
		names = append(names, file.Name)
	}
	if len(edited) == 0 {
		if len(names) > 1 {
			names = o.paths
		}
		return nil, fmt.Errorf("%s: found no ClusterClass", strings.Join(names, ", "))
	}
	return edited, nil
}

// joinFiles returns UTF-8, which is what a pipe expects. One file of UTF-8 stays byte for byte.
func joinFiles(files []adopted) string {
	var stream strings.Builder
	for i, f := range files {
		text := strings.Join(f.Lines, "")
		if len(files) > 1 || !utf8.Valid(f.file.Data) {
			text = strings.TrimPrefix(text, "\ufeff")
		}
		if i > 0 && !strings.HasPrefix(text, "---") {
			stream.WriteString("---\n")
		}
		stream.WriteString(text)
		if i < len(files)-1 && !strings.HasSuffix(text, "\n") {
			stream.WriteString("\n")
		}
	}
	return stream.String()
}

// rewrite replaces the file in one step, and keeps its mode, its encoding and any link to it.
func (f adopted) rewrite() error {
	content, err := f.file.Encode(f.Lines)
	if err != nil {
		return err
	}
	path, err := filepath.EvalSymlinks(f.file.Name)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	next, err := os.CreateTemp(filepath.Dir(path), ".latchkey-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(next.Name()) }()
	_, err = next.Write(content)
	if err := errors.Join(err, next.Chmod(info.Mode().Perm()), next.Sync(), next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), path)
}

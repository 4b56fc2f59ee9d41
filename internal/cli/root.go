// Package cli is the command line, with one file for each subcommand.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/capi-latchkey/latchkey/internal/version"
)

// The exit codes.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// errReported ends a command with exit code 1 when its output has already said why.
var errReported = errors.New("the check failed")

// usageError is a fault in the arguments that only the command itself can see.
type usageError struct{ error }

func usageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func printJSON(to io.Writer, value any) error {
	encoder := json.NewEncoder(to)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// catchSignal has the first Ctrl-C or SIGTERM cancel the command's context, for a command that has something to finish.
// Any other ends at once, wherever it is.
func catchSignal(cmd *cobra.Command) (stop func()) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	cmd.SetContext(ctx)
	return stop
}

// Main runs the command line and returns its exit code.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(append([]string{}, args...))
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	// Whatever fails before a command's own code starts is wrong usage.
	started := false
	for _, command := range root.Commands() {
		run := command.RunE
		command.RunE = func(cmd *cobra.Command, args []string) error {
			started = true
			return run(cmd, args)
		}
	}

	addStrictBuiltins(root)

	cmd, err := root.ExecuteC()
	switch _, usage := errors.AsType[usageError](err); {
	case err == nil:
		return exitDone
	case errors.Is(err, errReported):
		return exitFailed
	case usage || !started:
		_, _ = fmt.Fprintf(stderr, "Error: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
		return exitUsage
	default:
		_, _ = fmt.Fprintf(stderr, "Error: %v\n", err)
		return exitFailed
	}
}

// addStrictBuiltins adds cobra's help and completion. Left alone, they answer an unknown name with help
// text and exit code 0, which a script would save as its completion file. Set the output first.
func addStrictBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Args = func(_ *cobra.Command, topic []string) error {
				_, _, err := root.Find(topic)
				return err
			}
		case "completion":
			command.Args, command.Example = cobra.ArbitraryArgs, "  source <(latchkey completion bash)"
			command.RunE = func(*cobra.Command, []string) error {
				return usageErrorf("name one of the shells bash, zsh, fish or powershell")
			}
		}
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "latchkey",
		Short: "Registry and cloud keys for the nodes of ClusterClass clusters",
		Long: `Latchkey is a Cluster API extension. It gives nodes their registry logins, Azure Container Registry
identity and OpenStack cloud.conf, and holds an upgrade until each Windows worker has proved that it can pull.

Exit codes: 0 done, 1 bad input or a failed check, 2 wrong usage.`,
		Example: `  latchkey adopt -f clusterclass.yaml
  latchkey render -f examples/azure
  latchkey plan -f old/ --to new/
  latchkey status my-cluster
  latchkey doctor`,
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(newServeCommand(), newRenderCommand(), newPlanCommand(), newAdoptCommand(), newStatusCommand(), newDoctorCommand(), newVersionCommand())
	return root
}

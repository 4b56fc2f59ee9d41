package cli

import (
	"github.com/spf13/cobra"

	"github.com/capi-latchkey/latchkey/internal/manager"
)

func newServeCommand() *cobra.Command {
	options := &manager.Options{Platforms: manager.Platforms()}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the hooks and the controllers",
		Long: `Run the Runtime SDK server and the controllers. Every replica answers hooks. With --leader-elect,
only the leader runs the controllers.`,
		Example: `  latchkey serve --leader-elect
  latchkey serve --kubeconfig ~/.kube/config --webhook-cert-dir ./certs --namespace team-a,team-b`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			defer catchSignal(cmd)()
			return manager.Run(cmd.Context(), options)
		},
	}
	options.AddFlags(cmd.Flags())
	return cmd
}

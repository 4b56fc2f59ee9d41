package cli

import (
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/capi-latchkey/latchkey/internal/cli/doctor"
)

func newDoctorCommand() *cobra.Command {
	kubectl := genericclioptions.NewConfigFlags(true)
	var output string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a management cluster's set-up, and say what to fix",
		Long: `Doctor checks Cluster API's version and feature gates, each installation of Latchkey with its pods and
its certificate, and each ClusterClass that has Latchkey's patch. It exits 1 if a check fails.

It connects as kubectl does, looks at all namespaces and changes nothing. It finds the feature gates by
dry runs, which it makes in --namespace.`,
		Example:           "  latchkey doctor\n  latchkey doctor --context management -o json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "text" && output != "json" {
				return usageErrorf("--output is %q, but must be text or json", output)
			}
			management, err := connect(kubectl)
			if err != nil {
				return err
			}
			findings := doctor.Examine(cmd.Context(), management, management.namespace, time.Now())
			if output == "json" {
				err = printJSON(cmd.OutOrStdout(), map[string]doctor.Findings{"findings": findings})
			} else {
				_, err = io.WriteString(cmd.OutOrStdout(), findings.Text())
			}
			if err == nil && findings.Count(doctor.Failed) > 0 {
				return errReported
			}
			return err
		},
	}
	kubectl.AddFlags(cmd.Flags())
	cmd.Flags().StringVarP(&output, "output", "o", "text", "text or json.")
	return cmd
}

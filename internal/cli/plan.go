package cli

import "github.com/spf13/cobra"

func newPlanCommand() *cobra.Command {
	return &cobra.Command{Use: "plan", RunE: func(*cobra.Command, []string) error { return usageErrorf("not written yet") }}
}

package cli

import "github.com/spf13/cobra"

func newStatusCommand() *cobra.Command {
	return &cobra.Command{Use: "status", RunE: func(*cobra.Command, []string) error { return usageErrorf("not written yet") }}
}

package cli

import "github.com/spf13/cobra"

func newAdoptCommand() *cobra.Command {
	return &cobra.Command{Use: "adopt", RunE: func(*cobra.Command, []string) error { return usageErrorf("not written yet") }}
}

package cli

import "github.com/spf13/cobra"

func newRenderCommand() *cobra.Command {
	return &cobra.Command{Use: "render", RunE: func(*cobra.Command, []string) error { return usageErrorf("not written yet") }}
}

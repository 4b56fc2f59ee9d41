package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/capi-latchkey/latchkey/internal/cli/plan"
	"github.com/capi-latchkey/latchkey/internal/manager"
)

// shownChanges keeps a pool's rows in the table few. JSON has them all.
const shownChanges = 6

type planOptions struct {
	inputFlags
	to            []string
	output        string
	failOnReplace bool
}

func newPlanCommand() *cobra.Command {
	o := &planOptions{}
	cmd := &cobra.Command{
		Use:   "plan -f OLD... --to NEW...",
		Short: "Say which pools a change would replace, and why",
		Long: `Plan compares two sets of files, each with its Clusters, their classes and the classes' templates.
For each pool it prints replaced, untouched, added or removed, and the fields that decide it.
It needs no Secrets and no management cluster.`,
		Example: `  # A change to the Cluster alone
  latchkey plan -f class/ cluster.yaml --to class/ cluster-new.yaml

  # In CI: fail if a branch would replace machines
  git worktree add /tmp/base origin/main
  latchkey plan -f /tmp/base/clusters --to clusters --fail-on-replace`,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.register(cmd, "a `path` to a file or a folder, or - for standard input, before the change; more may follow")
	o.add(cmd, &o.to, "to", "", "such a `path` after the change; more may follow")
	flags := cmd.Flags()
	flags.StringVarP(&o.output, "output", "o", "table", "table or json")
	flags.BoolVar(&o.failOnReplace, "fail-on-replace", false, "exit with 1 if a pool would be replaced or removed")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"table", "json"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (o *planOptions) run(cmd *cobra.Command) error {
	switch {
	case len(o.paths) == 0 || len(o.to) == 0:
		return usageErrorf("give the old files with -f and the new ones with --to")
	case o.output != "table" && o.output != "json":
		return usageErrorf("--output must be table or json")
	}
	if err := checkPaths(slices.Concat(o.paths, o.to)); err != nil {
		return err
	}
	before, err := o.clusters(cmd, o.paths)
	if err != nil {
		return err
	}
	after, err := o.clusters(cmd, o.to)
	switch {
	case err != nil:
		return err
	// A mistyped path must not pass for a change that replaces nothing.
	case len(before) == 0 && (o.cluster == "" || len(after) == 0):
		return o.noCluster(o.paths)
	case len(after) == 0 && o.cluster == "":
		return o.noCluster(o.to)
	}

	p, err := plan.Compare(cmd.Context(), manager.Platforms(), before, after)
	if err != nil {
		return err
	}
	if err := o.print(cmd, p); err != nil {
		return err
	}
	if o.failOnReplace && p.Disruptive {
		return errors.New("the change would replace or remove machines")
	}
	return nil
}

func (o *planOptions) print(cmd *cobra.Command, p *plan.Plan) error {
	if o.output == "json" {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(p)
	}
	for i, c := range p.Clusters {
		if _, err := io.WriteString(cmd.OutOrStdout(), strings.Repeat("\n", min(i, 1))+planTable(c)); err != nil {
			return err
		}
		warn(cmd, c.Warnings)
	}
	return nil
}

func planTable(c plan.Cluster) string {
	var table bytes.Buffer
	// Writes to a bytes.Buffer cannot fail.
	w := tabwriter.NewWriter(&table, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintf(w, "Cluster %s/%s\nPOOL\tKIND\tMACHINES\tWHY\n", c.Namespace, c.Name)
	for _, pool := range c.Pools {
		_, _ = fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", pool.Name, pool.Kind, pool.Effect, strings.Join(planReasons(pool), "\n\t\t\t"))
	}
	_ = w.Flush()
	return table.String()
}

func planReasons(pool plan.Row) []string {
	changes, suffix := pool.Reasons, ""
	if len(changes) == 0 {
		changes, suffix = pool.InPlace, " in place"
	}
	var rows []string
	for _, change := range changes[:min(len(changes), shownChanges)] {
		rows = append(rows, change.String()+suffix)
	}
	if more := len(changes) - shownChanges; more > 0 {
		rows = append(rows, fmt.Sprintf("and %d more (see -o json)", more))
	}
	switch {
	case pool.Note != "" && len(rows) > 0:
		return append(rows, "("+pool.Note+")")
	case pool.Note != "":
		return []string{pool.Note}
	case pool.Effect == plan.Added:
		return []string{"new in the topology"}
	case len(rows) == 0:
		return []string{"no change"}
	}
	return rows
}

package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/capi-latchkey/latchkey/internal/cli/plan"
	"github.com/capi-latchkey/latchkey/internal/cli/progress"
	"github.com/capi-latchkey/latchkey/internal/manager"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// shownChanges keeps a pool's rows in the table few. JSON has them all.
const shownChanges = 6

type planOptions struct {
	inputFlags
	to            []string
	output        string
	failOnReplace bool
	onlyChanges   bool
}

func newPlanCommand() *cobra.Command {
	o := &planOptions{}
	cmd := &cobra.Command{
		Use:   "plan -f OLD... --to NEW...",
		Short: "Say which pools a change would replace, and what reaches running nodes",
		Long: `Plan compares two sets of files, each with its Clusters, their classes and the classes' templates.
For each pool it prints replaced, untouched, added or removed, and the fields that decide it.
It also says which registry settings reach running nodes, and whether containerd restarts.
It needs no management cluster. It compares the Secrets that both sets hold, and needs none.`,
		Example: `  # A change to the Cluster alone
  latchkey plan -f class/ cluster.yaml --to class/ cluster-new.yaml

  # A fleet
  latchkey plan -f old/ --to new/ --only-changes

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
	flags.BoolVar(&o.onlyChanges, "only-changes", false, "leave out the Clusters and the pools that stay as they are")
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
	p, err := o.compare(cmd)
	if err != nil {
		return o.explain(err)
	}
	if err := o.print(cmd, p); err != nil {
		return err
	}
	if o.failOnReplace && p.Disruptive {
		return errors.New("the change would replace or remove machines")
	}
	return nil
}

func (o *planOptions) compare(cmd *cobra.Command) (*plan.Plan, error) {
	before, err := o.clusters(cmd, o.paths)
	if err != nil {
		return nil, err
	}
	after, err := o.clusters(cmd, o.to)
	switch {
	case err != nil:
		return nil, err
	// A mistyped path must not pass for a change that replaces nothing.
	case len(before) == 0 && (o.cluster == "" || len(after) == 0):
		return nil, o.noCluster(o.paths)
	case len(after) == 0 && o.cluster == "":
		return nil, o.noCluster(o.to)
	}
	line := progress.Start(cmd.ErrOrStderr(), "Planning")
	defer line.Stop()
	return plan.Compare(cmd.Context(), manager.Platforms(), before, after, line)
}

func (o *planOptions) print(cmd *cobra.Command, p *plan.Plan) error {
	warnings := planWarnings(p)
	if o.onlyChanges {
		p.KeepChanges()
	}
	if o.output == "json" {
		// The JSON lacks those of the Clusters that it leaves out.
		if o.onlyChanges {
			warn(cmd, warnings)
		}
		return printJSON(cmd.OutOrStdout(), p)
	}
	var parts []string
	for i := range p.Clusters {
		parts = append(parts, planTable(&p.Clusters[i]))
	}
	if s := p.Summary; s.Clusters > 1 || o.onlyChanges {
		parts = append(parts, fmt.Sprintf("%d of %d Clusters change: machines are replaced or removed in %d, running nodes are updated in %d, and containerd or RKE2 restarts in %d.\n",
			s.Changed, s.Clusters, s.Disrupted, s.Live, s.Restarting))
	}
	warn(cmd, warnings)
	_, err := io.WriteString(cmd.OutOrStdout(), strings.Join(parts, "\n"))
	return err
}

// planWarnings says each thing once, with the Clusters that it is about if there are several.
func planWarnings(p *plan.Plan) []string {
	var warnings []string
	clusters := map[string][]string{}
	for i := range p.Clusters {
		c := &p.Clusters[i]
		for _, warning := range c.Warnings {
			if clusters[warning] == nil {
				warnings = append(warnings, warning)
			}
			clusters[warning] = append(clusters[warning], c.Namespace+"/"+c.Name)
		}
	}
	for i := 0; i < len(warnings) && len(p.Clusters) > 1; i++ {
		warnings[i] = problem.List(clusters[warnings[i]]) + ": " + warnings[i]
	}
	return warnings
}

func planTable(c *plan.Cluster) string {
	var table bytes.Buffer
	// Writes to a bytes.Buffer cannot fail.
	w := tabwriter.NewWriter(&table, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintf(w, "Cluster %s/%s\n", c.Namespace, c.Name)
	if len(c.Variables) > 0 {
		_, _ = fmt.Fprintf(w, "Variables that change: %s\n", strings.Join(c.Variables, ", "))
	}
	if len(c.Pools) > 0 {
		_, _ = fmt.Fprintln(w, "POOL\tKIND\tMACHINES\tWHY")
	}
	for _, pool := range c.Pools {
		_, _ = fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", pool.Name, pool.Kind, pool.Effect, strings.Join(planReasons(pool), "\n\t\t\t"))
	}
	_ = w.Flush()
	return table.String()
}

func planSettings(s *plan.Settings) string {
	changed := strings.Join(s.Changed, ", ")
	switch {
	case s.TooLarge:
		return "no node gets new registry settings, because they are too large"
	case s.Fault != "":
		return "no node gets new registry settings, because a source cannot be used"
	case !s.Live:
		return "only new machines get the change to " + changed
	case s.Restarts != "":
		return "running nodes get the change to " + changed + ", and " + s.Restarts + " restarts"
	case s.AwaitsRestart != "":
		return "running nodes get the change to " + changed + ". Nothing restarts, so part of it waits for a restart of " + s.AwaitsRestart
	}
	return "running nodes get the change to " + changed + ". Nothing restarts"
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
	if pool.Settings != nil {
		rows = append(rows, planSettings(pool.Settings))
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

package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

const (
	none = "-"
	// waveColumn is where a fleet with waves gets its two further columns.
	waveColumn = 7
)

// Headline says in one line how the Cluster stands.
func (report *Report) Headline() string {
	line := fmt.Sprintf("Cluster %s/%s: %s", report.Namespace, report.Name, report.state())
	if report.Upgrading {
		line += ", upgrading to " + report.Version
	}
	if report.Wave != "" {
		line += ", in wave " + report.Wave
	}
	if report.WaitsFor != "" {
		line += ", waiting for " + report.WaitsFor
	}
	if n := report.Nodes; n != nil {
		line += fmt.Sprintf(" (%d verified, %d pending, %d failed)", n.Verified, n.Pending, n.Failed)
	}
	return line
}

func (report *Report) state() string {
	if report.Held {
		return "held"
	}
	return "open"
}

// Text returns the report with one row for each node and image.
func (report *Report) Text(wide bool, now time.Time) string {
	lines := []string{report.Headline(), report.Message}
	shown := report.Attention()
	// Delivery is shown when it is healthy too, since it tells whether an old password may be revoked.
	if c := meta.FindStatusCondition(report.Conditions, v1alpha1.NodeCredentialsDeliveredCondition); c != nil && !slices.Contains(shown, *c) && report.Delivery != nil {
		shown = append(shown, *c)
	}
	for _, c := range shown {
		if c.Type != v1alpha1.RegistryPullVerifiedCondition && c.Message != report.Message {
			lines = append(lines, fmt.Sprintf("%s is %s: %s", c.Type, c.Status, c.Message))
		}
	}
	for _, warning := range report.Warnings {
		lines = append(lines, "Warning: "+warning)
	}
	text := strings.Join(lines, "\n") + "\n"
	if len(report.Rows) == 0 {
		return text
	}

	cells := [][]string{{"NODE", "IMAGE", "VERDICT", "CAUSE", "FIX"}}
	if wide {
		cells[0] = []string{"NODE", "MACHINE", "POOL", "IMAGE", "VERDICT", "PROBED", "CAUSE", "FIX", "DETAIL"}
	}
	for i := range report.Rows {
		cells = append(cells, report.Rows[i].cells(wide, now))
	}
	return text + "\n" + table(cells)
}

func (r *Row) cells(wide bool, now time.Time) []string {
	verdict := string(r.Verdict)
	if !r.Counts {
		verdict += " (not counted)"
	}
	if !wide {
		return []string{cmp.Or(r.Node, "machine/"+r.Machine), r.Image, verdict, r.Cause, r.Fix}
	}
	var probed string
	if !r.Probed.IsZero() {
		probed = duration.HumanDuration(now.Sub(r.Probed)) + " ago"
	}
	return []string{r.Node, r.Machine, r.Pool, r.Image, verdict, probed, r.Cause, r.Fix, r.Detail}
}

// Fleet returns a table with one row for each Cluster, and their sum.
func Fleet(reports []*Report, wide bool) string {
	cells := [][]string{{"NAMESPACE", "CLUSTER", "VERSION", "GATE", "VERIFIED", "FAILED", "CURRENT REVISION", "REASON", "ATTENTION"}}
	waves := slices.ContainsFunc(reports, func(r *Report) bool { return r.Wave != "" })
	if waves {
		cells[0] = slices.Insert(cells[0], waveColumn, "WAVE", "WAITS FOR")
	}
	if wide {
		cells[0] = append(cells[0], "MESSAGE")
	}
	var warnings strings.Builder
	for _, r := range reports {
		var verified, failed, current string
		if n := r.Nodes; n != nil {
			verified, failed = fmt.Sprintf("%d/%d", n.Verified, n.Verified+n.Pending+n.Failed), fmt.Sprint(n.Failed)
		}
		if d := r.Delivery; d != nil {
			current = fmt.Sprintf("%d/%d", d.Current, d.Total)
		}
		row := []string{r.Namespace, r.Name, r.Version, r.state(), verified, failed, current, r.Reason, r.attention()}
		if waves {
			row = slices.Insert(row, waveColumn, r.Wave, r.WaitsFor)
		}
		if wide {
			row = append(row, r.Message)
		}
		cells = append(cells, row)
		for _, warning := range r.Warnings {
			fmt.Fprintf(&warnings, "Warning: %s/%s: %s\n", r.Namespace, r.Name, warning)
		}
	}
	return table(cells) + "\n" + warnings.String() + Sum(reports) + "\n"
}

// Sum says in one line how a fleet stands.
func Sum(reports []*Report) string {
	var held, verified, checked, current, served, waiting int
	for _, r := range reports {
		if r.WaitsFor != "" {
			waiting++
		}
		if r.Held {
			held++
		}
		if n := r.Nodes; n != nil {
			verified, checked = verified+n.Verified, checked+n.Verified+n.Pending+n.Failed
		}
		if d := r.Delivery; d != nil {
			current, served = current+d.Current, served+d.Total
		}
	}
	line := fmt.Sprintf("%d of %d Clusters held, %d of %d nodes verified", held, len(reports), verified, checked)
	if served > 0 {
		line += fmt.Sprintf(", %d of %d on the current revision", current, served)
	}
	if waiting > 0 {
		line += fmt.Sprintf(", %d Clusters waiting for a lower wave", waiting)
	}
	return line
}

func table(rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(strings.Join(strings.Fields(cell), " "), none)
		}
		// Writes to a strings.Builder cannot fail.
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush()
	return text.String()
}

func (report *Report) attention() string {
	var words []string
	for _, c := range report.Attention() {
		if c.Status == metav1.ConditionTrue && c.Reason != v1alpha1.RestartPendingReason && c.Reason != v1alpha1.LoginCachedReason {
			c.Reason = "Unchecked"
		}
		words = append(words, c.Type+"="+c.Reason)
	}
	return strings.Join(words, ",")
}

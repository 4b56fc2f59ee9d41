// Package doctor checks that a management cluster is set up for Latchkey. It reads, and it makes dry runs.
package doctor

import (
	"context"
	"fmt"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Result is how one check came out.
type Result string

// The results. Unchecked is for what cannot be seen from the API server. A read that fails is Failed.
const (
	Passed    Result = "ok"
	Failed    Result = "FAILED"
	Unchecked Result = "unchecked"
)

// Finding is one check of one object. The message of a failed one has the fix.
type Finding struct {
	Result  Result `json:"result"`
	Subject string `json:"subject"`
	Message string `json:"message"`
}

// Findings are in the order in which to fix them.
type Findings []Finding

// Count returns how many have that result.
func (all Findings) Count(result Result) (n int) {
	for _, f := range all {
		if f.Result == result {
			n++
		}
	}
	return n
}

// Text has a line for each finding, and a summary.
func (all Findings) Text() string {
	var text strings.Builder
	for _, f := range all {
		fmt.Fprintf(&text, "%-9s  %s: %s\n", f.Result, f.Subject, f.Message)
	}
	fmt.Fprintf(&text, "\n%d ok, %d failed, %d unchecked. That is the set-up. For the Clusters themselves, run: latchkey status -A\n", all.Count(Passed), all.Count(Failed), all.Count(Unchecked))
	return text.String()
}

type doctor struct {
	client   client.Client
	now      time.Time
	findings Findings
}

// Examine makes every check that the ones before it leave possible. The dry runs are in the given namespace.
func Examine(ctx context.Context, c client.Client, namespace string, now time.Time) Findings {
	d := &doctor{client: c, now: now}
	if !d.checkVersion(ctx) {
		return d.findings
	}
	d.checkFeatureGates(ctx, namespace)
	f, err := d.readFleet(ctx)
	if err != nil {
		d.unread("the management cluster", err)
		return d.findings
	}
	installations := d.checkInstallations(ctx, f)
	d.checkClasses(ctx, f, installations)
	return d.findings
}

func (d *doctor) report(result Result, subject, format string, args ...any) {
	d.findings = append(d.findings, Finding{result, subject, fmt.Sprintf(format, args...)})
}

func (d *doctor) unread(subject string, err error) {
	d.report(Failed, subject, "It could not be checked: %v", err)
}

// passIfQuiet runs checks that report only their faults, and reports a pass if they had nothing to say.
func (d *doctor) passIfQuiet(subject, message string, checks func()) {
	before := len(d.findings)
	if checks(); len(d.findings) == before {
		d.report(Passed, subject, "%s", message)
	}
}

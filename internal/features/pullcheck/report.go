package pullcheck

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// rewordAfter spaces out changes to the message alone. Each write to a Cluster makes Cluster API
// compute its whole topology, and the node that is named changes with every probe.
const rewordAfter = 5 * time.Second

const maxWarnings = 3

// reportDecision is given what keeps probes from ending, or nil.
func (p *pass) reportDecision(d proof.Decision, probeErr error) reconcile.Outcome {
	switch {
	case p.view.Settling():
		// This lasts a moment after each edit. The old generation in the condition says all there is to say.
		return reconcile.Outcome{}
	case d.Verified:
		return p.report(reconcile.True(d.Reason, d.Message))
	case d.Reason == v1alpha1.ProofPendingReason && probeErr != nil:
		outcome, _ := condition.OutcomeOf(probeErr, p.Cluster)
		return p.report(outcome)
	default:
		return p.report(reconcile.False(d.Reason, d.Message))
	}
}

// report adds the warnings, and holds back an outcome that only rewords the last.
func (p *pass) report(o reconcile.Outcome) reconcile.Outcome {
	if o.Status == "" {
		return o
	}
	o.Message += p.warn(p.Have())
	if have := cluster.Condition(p.Cluster, condition.Type); have != nil && have.Status == o.Status && have.Reason == o.Reason {
		if have.Message == o.Message {
			return o
		}
		if wait := rewordAfter - p.Now.Sub(p.reported); wait > 0 {
			p.Requeue(wait)
			return reconcile.Outcome{}
		}
	}
	p.reported = p.Now
	return o
}

// warn returns the warnings that end the condition's message, and leaves an Event for the new ones.
func (p *pass) warn(have *metav1.Condition) string {
	warnings := p.view.Warnings()
	if p.CannotHold.Load() && p.view.Topology != nil && proof.Enforced(p.view.Topology) {
		warnings = append([]string{cluster.CannotHold}, warnings...)
		p.Requeue(reconcile.CannotHoldInterval)
	}
	var (
		text strings.Builder
		news []string
	)
	for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
		text.WriteString(warningMark + warning)
		if !strings.Contains(p.warned, warning) && (have == nil || !strings.Contains(have.Message, warning)) {
			news = append(news, warning)
		}
	}
	if len(news) > 0 {
		p.Event(p.Cluster, corev1.EventTypeWarning, v1alpha1.RolloutUnprotectedReason, v1alpha1.RegistryPullVerifiedCondition, strings.Join(news, " "))
	}
	if len(warnings) > maxWarnings {
		text.WriteString(warningMark + "\"latchkey status\" lists more.")
	}
	p.warned = text.String()
	if p.state != nil && p.state.Rehearsed != nil && p.state.Rehearsed.Message != "" {
		text.WriteString(warningMark + p.state.Rehearsed.Message)
	}
	if unchecked := proof.Unchecked(p.view.Topology); len(unchecked) > 0 && strings.HasPrefix(unchecked[0], cluster.UncheckedMark) {
		text.WriteString("\n" + strings.Join(unchecked, " "))
	}
	return text.String()
}

func (p *pass) announceSkip() {
	if version := p.Cluster.Spec.Topology.Version; p.skipped != version {
		p.skipped = version
		p.Event(p.Cluster, corev1.EventTypeWarning, v1alpha1.SkippedReason, "Upgrade",
			fmt.Sprintf("The annotation %s lets the upgrade to %s pass without Latchkey's checks.", v1alpha1.SkipChecksAnnotation, version))
	}
}

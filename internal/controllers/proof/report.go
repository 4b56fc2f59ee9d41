package proof

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/gate"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
)

// rewordAfter spaces out changes to the message alone. Each write to a Cluster makes Cluster API
// compute its whole topology, and the node that is named changes with every probe.
const rewordAfter = 5 * time.Second

const maxWarnings = 3

func (p *pass) reportDecision(ctx context.Context, d pullcheck.Decision, trouble string) error {
	switch {
	case p.view.Settling():
		// This lasts a moment after each edit. The old generation in the condition says all there is to say.
		return nil
	case d.Verified:
		return p.report(ctx, metav1.ConditionTrue, d.Reason, d.Message)
	case d.Reason == v1alpha1.ProofPendingReason && trouble != "":
		return p.report(ctx, metav1.ConditionUnknown, v1alpha1.InternalErrorReason, "Latchkey cannot probe, and is retrying. It failed at "+trouble)
	default:
		return p.report(ctx, metav1.ConditionFalse, d.Reason, d.Message)
	}
}

// reportUnread tells why the nodes could not be read.
func (p *pass) reportUnread(ctx context.Context, cause error) error {
	gauges.set(p.key, p.measure(pullcheck.NewSurvey(p.view, nil, nil), !pullcheck.Enforced(p.view.Topology)))
	have := conditions.Get(p.cluster, v1alpha1.RegistryPullVerifiedCondition)
	switch {
	case !errors.Is(cause, errConnecting) && ptr.Deref(p.cluster.Status.Initialization.ControlPlaneInitialized, false):
		p.requeue(lookAgain)
		return p.report(ctx, metav1.ConditionUnknown, v1alpha1.ClusterUnreachableReason, fmt.Sprintf(
			"The workload cluster's nodes cannot be read. Check its API server, and the Secret %s/%s-kubeconfig.", p.cluster.Namespace, p.cluster.Name))
	case have != nil:
		// A restart of Latchkey is no news about the nodes.
		p.requeue(time.Minute)
		return nil
	default:
		return p.report(ctx, metav1.ConditionFalse, v1alpha1.ProofPendingReason, "Waiting for the workload cluster's API server.")
	}
}

func (p *pass) report(ctx context.Context, status metav1.ConditionStatus, reason, message string) error {
	have := conditions.Get(p.cluster, v1alpha1.RegistryPullVerifiedCondition)
	message += p.warn(have)
	if have != nil && have.Status == status && have.Reason == reason && have.ObservedGeneration == p.cluster.Generation {
		if have.Message == message {
			return nil
		}
		if wait := rewordAfter - p.now.Sub(p.reported); wait > 0 {
			p.requeue(wait)
			return nil
		}
	}
	p.reported = p.now
	return p.SetCondition(ctx, p.cluster, metav1.Condition{Type: v1alpha1.RegistryPullVerifiedCondition, Status: status, Reason: reason, Message: message})
}

// warn returns the warnings that end the condition's message, and leaves an Event for the new ones.
func (p *pass) warn(have *metav1.Condition) string {
	warnings := p.view.Warnings()
	var (
		text strings.Builder
		news []string
	)
	for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
		text.WriteString(gate.WarningMark + warning)
		if !strings.Contains(p.warned, warning) && (have == nil || !strings.Contains(have.Message, warning)) {
			news = append(news, warning)
		}
	}
	if len(news) > 0 {
		p.Event(p.cluster, corev1.EventTypeWarning, v1alpha1.RolloutUnprotectedReason, v1alpha1.RegistryPullVerifiedCondition, strings.Join(news, " "))
	}
	if len(warnings) > maxWarnings {
		text.WriteString(gate.WarningMark + "\"latchkey status\" lists more.")
	}
	p.warned = text.String()
	return p.warned
}

func (p *pass) announceSkip() {
	if version := p.cluster.Spec.Topology.Version; p.skipped != version {
		p.skipped = version
		p.Event(p.cluster, corev1.EventTypeWarning, v1alpha1.SkippedReason, "Upgrade",
			fmt.Sprintf("The annotation %s lets the upgrade to %s pass without Latchkey's checks.", v1alpha1.SkipChecksAnnotation, version))
	}
}

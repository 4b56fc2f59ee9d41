package live

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// tally sorts the nodes by what stands between them and the current revision.
type tally struct {
	total, current      int
	restarts, noUpdater []string
	failed              *member
}

func count(pools []*pool) tally {
	var t tally
	for _, p := range pools {
		for _, m := range p.members {
			t.total++
			holds := p.target != "" && m.revision() == p.target
			switch {
			case m.result() == updater.Failed && t.failed == nil:
				t.failed = m
			case holds && m.report.Result == updater.RestartPending:
				t.restarts = append(t.restarts, m.node.Name)
			case !holds && !m.ready():
				t.noUpdater = append(t.noUpdater, m.node.Name)
			}
			if holds {
				t.current++
			}
		}
	}
	return t
}

// condition says how far delivery has come, and what it waits for.
func (r *rollout) condition(pools []*pool) reconcile.Outcome {
	t := count(pools)
	is := func(status metav1.ConditionStatus, reason, format string, args ...any) reconcile.Outcome {
		message := fmt.Sprintf("%d of %d nodes hold the current revision. ", t.current, t.total) + fmt.Sprintf(format, args...)
		return reconcile.Outcome{Status: status, Reason: reason, Message: strings.TrimSpace(message)}
	}
	retry := "give the annotation " + v1alpha1.RetryDeliveryAnnotation + " a new value to try again"

	if first, ok := r.find(rejected); ok {
		return is(metav1.ConditionFalse, v1alpha1.RevisionRejectedReason,
			"Node %s tried it first and is put back, because %s. The other nodes keep the old revision. Correct the Secret, or %s.",
			first.Node, strings.TrimSuffix(first.Cause, "."), retry)
	}
	if t.failed != nil {
		return is(metav1.ConditionFalse, v1alpha1.DeliveryBlockedReason, "The installer failed on node %s: %s. Mend or replace the node, and %s.",
			t.failed.node.Name, strings.TrimSuffix(problem.Scrub(t.failed.report.Message), "."), retry)
	}
	waiting := ""
	if len(t.noUpdater) > 0 {
		waiting = fmt.Sprintf(`Not ready, or without a running updater: %s. See "kubectl -n %s get daemonsets,pods,events" in the workload cluster.`,
			problem.List(t.noUpdater), updater.Namespace)
	}
	if first, ok := r.find(trying); ok {
		return is(metav1.ConditionFalse, v1alpha1.DeliveringReason, "Node %s is trying it first. %s", first.Node, waiting)
	}
	switch {
	case t.current < t.total:
		return is(metav1.ConditionFalse, v1alpha1.DeliveringReason, "%s", waiting)
	case len(t.restarts) > 0:
		return is(metav1.ConditionTrue, v1alpha1.RestartPendingReason,
			"Until containerd (or RKE2) restarts on %s, it keeps its old logins for the sandbox image and for mirrored registries. "+
				"Restart it there, or set registryAuth.live.restartContainerd.", problem.List(t.restarts))
	default:
		return is(metav1.ConditionTrue, v1alpha1.UpToDateReason, "")
	}
}

func (r *rollout) find(wanted phase) (trial, bool) {
	for _, key := range slices.Sorted(maps.Keys(r.Trials)) {
		if r.Trials[key].Phase == wanted {
			return r.Trials[key], true
		}
	}
	return trial{}, false
}

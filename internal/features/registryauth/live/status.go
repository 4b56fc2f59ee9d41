package live

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	countFormat = "%d of %d nodes hold the current revision."
	// sourcesMark comes before the name of the sources that the condition is about.
	sourcesMark = "Revision: "
)

// Counts returns how many nodes hold the current revision by a condition's message, and of how many.
func Counts(c *metav1.Condition) (current, total int, ok bool) {
	_, err := fmt.Sscanf(c.Message, countFormat, &current, &total)
	return current, total, err == nil
}

// IsAbout reports whether the condition was judged on what the sources give now.
func IsAbout(c *metav1.Condition, current ledger.Current) bool {
	return strings.Contains(c.Message, sourcesMark+current.String()+".")
}

// tally sorts the members by what stands between them and the current revision.
type tally struct {
	revision.Progress
	total int
	// booted are behind for good, because they get no live delivery.
	booted                      []*member
	restarts, cached, noUpdater []string
	failed                      *member
}

// counts is false for a member that cannot have an older login, and has no current one to be counted for.
func (d *delivery) counts(m *member, current ledger.Current) bool {
	switch record := d.ledger.Pools[m.Pool.ID()]; {
	case m.Pool.Kind == topology.External && !Serves(m.Pool):
		return record != nil && record.Replaced
	case m.Node != nil:
		return true
	}
	hasData := m.Machine.Spec.Bootstrap.DataSecretName != nil && m.Pool.Variables.RegistryAuth.Delivery.AtBootstrap()
	return hasData && (!Serves(m.Pool) || m.facts.Holds != current[m.Pool.ID()])
}

func (d *delivery) count(current ledger.Current) (t tally) {
	var nodes []revision.Node
	for _, m := range d.members {
		if !d.counts(m, current) {
			continue
		}
		n, live := m.facts, Serves(m.Pool)
		// A node that its updater has not reached would not follow the next change.
		if n.Name, n.Pool = m.Name(), m.Pool.ID(); live && m.revision() == "" {
			n.Holds = ""
		}
		nodes = append(nodes, n)
		switch holds := n.Holds != "" && n.Holds == current[n.Pool]; {
		case m.result() == updater.Failed && m.assignment().Mode != updater.Trial:
			t.failed = cmp.Or(t.failed, m)
		case !holds && !live:
			t.booted = append(t.booted, m)
		case !holds && !m.ready():
			t.noUpdater = append(t.noUpdater, n.Name)
		case holds && m.report.Result == updater.RestartPending:
			t.restarts = append(t.restarts, n.Name)
		case holds && live && m.result() == "":
			t.noUpdater = append(t.noUpdater, n.Name)
		case holds && m.Node != nil:
			if expiry := proof.CacheExpiry(m.Node, d.LoginCache, d.Now); expiry.After(d.Now) {
				t.cached = append(t.cached, n.Name)
				d.Requeue(max(expiry.Sub(d.Now), gatherFor))
			}
		}
	}
	t.Progress, t.total = d.ledger.Progress(current, nodes), len(nodes)
	return t
}

// condition says how far the sources have come, and what the rest waits for. The fault is a Problem with them, or nil.
func (d *delivery) condition(current ledger.Current, fault error) reconcile.Outcome {
	t := d.count(current)
	o := d.outcome(&t, current, fault)
	sentences := []string{fmt.Sprintf(countFormat, t.total-len(t.Behind), t.total), o.Message}
	if len(t.Behind) > 0 {
		sentences = append(sentences, "Not on it: "+problem.List(t.Behind)+".")
	}
	if unchecked := d.ledger.Unchecked(); unchecked != "" {
		sentences = append(sentences, cluster.UncheckedMark+unchecked)
	}
	sentences = append(sentences, proof.Unchecked(d.view.Topology)...)
	if fault == nil {
		sentences = append(sentences, sourcesMark+current.String()+".")
	}
	if len(t.booted) > 0 && o.Reason == v1alpha1.OlderRevisionReason && slices.ContainsFunc(t.booted, func(m *member) bool { return m.Pool.Kind == topology.ControlPlane }) {
		sentences = append(sentences, cluster.RolloutAdvice(d.Cluster)+"\n")
	}
	o.Message = strings.Join(slices.DeleteFunc(sentences, func(s string) bool { return s == "" }), " ")
	return o
}

func (d *delivery) kubeletNote() string {
	if slices.ContainsFunc(d.view.Pools, func(p *cluster.Pool) bool { return p.Identity != nil }) {
		return " A change to the credential provider waits for the kubelet's restart too, and one to the mirrors that it serves for that setting or a new machine."
	}
	return ""
}

func (d *delivery) outcome(t *tally, current ledger.Current, fault error) reconcile.Outcome {
	offered := true
	for pool, id := range current {
		offered = offered && d.ledger.Knows(pool, id)
	}
	if ready := cluster.Condition(d.Cluster, v1alpha1.NodeCredentialsReadyCondition); fault == nil && !offered && ready != nil &&
		ready.Status == metav1.ConditionFalse && !proof.AboutARevision(ready.Reason) {
		fault = problem.New(ready.Reason, "%s", ready.Message)
	}
	waiting := strings.Join(t.Waiting, " ")
	if len(t.noUpdater) > 0 {
		waiting += fmt.Sprintf(` Not ready, or without a running updater: %s. See "kubectl -n %s get daemonsets,pods,events" in the workload cluster.`,
			problem.List(t.noUpdater), updater.Namespace)
	}

	wait, waits := d.ledger.Waiting(current)
	switch reason, message := d.ledger.Hold(); {
	case fault != nil:
		return reconcile.False(problem.As(fault).Reason, "The sources cannot be delivered. "+fault.Error())
	case offered && reason != "":
		return reconcile.False(reason, message)
	case waits && wait.Stopped:
		return reconcile.False(v1alpha1.WaveStoppedReason, wait.Cause)
	case waits:
		return reconcile.False(v1alpha1.WaitingForWaveReason, wait.Cause)
	case t.failed != nil:
		return reconcile.False(v1alpha1.DeliveryBlockedReason, fmt.Sprintf(
			"The installer failed on node %s: %s. Mend or replace the node, and give the annotation %s a new value to try again.",
			t.failed.Name(), strings.TrimSuffix(problem.Scrub(t.failed.report.Message), "."), v1alpha1.RetryDeliveryAnnotation))
	case waiting == "" && len(t.booted) > 0 && len(t.booted) == len(t.Behind):
		return reconcile.False(v1alpha1.OlderRevisionReason, "Keep the old logins valid until the others have been replaced, or set registryAuth.delivery to Both.")
	case !t.Arrived || waiting != "":
		return reconcile.False(v1alpha1.DeliveringReason, strings.TrimSpace(waiting))
	case len(t.restarts) > 0:
		return reconcile.True(v1alpha1.RestartPendingReason, fmt.Sprintf(
			"Until containerd (or RKE2) restarts on %s, it keeps its old logins for the sandbox image and for mirrored registries. "+
				"Restart it there, or set registryAuth.live.restartContainerd.%s", problem.List(t.restarts), d.kubeletNote()))
	case len(t.cached) > 0:
		return reconcile.True(v1alpha1.LoginCachedReason, fmt.Sprintf("A kubelet may use its old logins for %s after its update.", d.LoginCache))
	default:
		return reconcile.True(v1alpha1.UpToDateReason, "")
	}
}

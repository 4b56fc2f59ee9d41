package live

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
)

// wanted returns what each member with an updater should be told. That may be what it has been told already.
func (d *delivery) wanted() map[*member]updater.Assignment {
	all := map[*member]updater.Assignment{}
	for _, p := range d.livePools() {
		names := map[revision.ID]string{}
		_, provider := d.providerBundle(p)
		for _, id := range d.ledger.Pools[p.ID()].IDs() {
			_, names[id] = d.ledger.Render(id, p.Pool)
		}
		for _, m := range d.members {
			if m.Pool != p || m.pod == nil {
				continue
			}
			order := updater.Assignment{Mode: updater.Final, Attempt: d.ledger.Attempt, Provider: provider, Restart: ptr.Deref(p.Variables.RegistryAuth.Live, v1alpha1.LiveUpdate{}).RestartContainerd}
			id, canary := d.ledger.Wanted(&m.facts)
			held := d.ledger.Revisions[m.facts.Holds]
			switch order.Revision = names[id]; {
			case canary:
				order.Mode = updater.Trial
			case id != "":
			case m.assignment().Mode == updater.Trial:
				order.Revision, order.Mode = m.assignment().Revision, updater.Back
			case m.revision() != "" && held != nil && held.Rejection != nil:
				// This is a canary whose updater has been replaced.
				order.Revision, order.Mode = m.revision(), updater.Back
			default:
				order = m.assignment()
			}
			all[m] = order
		}
	}
	return all
}

// orders returns the assignments that must change now. Each change to a pod brings another pass, for the next batch.
//
// Where containerd may be restarted, nodes go one at a time, and one that fails stops the rest.
func orders(members []*member, wanted map[*member]updater.Assignment) map[*member]updater.Assignment {
	restarting := slices.ContainsFunc(members, func(m *member) bool { return m.assignment().Restart && m.assignment() == wanted[m] && !m.succeeded() })
	changes := map[*member]updater.Assignment{}
	for _, m := range members {
		order, ok := wanted[m]
		if !ok || order == m.assignment() {
			continue
		}
		// A canary and its putting back are one node each, and must not queue behind the others.
		if order.Mode == updater.Final && m.assignment().Mode != updater.Trial {
			if len(changes) >= batch || order.Restart && (restarting || !m.ready()) {
				continue
			}
			restarting = restarting || order.Restart
		}
		changes[m] = order
	}
	return changes
}

// onTrial is true for the updater of a canary, until that has been put back.
func (d *delivery) onTrial(pod *corev1.Pod) bool {
	order := updater.ParseAssignment(pod.Annotations[updater.AssignmentAnnotation])
	return running(pod) && (order.Mode == updater.Trial || order.Mode == updater.Back && updater.ParseReport(d.reports[string(pod.UID)]).Assignment != order)
}

// putBack takes the canaries among a DaemonSet's pods, or among all for "", off their revision. It returns the nodes that it still waits for.
func (d *delivery) putBack(ctx context.Context, daemonSet string) (waiting []string, err error) {
	for i := range d.pods {
		pod, node := &d.pods[i], &corev1.Node{}
		if !d.onTrial(pod) || daemonSet != "" && pod.Spec.NodeSelector[updater.PoolLabel] != daemonSet {
			continue
		}
		if order := updater.ParseAssignment(pod.Annotations[updater.AssignmentAnnotation]); order.Mode == updater.Trial {
			order.Mode = updater.Back
			if err := d.assign(ctx, pod, order); err != nil {
				return nil, err
			}
		}
		// Nothing reaches a node that is not ready.
		if d.workload.Cached.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, node) == nil && proof.Ready(node) {
			waiting = append(waiting, node.Name)
			d.Requeue(busyInterval)
		}
	}
	return waiting, nil
}

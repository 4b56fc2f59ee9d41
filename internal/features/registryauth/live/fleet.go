package live

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
)

// member is a node that gets registry settings, or a Machine that will have one.
type member struct {
	cluster.Member
	// pod is the node's updater, or nil while none is running.
	pod    *corev1.Pod
	report updater.Report
	// facts are what the state machine is told about it.
	facts revision.Node
}

// revision is the name of what live delivery has installed there, or "".
func (m *member) revision() string {
	if m.Node == nil {
		return ""
	}
	return m.Node.Annotations[v1alpha1.NodeRevisionAnnotation]
}

func (m *member) ready() bool { return m.pod != nil && proof.Ready(m.Node) }

func (m *member) assignment() updater.Assignment {
	if m.pod == nil {
		return updater.Assignment{}
	}
	return updater.ParseAssignment(m.pod.Annotations[updater.AssignmentAnnotation])
}

// result is how the node's current assignment ended. It is empty while that is not known.
func (m *member) result() updater.Result {
	if m.report.Assignment != m.assignment() {
		return ""
	}
	return m.report.Result
}

func (m *member) succeeded() bool {
	return m.result() == updater.Done || m.result() == updater.RestartPending
}

// awaitsMachine is true for a node that Cluster API started and has not matched yet. It must not get the
// Cluster's own logins meanwhile, since its pool may have others.
func awaitsMachine(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == clusterv1.NodeUninitializedTaint.Key })
}

// survey finds the members. With updaters, it also brings each Node's marks up to date with its updater's report.
func (d *delivery) survey(ctx context.Context, updaters bool) (err error) {
	var nodes corev1.NodeList
	if d.workload != nil {
		if err := d.workload.Cached.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
	}
	if updaters {
		if err := d.readUpdaters(ctx); err != nil {
			return err
		}
	}
	others := d.enlist(nodes.Items)
	if !updaters {
		return nil
	}
	for _, m := range d.members {
		if m.Node != nil && Serves(m.Pool) {
			if m.Node, err = d.patchNode(ctx, m.Node, func(marks *metav1.ObjectMeta) { m.mark(marks, d.Now) }); err != nil {
				return err
			}
		}
	}
	// After "clusterctl move" no Machine has its node for a moment, and nothing is to be removed for that.
	if slices.ContainsFunc(d.view.Machines, func(m cluster.Machine) bool { return !m.Status.NodeRef.IsDefined() }) {
		return nil
	}
	// The label is what keeps the updater of a canary that is still being put back.
	return d.unmark(ctx, slices.DeleteFunc(others, func(node *corev1.Node) bool {
		return slices.ContainsFunc(d.pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name && d.onTrial(&pod) })
	}))
}

func (d *delivery) readUpdaters(ctx context.Context) (err error) {
	var pods corev1.PodList
	if err := d.workload.Cached.List(ctx, &pods, client.InNamespace(updater.Namespace)); err != nil {
		return err
	}
	d.pods = pods.Items
	d.reports, err = d.readReports(ctx)
	return err
}

func running(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp.IsZero()
}

// enlist sets the members, and returns the nodes that live delivery does not serve.
func (d *delivery) enlist(nodes []corev1.Node) (others []*corev1.Node) {
	pods := map[string]*corev1.Pod{}
	for i := range d.pods {
		if pod := &d.pods[i]; running(pod) {
			pods[pod.Spec.NodeSelector[updater.PoolLabel]+"/"+pod.Spec.NodeName] = pod
		}
	}
	for _, found := range d.view.Members(nodes) {
		p, v := found.Pool, found.Pool.Variables.RegistryAuth
		covered := v != nil && (p.In(v.Nodes) || p.Problem != nil && d.ledger.Pools[p.ID()] != nil) &&
			(p != d.view.External || found.Served() && !awaitsMachine(found.Node))
		if found.Node != nil && p.Problem == nil && p.OS != "" && (!covered || !Serves(p)) {
			others = append(others, found.Node)
		}
		if !covered {
			continue
		}
		m := &member{Member: found}
		if found.Node != nil && Serves(p) {
			m.pod = pods[updater.Name(p.Pool)+"/"+found.Node.Name]
		}
		if m.pod != nil {
			m.report = updater.ParseReport(d.reports[string(m.pod.UID)])
		}
		d.members = append(d.members, m)
	}
	return others
}

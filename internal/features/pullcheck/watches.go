package pullcheck

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

func (r *reconciler) watches(b *builder.Builder) {
	b.Watches(&clusterv1.Machine{}, r.gathering(reconcile.ToCluster), builder.WithPredicates(reconcile.Changed(machineChanged))).
		Watches(&clusterv1.MachinePool{}, r.gathering(reconcile.ToCluster), builder.WithPredicates(reconcile.Changed(machinePoolChanged)))
}

// nodeWatch is a connection's one watch. Each probe follows its own pod, so that a Cluster at rest needs no second.
func (r *reconciler) nodeWatch() reconcile.Watch {
	return reconcile.Watch{
		Kind:       &corev1.Node{},
		Predicates: []predicate.Predicate{reconcile.Changed(nodeChanged)},
		Wait:       r.gatherFor,
	}
}

// gathering lets the events of a large Cluster gather, so that surveys take a fixed share of the time.
func (r *reconciler) gathering(toClusters handler.MapFunc) handler.EventHandler {
	return reconcile.Gathering(toClusters, r.gatherFor)
}

func machineChanged(before, after *clusterv1.Machine) bool {
	kubelet := func(m *clusterv1.Machine) string {
		if m.Status.NodeInfo == nil {
			return ""
		}
		return m.Status.NodeInfo.KubeletVersion
	}
	return before.Generation != after.Generation || before.Status.NodeRef != after.Status.NodeRef || kubelet(before) != kubelet(after) ||
		before.Annotations[v1alpha1.AdmittedAnnotation] != after.Annotations[v1alpha1.AdmittedAnnotation] ||
		!equality.Semantic.DeepEqual(before.Labels, after.Labels) ||
		!equality.Semantic.DeepEqual(conditions.Get(before, v1alpha1.RegistryPullVerifiedCondition), conditions.Get(after, v1alpha1.RegistryPullVerifiedCondition))
}

func machinePoolChanged(before, after *clusterv1.MachinePool) bool {
	return !slices.Equal(before.Status.NodeRefs, after.Status.NodeRefs)
}

// nodeChanged is false for a heartbeat.
func nodeChanged(before, after *corev1.Node) bool {
	annotations := []string{v1alpha1.ProofAnnotation, v1alpha1.RehearsalAnnotation, v1alpha1.NodeRevisionAnnotation, v1alpha1.NodeUpdatedAnnotation}
	a, b := &before.Status.NodeInfo, &after.Status.NodeInfo
	return proof.Ready(before) != proof.Ready(after) || before.Spec.ProviderID != after.Spec.ProviderID ||
		a.KubeletVersion != b.KubeletVersion || a.KernelVersion != b.KernelVersion || a.OperatingSystem != b.OperatingSystem ||
		before.DeletionTimestamp.IsZero() != after.DeletionTimestamp.IsZero() || !maps.Equal(before.Labels, after.Labels) ||
		tainted(before) != tainted(after) ||
		slices.ContainsFunc(annotations, func(name string) bool { return before.Annotations[name] != after.Annotations[name] })
}

func tainted(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, proof.IsStartupTaint)
}

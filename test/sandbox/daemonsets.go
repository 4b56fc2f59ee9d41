package sandbox

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// RunDaemonSets starts Kubernetes's real DaemonSet controller and any others that are named, and binds
// each DaemonSet's pod to the node that it was made for, as the scheduler would. Call it once.
func (w *Workload) RunDaemonSets(otherControllers ...string) error {
	mgr, err := w.sandbox.newManager(w.APIServer)
	if err != nil {
		return err
	}
	if err := builder.ControllerManagedBy(mgr).For(&corev1.Pod{}).Complete(reconciler(mgr.GetClient(), w.bind)); err != nil {
		return err
	}
	stopKubelets, stopBinding := w.stopKubelets, runManager(mgr)
	w.stopKubelets = func() {
		stopBinding()
		stopKubelets()
	}
	w.sandbox.onClose(stopBinding)
	return w.StartControllers(append([]string{"daemonset"}, otherControllers...)...)
}

func (w *Workload) bind(ctx context.Context, pod *corev1.Pod) (reconcile.Result, error) {
	if owner := metav1.GetControllerOf(pod); pod.Spec.NodeName != "" || owner == nil || owner.Kind != "DaemonSet" {
		return reconcile.Result{}, nil
	}
	// The controller names the node in this one place.
	node := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
	binding := &corev1.Binding{Target: corev1.ObjectReference{Kind: "Node", Name: node}}
	binding.Name = pod.Name
	return reconcile.Result{}, client.IgnoreNotFound(w.Client.SubResource("binding").Create(ctx, pod, binding))
}

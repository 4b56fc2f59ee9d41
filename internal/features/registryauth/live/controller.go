// Package live brings changes to registry settings to running nodes, a canary first.
package live

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	// Proofs and Machines are not watched, because they change far more often than they matter here.
	busyInterval = 10 * time.Second
	restInterval = 10 * time.Minute
)

// Condition is true on a Cluster whose running nodes all hold the current settings.
var Condition = reconcile.Condition{
	Type:        v1alpha1.NodeCredentialsDeliveredCondition,
	Unreachable: reconcile.Unknown(v1alpha1.DeliveryBlockedReason, ""),
	Refused:     reconcile.Unknown(v1alpha1.DeliveryBlockedReason, ""),
}

// Used reports whether registry settings go to any running node.
func Used(c *topology.Cluster) bool {
	live := func(v *v1alpha1.RegistryAuth) bool { return v != nil && v.Delivery.ToRunningNodes() }
	return live(c.Variables.RegistryAuth) || slices.ContainsFunc(c.Pools, func(p *topology.Pool) bool { return live(p.Variables.RegistryAuth) })
}

// Setup adds the controller to the manager.
func Setup(env *reconcile.Env) error {
	return env.Start(&reconcile.Controller{Name: "live", Condition: Condition, Reconcile: run, Slow: true})
}

func run(ctx context.Context, p *reconcile.Pass) (reconcile.Outcome, error) {
	declared, err := cluster.Declared(ctx, p.Client, p.Cluster, v1alpha1.RegistryAuthVariable)
	wanted := declared != nil && Used(declared)
	switch {
	case p.Have() == nil && !wanted:
		return reconcile.Outcome{}, reconcile.Quiet(err)
	case err != nil:
		return reconcile.Outcome{}, err
	case p.Have() == nil:
		// The condition is the record that there is something to remove, so it comes before anything is deployed.
		return reconcile.Unknown(v1alpha1.DeliveringReason, "Deploying the updaters."), nil
	}
	d := &delivery{Pass: p}
	if d.workload, err = p.Workload(ctx, watches()...); err != nil {
		return reconcile.Outcome{}, err
	}
	if !wanted {
		if err := d.remove(ctx); err != nil {
			return reconcile.Outcome{}, err
		}
		return reconcile.Absent, nil
	}
	if d.view, err = cluster.Load(ctx, p.Client, p.Cluster, p.Deriver.Platforms.Inspect); err != nil {
		return reconcile.Outcome{}, err
	}
	outcome, err := d.deliver(ctx)
	if p.Requeue(restInterval); outcome.Reason == v1alpha1.DeliveringReason || d.joining {
		p.Requeue(busyInterval)
	}
	return outcome, cmp.Or(err, d.view.Problem())
}

func watches() []reconcile.Watch {
	ours := predicate.NewPredicateFuncs(func(o client.Object) bool { return o.GetNamespace() == updater.Namespace })
	return []reconcile.Watch{
		{Kind: &corev1.Node{}, Predicates: []predicate.Predicate{reconcile.Changed(nodeChanged)}},
		{Kind: &corev1.Pod{}, Predicates: []predicate.Predicate{ours}},
		{Kind: &corev1.ConfigMap{}, Predicates: []predicate.Predicate{ours}},
		{Kind: &appsv1.DaemonSet{}, Predicates: []predicate.Predicate{ours, predicate.GenerationChangedPredicate{}}},
	}
}

func nodeChanged(before, after *corev1.Node) bool {
	return !maps.Equal(before.Labels, after.Labels) || len(before.Spec.Taints) != len(after.Spec.Taints) ||
		before.Annotations[v1alpha1.NodeRevisionAnnotation] != after.Annotations[v1alpha1.NodeRevisionAnnotation] ||
		noderefutil.IsNodeReady(before) != noderefutil.IsNodeReady(after)
}

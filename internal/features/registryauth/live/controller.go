// Package live follows registry settings to the nodes. For every kind of delivery it tells package revision
// what the nodes hold and how they fare, and reports how far the sources have come. With live delivery it
// also runs the updaters.
package live

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	// busyInterval is for the time limits of a canary, which no event tells of.
	busyInterval = 5 * time.Second
	restInterval = 10 * time.Minute
	// gatherFor lets one pass serve the many events of a large pool.
	gatherFor = time.Second
	// updatersGatherFor is shorter, because each step of a rollout waits for it.
	updatersGatherFor = 200 * time.Millisecond
)

// Condition is true on a Cluster whose nodes all hold what its sources give.
var Condition = reconcile.Condition{
	Type:        v1alpha1.NodeCredentialsDeliveredCondition,
	Unreachable: reconcile.Unknown(v1alpha1.DeliveryBlockedReason, ""),
	Refused:     reconcile.Unknown(v1alpha1.DeliveryBlockedReason, ""),
}

// bootstrapOnly ends the condition once there are no updaters. Any other condition is the record that there may be some to remove.
const bootstrapOnly = " Running nodes keep what they booted with."

// used reports whether registry settings go to any running node.
func used(c *topology.Cluster) bool {
	live := func(v *v1alpha1.RegistryAuth) bool { return v != nil && v.Delivery.ToRunningNodes() }
	return live(c.Variables.RegistryAuth) || slices.ContainsFunc(c.Pools, func(p *topology.Pool) bool { return live(p.Variables.RegistryAuth) })
}

// needsNodes is true with live delivery, and for a MachinePool, of whose nodes the management cluster may know nothing.
func needsNodes(c *topology.Cluster) bool {
	return used(c) || slices.ContainsFunc(c.Pools, func(p *topology.Pool) bool { return p.Kind == topology.MachinePool && p.Variables.RegistryAuth != nil })
}

// Serves reports whether the pool gets updaters. One that GeneratePatches refuses is left alone here too.
func Serves(p *cluster.Pool) bool {
	v := p.Variables.RegistryAuth
	return v != nil && v.Delivery.ToRunningNodes() && p.In(v.Nodes) && p.Provider != "" && p.ManagedBy == ""
}

type reconciler struct {
	// memories holds a *memory for each Cluster.
	memories sync.Map
}

// memory is what is kept about one Cluster between passes. Only that Cluster's pass touches it.
type memory struct {
	// watched is the connection through which the last pass saw the nodes.
	watched *rest.Config
	// booted holds the digest of each Machine's bundle, under the salt that this digest of nothing stands for.
	booted map[types.UID]string
	salt   string
	// sharedSeen is when the objects that all updaters share were last found in place.
	sharedSeen time.Time
}

// Setup adds the controller to the manager.
func Setup(env *reconcile.Env) error {
	r := &reconciler{}
	return env.Start(&reconcile.Controller{
		Name: "live", Condition: Condition, Reconcile: r.run, Slow: true,
		Forget:  func(key client.ObjectKey) { r.memories.Delete(key) },
		Follows: []string{v1alpha1.NodeCredentialsReadyCondition},
		Watches: func(b *builder.Builder) {
			b.Watches(&clusterv1.Machine{}, reconcile.Gathering(reconcile.ToCluster, gather), builder.WithPredicates(reconcile.Changed(machineChanged)))
		},
	})
}

func (r *reconciler) run(ctx context.Context, p *reconcile.Pass) (reconcile.Outcome, error) {
	declared, err := cluster.Declared(ctx, p.Client, p.Cluster, v1alpha1.RegistryAuthVariable)
	deployed, wanted := p.Have() != nil && !strings.HasSuffix(p.Have().Message, bootstrapOnly), declared != nil && used(declared)
	remembered, _ := r.memories.LoadOrStore(p.Key, &memory{})
	d := &delivery{Pass: p, memory: remembered.(*memory)}
	switch {
	case err != nil && p.Have() == nil:
		return reconcile.Outcome{}, reconcile.Quiet(err)
	case err != nil && deployed:
		return reconcile.Outcome{}, err
	case err != nil:
		return idle(p, reconcile.Outcome{}, err)
	case wanted && !deployed:
		// The record comes before anything is deployed.
		return reconcile.Unknown(v1alpha1.DeliveringReason, "Deploying the updaters."), nil
	case wanted:
		return d.run(ctx, true)
	case deployed:
		if waiting, err := d.remove(ctx); err != nil || waiting != "" {
			return reconcile.Unknown(v1alpha1.DeliveringReason, cmp.Or(waiting, "Removing the updaters.")), err
		}
	}
	if declared == nil {
		r.memories.Delete(p.Key)
		return reconcile.Absent, nil
	}
	// There is nothing to follow before the first derivation, whose condition wakes this controller.
	if p.Have() == nil && !conditions.Has(p.Cluster, v1alpha1.NodeCredentialsReadyCondition) {
		return reconcile.Outcome{}, nil
	}
	outcome, err := d.run(ctx, needsNodes(declared) || d.checked(ctx))
	return idle(p, outcome, err)
}

func (d *delivery) checked(ctx context.Context) bool {
	declared, _ := cluster.Declared(ctx, d.Client, d.Cluster, v1alpha1.PullCheckVariable)
	return declared != nil
}

// idle marks the outcome of a Cluster without updaters, also after an error.
func idle(p *reconcile.Pass, outcome reconcile.Outcome, err error) (reconcile.Outcome, error) {
	if err != nil {
		var retry bool
		if outcome, retry = Condition.OutcomeOf(err, p.Cluster); !retry {
			p.Requeue(2 * busyInterval)
			err = nil
		}
	}
	if outcome.Status != "" {
		outcome.Message += bootstrapOnly
	}
	return outcome, reconcile.Quiet(err)
}

func gather(client.ObjectKey) time.Duration { return gatherFor }

// watches leaves out the updaters' objects for a Cluster that has none, which saves two informers.
// DaemonSets need none, since what happens to them happens to their pods.
func watches(updaters bool) []reconcile.Watch {
	all := []reconcile.Watch{{Kind: &corev1.Node{}, Predicates: []predicate.Predicate{reconcile.Changed(nodeChanged)}, Wait: gather}}
	if !updaters {
		return all
	}
	ours := predicate.NewPredicateFuncs(func(o client.Object) bool { return o.GetNamespace() == updater.Namespace })
	briefly := func(client.ObjectKey) time.Duration { return updatersGatherFor }
	return append(all,
		reconcile.Watch{Kind: &corev1.Pod{}, Predicates: []predicate.Predicate{ours}, Wait: briefly},
		reconcile.Watch{Kind: &corev1.ConfigMap{}, Predicates: []predicate.Predicate{ours}, Wait: briefly},
	)
}

func nodeChanged(before, after *corev1.Node) bool {
	return !maps.Equal(before.Labels, after.Labels) || len(before.Spec.Taints) != len(after.Spec.Taints) || proof.Ready(before) != proof.Ready(after) ||
		slices.ContainsFunc([]string{v1alpha1.NodeRevisionAnnotation, v1alpha1.ProofAnnotation}, func(name string) bool {
			return before.Annotations[name] != after.Annotations[name]
		})
}

func machineChanged(before, after *clusterv1.Machine) bool {
	return before.Generation != after.Generation || before.Status.NodeRef != after.Status.NodeRef || unhealthy(before) != unhealthy(after)
}

func unhealthy(m *clusterv1.Machine) bool {
	return m != nil && conditions.IsFalse(m, clusterv1.MachineHealthCheckSucceededCondition)
}

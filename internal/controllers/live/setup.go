// Package live brings changes to registry settings to running nodes, one node first.
package live

import (
	"context"
	"errors"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
	"github.com/capi-latchkey/latchkey/internal/updater"
)

const (
	// workers is high because one that meets a hanging workload cluster waits out a time-out.
	workers = 128

	// Proofs and Machines are not watched, because they change far more often than they matter here.
	busyInterval = 10 * time.Second
	restInterval = 10 * time.Minute
)

type reconciler struct {
	*controllers.Env
	controller controller.Controller
	sources    controllers.Tracker
}

// Setup adds the controller to the manager.
func Setup(mgr ctrl.Manager, env *controllers.Env) (err error) {
	r := &reconciler{Env: env}
	options := env.ControllerOptions()
	options.MaxConcurrentReconciles = max(workers, env.Concurrency)
	r.controller, err = r.sources.Watch(env.ForClusters(mgr, "live")).
		WithOptions(options).
		WatchesRawSource(env.Workload.GetClusterSource("live", controllers.ToCluster)).
		Build(r)
	return err
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	r.sources.Forget(req.NamespacedName)
	cluster, err := r.Cluster(ctx, req.NamespacedName)
	if cluster == nil {
		return ctrl.Result{}, err
	}
	c, err := r.Load(ctx, cluster)
	if problem.As(err) != nil {
		// NodeCredentialsReady reports it, and the nodes keep what they have.
		return ctrl.Result{}, nil //nolint:nilerr // Only an edit can fix it, and that requeues.
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	wanted := c != nil && controllers.UsesLiveDelivery(c)
	if !conditions.Has(cluster, v1alpha1.NodeCredentialsDeliveredCondition) {
		if !wanted {
			return ctrl.Result{}, nil
		}
		// The condition is the record that there is something to remove, so it comes before anything is deployed.
		return ctrl.Result{RequeueAfter: 100 * time.Millisecond}, r.SetCondition(ctx, cluster, unknown(v1alpha1.DeliveringReason, "Deploying the updaters."))
	}

	d := &delivery{Env: r.Env, cluster: cluster, view: c}
	if err := r.connect(ctx, d); err != nil {
		return r.blocked(ctx, cluster, err)
	}
	if !wanted {
		if err := d.remove(ctx); err != nil {
			return r.blocked(ctx, cluster, err)
		}
		return ctrl.Result{}, r.RemoveCondition(ctx, cluster, v1alpha1.NodeCredentialsDeliveredCondition)
	}

	r.sources.TrackSecret(req.NamespacedName, client.ObjectKey{Namespace: cluster.Namespace, Name: controllers.NodeSecret(cluster).Name})
	condition, err := d.deliver(ctx)
	if err != nil {
		return r.blocked(ctx, cluster, err)
	}
	if err := r.SetCondition(ctx, cluster, condition); err != nil {
		return ctrl.Result{}, err
	}
	if condition.Reason == v1alpha1.DeliveringReason || d.joining {
		return ctrl.Result{RequeueAfter: busyInterval}, nil
	}
	return ctrl.Result{RequeueAfter: restInterval}, nil
}

func unknown(reason, message string) metav1.Condition {
	return metav1.Condition{Type: v1alpha1.NodeCredentialsDeliveredCondition, Status: metav1.ConditionUnknown, Reason: reason, Message: message}
}

// blocked keeps an old "all nodes hold it" from standing while that cannot be known.
func (r *reconciler) blocked(ctx context.Context, cluster *clusterv1.Cluster, err error) (ctrl.Result, error) {
	switch {
	case errors.Is(err, clustercache.ErrClusterNotConnected):
		return ctrl.Result{}, r.SetCondition(ctx, cluster, unknown(v1alpha1.DeliveryBlockedReason, "Waiting for a connection to the workload cluster."))
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		message := "The workload cluster refuses the updater: " + pullcheck.Scrub(err.Error()) + ". Exempt the namespace " + updater.Namespace + " from that policy."
		return ctrl.Result{RequeueAfter: busyInterval}, r.SetCondition(ctx, cluster, unknown(v1alpha1.DeliveryBlockedReason, message))
	default:
		return ctrl.Result{}, r.Report(ctx, cluster, v1alpha1.NodeCredentialsDeliveredCondition, err, "")
	}
}

func (r *reconciler) connect(ctx context.Context, d *delivery) (err error) {
	key := client.ObjectKeyFromObject(d.cluster)
	if d.cached, err = r.Workload.GetReader(ctx, key); err != nil {
		return err
	}
	if d.workload, err = r.Workload.GetUncachedClient(ctx, key); err != nil {
		return err
	}
	enqueue := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: key}}
	})
	ours := predicate.NewPredicateFuncs(func(o client.Object) bool { return o.GetNamespace() == updater.Namespace })
	for _, w := range []clustercache.WatcherOptions{
		{Name: "live-nodes", Kind: &corev1.Node{}, Predicates: []predicate.Predicate{predicate.Funcs{UpdateFunc: nodeChanged}}},
		{Name: "live-pods", Kind: &corev1.Pod{}, Predicates: []predicate.Predicate{ours}},
		{Name: "live-reports", Kind: &corev1.ConfigMap{}, Predicates: []predicate.Predicate{ours}},
		{Name: "live-daemonsets", Kind: &appsv1.DaemonSet{}, Predicates: []predicate.Predicate{ours, predicate.GenerationChangedPredicate{}}},
	} {
		w.Watcher, w.EventHandler = r.controller, enqueue
		if err := r.Workload.Watch(ctx, key, clustercache.NewWatcher(w)); err != nil {
			return err
		}
	}
	return nil
}

func nodeChanged(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
	return !maps.Equal(before.Labels, after.Labels) || len(before.Spec.Taints) != len(after.Spec.Taints) ||
		before.Annotations[v1alpha1.NodeRevisionAnnotation] != after.Annotations[v1alpha1.NodeRevisionAnnotation] ||
		noderefutil.IsNodeReady(before) != noderefutil.IsNodeReady(after)
}

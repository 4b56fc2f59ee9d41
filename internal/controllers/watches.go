package controllers

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/cluster-api/util/index"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-latchkey/latchkey/topology"
)

// ControllerOptions are the options that every controller starts from.
func (e *Env) ControllerOptions() controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: e.Concurrency,
		ReconciliationTimeout:   time.Minute,
		// The default backs off for 16 minutes, which would outlast the outage that caused it.
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 30*time.Second),
	}
}

// ForClusters starts a controller whose requests are Clusters. It runs when anything that Load reads
// from Cluster API's objects changes, when the Cluster's annotations change, and when one of the
// given conditions of the Cluster changes. The rest of the Cluster's status does not wake it.
func (e *Env) ForClusters(mgr ctrl.Manager, name string, conditionTypes ...string) *builder.Builder {
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return ctrl.NewControllerManagedBy(mgr).
		Named(name).
		WithOptions(e.ControllerOptions()).
		For(&clusterv1.Cluster{}, builder.WithPredicates(clusterChanged(conditionTypes))).
		Watches(&clusterv1.ClusterClass{}, handler.EnqueueRequestsFromMapFunc(e.clustersOfClass), specChanged).
		Watches(&clusterv1.MachineDeployment{}, handler.EnqueueRequestsFromMapFunc(ToCluster), specChanged).
		Watches(&clusterv1.MachinePool{}, handler.EnqueueRequestsFromMapFunc(ToCluster), specChanged)
}

func clusterChanged(conditionTypes []string) predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*clusterv1.Cluster), e.ObjectNew.(*clusterv1.Cluster)
		return before.UID != after.UID || before.Generation != after.Generation || !maps.Equal(before.Annotations, after.Annotations) ||
			slices.ContainsFunc(conditionTypes, func(conditionType string) bool {
				a, b := conditions.Get(before, conditionType), conditions.Get(after, conditionType)
				return (a == nil) != (b == nil) || a != nil && *a != *b
			})
	}}
}

// ToCluster maps a Cluster to itself, and any other object to the Cluster that its label names.
func ToCluster(_ context.Context, o client.Object) []reconcile.Request {
	name := o.GetLabels()[clusterv1.ClusterNameLabel]
	if _, ok := o.(*clusterv1.Cluster); ok {
		name = o.GetName()
	}
	if name == "" {
		return nil
	}
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: o.GetNamespace(), Name: name}}}
}

func (e *Env) clustersOfClass(ctx context.Context, class client.Object) []reconcile.Request {
	clusters := &clusterv1.ClusterList{}
	selector := client.MatchingFields{index.ClusterClassRefPath: index.ClusterClassRef(class.(*clusterv1.ClusterClass))}
	if err := e.Client.List(ctx, clusters, selector, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Failed to list the Clusters of a class", "ClusterClass", client.ObjectKeyFromObject(class))
	}
	requests := make([]reconcile.Request, len(clusters.Items))
	for i := range clusters.Items {
		requests[i].NamespacedName = client.ObjectKeyFromObject(&clusters.Items[i])
	}
	return requests
}

// ProviderWatcher adds watches on providers' kinds, which are known only once a Cluster refers to them.
type ProviderWatcher struct{ tracker external.ObjectTracker }

// NewProviderWatcher returns a ProviderWatcher that feeds a controller whose requests are Clusters.
func NewProviderWatcher(mgr ctrl.Manager, c controller.Controller) *ProviderWatcher {
	log := mgr.GetLogger()
	return &ProviderWatcher{external.ObjectTracker{Controller: c, Cache: mgr.GetCache(), Scheme: mgr.GetScheme(), PredicateLogger: &log}}
}

// Watch makes changes to objects of this one's kind requeue their Clusters. The first call for a kind sets its predicates.
func (w *ProviderWatcher) Watch(ctx context.Context, o *topology.Object, predicates ...predicate.Predicate) error {
	if !o.Exists() {
		return nil
	}
	kind := &unstructured.Unstructured{}
	kind.SetAPIVersion(o.APIVersion)
	kind.SetKind(o.Kind)
	return w.tracker.Watch(ctrl.LoggerFrom(ctx), kind, handler.EnqueueRequestsFromMapFunc(ToCluster), predicates...)
}

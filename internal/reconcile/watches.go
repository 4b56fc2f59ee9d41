package reconcile

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/cluster-api/util/index"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-latchkey/latchkey/topology"
)

// watches wake a controller when anything that cluster.Load reads from Cluster API's objects changes, when
// the Cluster's labels, annotations, finalizers or initialization change, and when one of the given conditions does. The rest of the status does not.
func (e *Env) watches(b *builder.Builder, conditionTypes []string) *builder.Builder {
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return b.For(&clusterv1.Cluster{}, builder.WithPredicates(clusterChanged(conditionTypes))).
		Watches(&clusterv1.ClusterClass{}, handler.EnqueueRequestsFromMapFunc(e.clustersOfClass), specChanged).
		Watches(&clusterv1.MachineDeployment{}, handler.EnqueueRequestsFromMapFunc(ToCluster), specChanged).
		Watches(&clusterv1.MachinePool{}, handler.EnqueueRequestsFromMapFunc(ToCluster), specChanged)
}

func clusterChanged(conditionTypes []string) predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*clusterv1.Cluster), e.ObjectNew.(*clusterv1.Cluster)
		return before.UID != after.UID || before.Generation != after.Generation || !slices.Equal(before.Finalizers, after.Finalizers) ||
			!maps.Equal(before.Labels, after.Labels) || !maps.Equal(before.Annotations, after.Annotations) ||
			!equality.Semantic.DeepEqual(before.Status.Initialization, after.Status.Initialization) ||
			slices.ContainsFunc(conditionTypes, func(conditionType string) bool {
				a, b := conditions.Get(before, conditionType), conditions.Get(after, conditionType)
				return (a == nil) != (b == nil) || a != nil && *a != *b
			})
	}}
}

// ToCluster maps a Cluster to itself, and any other object to the Cluster that its label names.
func ToCluster(_ context.Context, o client.Object) []ctrl.Request {
	name := o.GetLabels()[clusterv1.ClusterNameLabel]
	if _, ok := o.(*clusterv1.Cluster); ok {
		name = o.GetName()
	}
	if name == "" {
		return nil
	}
	return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: o.GetNamespace(), Name: name}}}
}

func (e *Env) clustersOfClass(ctx context.Context, class client.Object) []ctrl.Request {
	clusters := &clusterv1.ClusterList{}
	selector := client.MatchingFields{index.ClusterClassRefPath: index.ClusterClassRef(class.(*clusterv1.ClusterClass))}
	if err := e.Client.List(ctx, clusters, selector, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Failed to list the Clusters of a class", "ClusterClass", client.ObjectKeyFromObject(class))
	}
	requests := make([]ctrl.Request, len(clusters.Items))
	for i := range clusters.Items {
		requests[i].NamespacedName = client.ObjectKeyFromObject(&clusters.Items[i])
	}
	return requests
}

// Changed passes the updates in which the function finds a difference, and all creations and deletions.
func Changed[T client.Object](differ func(before, after T) bool) predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || differ(e.ObjectOld.(T), e.ObjectNew.(T))
	}}
}

// WatchProvider makes changes to objects of this one's kind wake the controller. A provider's kinds are
// known only once a Cluster refers to them. The first call for a kind sets its predicates.
func (p *Pass) WatchProvider(ctx context.Context, o *topology.Object, predicates ...predicate.Predicate) error {
	if !o.Exists() {
		return nil
	}
	kind := &unstructured.Unstructured{}
	kind.SetAPIVersion(o.APIVersion)
	kind.SetKind(o.Kind)
	return p.controller.providers.Watch(ctrl.LoggerFrom(ctx), kind, handler.EnqueueRequestsFromMapFunc(ToCluster), predicates...)
}

// Gathering wakes a controller only after a wait, so that one pass serves a burst of events.
func Gathering(toClusters handler.MapFunc, wait func(client.ObjectKey) time.Duration) handler.EventHandler {
	add := func(ctx context.Context, o client.Object, q Queue) {
		for _, request := range toClusters(ctx, o) {
			q.AddAfter(request, wait(request.NamespacedName))
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q Queue) { add(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q Queue) { add(ctx, e.ObjectNew, q) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q Queue) { add(ctx, e.Object, q) },
	}
}

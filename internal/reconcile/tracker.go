package reconcile

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-latchkey/latchkey/internal/source"
)

// tracker requeues a Cluster when a Secret, a ConfigMap or a Namespace that its last reconcile asked for changes,
// appears or goes. Sources need no label for that. Each controller has its own; the zero value is ready.
type tracker struct {
	mu       sync.Mutex
	clusters map[sourceKey]sets.Set[client.ObjectKey]
	sources  map[client.ObjectKey][]sourceKey
}

type sourceKey struct {
	kind string
	client.ObjectKey
}

// watch adds the watches on those kinds, which see metadata only, and on the Clusters that a pass follows.
func (t *tracker) watch(b *builder.Builder) {
	readers := func(kind string) handler.EventHandler {
		return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []ctrl.Request {
			return t.requests(sourceKey{kind, client.ObjectKeyFromObject(o)})
		})
	}
	for _, kind := range []string{source.SecretKind, source.ConfigMapKind, "Namespace"} {
		b.Watches(source.MetadataOf(kind), readers(kind), builder.WithPredicates(predicate.ResourceVersionChangedPredicate{}))
	}
	b.Watches(&clusterv1.Cluster{}, readers(clusterv1.ClusterKind), builder.WithPredicates(clusterChanged(nil)))
}

// Follow makes the next change to another Cluster's spec or metadata wake this one.
func (p *Pass) Follow(other *clusterv1.Cluster) {
	p.controller.sources.track(p.Key, sourceKey{clusterv1.ClusterKind, client.ObjectKeyFromObject(other)})
}

// client returns a client that records the sources of one pass.
func (t *tracker) client(c client.Client, cluster client.ObjectKey) client.Client {
	return &trackingClient{Client: c, tracker: t, cluster: cluster}
}

// forget drops a Cluster's sources.
func (t *tracker) forget(cluster client.ObjectKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range t.sources[cluster] {
		if t.clusters[key].Delete(cluster).Len() == 0 {
			delete(t.clusters, key)
		}
	}
	delete(t.sources, cluster)
}

func (t *tracker) track(cluster client.ObjectKey, key sourceKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.clusters == nil {
		t.clusters, t.sources = map[sourceKey]sets.Set[client.ObjectKey]{}, map[client.ObjectKey][]sourceKey{}
	}
	if t.clusters[key] == nil {
		t.clusters[key] = sets.New[client.ObjectKey]()
	}
	if !t.clusters[key].Has(cluster) {
		t.clusters[key].Insert(cluster)
		t.sources[cluster] = append(t.sources[cluster], key)
	}
}

func (t *tracker) requests(key sourceKey) []ctrl.Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	var requests []ctrl.Request
	for cluster := range t.clusters[key] {
		requests = append(requests, ctrl.Request{NamespacedName: cluster})
	}
	return requests
}

type trackingClient struct {
	client.Client
	tracker *tracker
	cluster client.ObjectKey
}

// Get records first, so that a change during the read is not missed.
func (r *trackingClient) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	switch into := into.(type) {
	case *corev1.Secret:
		r.tracker.track(r.cluster, sourceKey{"Secret", key})
	case *corev1.ConfigMap:
		r.tracker.track(r.cluster, sourceKey{"ConfigMap", key})
	case *metav1.PartialObjectMetadata:
		if into.APIVersion == "v1" {
			r.tracker.track(r.cluster, sourceKey{into.Kind, key})
		}
	}
	return r.Client.Get(ctx, key, into, options...)
}

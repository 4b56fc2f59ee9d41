package controllers

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Tracker requeues a Cluster when a Secret or a ConfigMap that its last reconcile asked for changes,
// appears or goes. Sources need no label for that. Each controller has its own; the zero value is ready.
type Tracker struct {
	mu       sync.Mutex
	clusters map[sourceKey]sets.Set[client.ObjectKey]
	sources  map[client.ObjectKey][]sourceKey
}

type sourceKey struct {
	kind string
	client.ObjectKey
}

// Watch adds the watches on Secrets and ConfigMaps. They see metadata only.
func (t *Tracker) Watch(b *builder.Builder) *builder.Builder {
	for _, kind := range []string{"Secret", "ConfigMap"} {
		b = b.Watches(metadataOf(kind), handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
			return t.requests(sourceKey{kind, client.ObjectKeyFromObject(o)})
		}), builder.WithPredicates(predicate.ResourceVersionChangedPredicate{}))
	}
	return b
}

// Reader starts a reconcile of the Cluster: it forgets the last one's sources, and returns a reader
// that records the new ones.
func (t *Tracker) Reader(reader client.Reader, cluster client.ObjectKey) client.Reader {
	t.Forget(cluster)
	return &trackingReader{Reader: reader, tracker: t, cluster: cluster}
}

// TrackSecret records a Secret that the reconcile reads in another way. Call it after Reader and before the read.
func (t *Tracker) TrackSecret(cluster, secret client.ObjectKey) {
	t.track(cluster, sourceKey{"Secret", secret})
}

// Forget drops a Cluster's sources.
func (t *Tracker) Forget(cluster client.ObjectKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, source := range t.sources[cluster] {
		if t.clusters[source].Delete(cluster).Len() == 0 {
			delete(t.clusters, source)
		}
	}
	delete(t.sources, cluster)
}

func (t *Tracker) track(cluster client.ObjectKey, source sourceKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.clusters == nil {
		t.clusters, t.sources = map[sourceKey]sets.Set[client.ObjectKey]{}, map[client.ObjectKey][]sourceKey{}
	}
	if t.clusters[source] == nil {
		t.clusters[source] = sets.New[client.ObjectKey]()
	}
	if !t.clusters[source].Has(cluster) {
		t.clusters[source].Insert(cluster)
		t.sources[cluster] = append(t.sources[cluster], source)
	}
}

func (t *Tracker) requests(source sourceKey) []reconcile.Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	var requests []reconcile.Request
	for cluster := range t.clusters[source] {
		requests = append(requests, reconcile.Request{NamespacedName: cluster})
	}
	return requests
}

type trackingReader struct {
	client.Reader
	tracker *Tracker
	cluster client.ObjectKey
}

// Get records first, so that a change during the read is not missed.
func (r *trackingReader) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	switch into.(type) {
	case *corev1.Secret:
		r.tracker.TrackSecret(r.cluster, key)
	case *corev1.ConfigMap:
		r.tracker.track(r.cluster, sourceKey{"ConfigMap", key})
	}
	return r.Reader.Get(ctx, key, into, options...)
}

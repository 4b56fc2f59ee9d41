package reconcile

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func TestATrackerKnowsTheSourcesOfEachClustersLastReconcile(t *testing.T) {
	var tracker tracker
	key := func(name string) client.ObjectKey { return client.ObjectKey{Namespace: "default", Name: name} }
	read := func(cluster, secret string) {
		tracker.forget(key(cluster))
		// The Secret does not exist, and must be tracked all the same.
		if err := tracker.client(fake.NewFakeClient(), key(cluster)).Get(t.Context(), key(secret), &corev1.Secret{}); err == nil {
			t.Fatal("the Secret exists")
		}
	}
	want := func(kind, name string, clusters int) {
		t.Helper()
		if got := tracker.requests(sourceKey{kind, key(name)}); len(got) != clusters {
			t.Errorf("%s %s requeues %v, want %d Clusters", kind, name, got, clusters)
		}
	}
	read("a", "shared")
	read("b", "shared")
	want("Secret", "shared", 2)
	want("ConfigMap", "shared", 0)

	read("a", "own")
	want("Secret", "shared", 1)
	want("Secret", "own", 1)

	tracker.forget(key("a"))
	tracker.forget(key("b"))
	if len(tracker.clusters)+len(tracker.sources) > 0 {
		t.Errorf("left %v and %v", tracker.clusters, tracker.sources)
	}
}

package controllers

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

func TestTheCacheKeepsNoCopyOfASecretsData(t *testing.T) {
	meta := func() metav1.ObjectMeta {
		return metav1.ObjectMeta{
			Annotations:   map[string]string{corev1.LastAppliedConfigAnnotation: "password", v1alpha1.FormatAnnotation: "kept"},
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "password"}},
		}
	}
	management := &metav1.PartialObjectMetadata{ObjectMeta: meta()}
	management.Annotations["kapp.k14s.io/original"] = "password"
	for _, object := range []client.Object{management, &corev1.Secret{ObjectMeta: meta(), Data: map[string][]byte{"password": nil}}} {
		trimWorkload(object)
		if text := fmt.Sprint(object); strings.Contains(text, "password") || !strings.Contains(text, "kept") {
			t.Errorf("got %s", text)
		}
	}
}

func TestATrackerKnowsTheSourcesOfEachClustersLastReconcile(t *testing.T) {
	var tracker Tracker
	key := func(name string) client.ObjectKey { return client.ObjectKey{Namespace: "default", Name: name} }
	read := func(cluster, secret string) {
		// The Secret does not exist, and must be tracked all the same.
		if err := tracker.Reader(fake.NewFakeClient(), key(cluster)).Get(t.Context(), key(secret), &corev1.Secret{}); err == nil {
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

	tracker.Forget(key("a"))
	tracker.Forget(key("b"))
	if len(tracker.clusters)+len(tracker.sources) > 0 {
		t.Errorf("left %v and %v", tracker.clusters, tracker.sources)
	}
}

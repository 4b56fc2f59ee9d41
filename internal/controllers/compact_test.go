package controllers

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capi-latchkey/latchkey/internal/inventory"
)

func TestACachedProvidersObjectKeepsWhatWatchesReadAndComesBackWhole(t *testing.T) {
	original := &unstructured.Unstructured{}
	if err := original.UnmarshalJSON([]byte(`{"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "AzureCluster",
		"metadata": {"namespace": "team", "name": "demo-x", "uid": "u", "resourceVersion": "7", "generation": 3,
			"labels": {"cluster.x-k8s.io/cluster-name": "demo", "other": "label"}, "annotations": {"an": "annotation"}},
		"spec": {"text": "<&>", "count": 9007199254740993}, "status": {"ready": true}}`)); err != nil {
		t.Fatal(err)
	}
	// An informer may transform an object twice.
	var cached any = original.DeepCopy()
	for range 2 {
		var err error
		if cached, err = trim(cached); err != nil {
			t.Fatal(err)
		}
	}
	small := cached.(*unstructured.Unstructured)
	requests := ToCluster(t.Context(), small)
	if small.Object["spec"] != nil || small.GetGeneration() != 3 || small.GetResourceVersion() != "7" || len(requests) != 1 || requests[0].String() != "team/demo" {
		t.Errorf("the cache holds %v", small.Object)
	}

	list := &unstructured.UnstructuredList{Items: []unstructured.Unstructured{*small.DeepCopy(), *original.DeepCopy()}}
	if err := inventory.Expand(list); err != nil {
		t.Fatal(err)
	}
	for _, item := range list.Items {
		if diff := cmp.Diff(original.Object, item.Object); diff != "" {
			t.Errorf("(-original +read):\n%s", diff)
		}
	}
}

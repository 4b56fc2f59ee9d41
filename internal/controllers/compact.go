package controllers

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// compactField holds the whole of a cached provider's object, as JSON. As maps it is several times larger.
const compactField = "latchkeyJSON"

// compact leaves beside the JSON only what the cache's keys, a watch's predicates and ToCluster read.
// The Router undoes it for readers.
func compact(o *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if _, done := o.Object[compactField]; done {
		return o, nil
	}
	encoded, err := o.MarshalJSON()
	if err != nil {
		return nil, fmt.Errorf("encoding %s %s: %w", o.GetKind(), o.GetName(), err)
	}
	small := &unstructured.Unstructured{Object: map[string]any{compactField: string(encoded)}}
	small.SetGroupVersionKind(o.GroupVersionKind())
	small.SetNamespace(o.GetNamespace())
	small.SetName(o.GetName())
	small.SetUID(o.GetUID())
	small.SetResourceVersion(o.GetResourceVersion())
	small.SetGeneration(o.GetGeneration())
	if cluster := o.GetLabels()[clusterv1.ClusterNameLabel]; cluster != "" {
		small.SetLabels(map[string]string{clusterv1.ClusterNameLabel: cluster})
	}
	return small, nil
}

// expand restores what compact made of an object, or of a list's items. It leaves anything else as it is.
func expand(read any) error {
	switch read := read.(type) {
	case *unstructured.Unstructured:
		if encoded, ok := read.Object[compactField].(string); ok {
			return read.UnmarshalJSON([]byte(encoded))
		}
	case *unstructured.UnstructuredList:
		for i := range read.Items {
			if err := expand(&read.Items[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

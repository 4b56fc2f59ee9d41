package source

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// MetadataOf returns an empty object with which to read or watch only the metadata of a core kind.
func MetadataOf(kind string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind}}
}

// NamespaceLabels returns the labels by which an owner selects a namespace.
func NamespaceLabels(ctx context.Context, reader client.Reader, namespace string) (labels.Set, error) {
	object := MetadataOf("Namespace")
	// Only a set of files can lack the Cluster's namespace. It then has the label that every namespace has.
	if err := reader.Get(ctx, client.ObjectKey{Name: namespace}, object); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading Namespace %s: %w", namespace, err)
	}
	return labels.Merge(object.Labels, labels.Set{corev1.LabelMetadataName: namespace}), nil
}

// Selector returns the label selector in an owner's annotation, or nil if that selects nobody. An empty one
// does, since that is what a template leaves of a missing value.
func Selector(owner client.Object, annotation string) labels.Selector {
	if selector, err := labels.Parse(owner.GetAnnotations()[annotation]); err == nil && !selector.Empty() {
		return selector
	}
	return nil
}

// Selects reports whether an owner's annotation selects the namespace.
func Selects(owner client.Object, annotation string, namespace labels.Set) bool {
	selector := Selector(owner, annotation)
	return selector != nil && selector.Matches(namespace)
}

// getShared reads a source in another namespace. Without its owner's consent the answer is the same whether or not
// it exists, and its data is not even fetched.
func (s *Set) getShared(ctx context.Context, kind string, key client.ObjectKey, field string, into client.Object) error {
	namespace, err := NamespaceLabels(ctx, s.reader, s.namespace)
	if err != nil {
		return err
	}
	for _, object := range []client.Object{MetadataOf(kind), into} {
		if err := s.reader.Get(ctx, key, object); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("reading %s %s, whose namespace must be one that Latchkey serves: %w", kind, key, err)
		}
		if !Selects(object, v1alpha1.AllowedNamespacesAnnotation, namespace) {
			return problem.New(v1alpha1.SourceMissingReason,
				"%s %s does not exist or is not shared with the namespace %s, but %s names it. Have its owner annotate it with %s and a label selector, such as %s=%s.",
				kind, key, s.namespace, field, v1alpha1.AllowedNamespacesAnnotation, corev1.LabelMetadataName, s.namespace)
		}
	}
	return nil
}

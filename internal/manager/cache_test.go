package manager

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

func TestNoCacheHoldsASecretsData(t *testing.T) {
	meta := func(annotation string) metav1.ObjectMeta {
		return metav1.ObjectMeta{
			Annotations:   map[string]string{annotation: "password", v1alpha1.RevisionsAnnotation: "kept"},
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "password"}},
		}
	}
	for _, object := range []client.Object{
		&metav1.PartialObjectMetadata{ObjectMeta: meta("kapp.k14s.io/original")},
		&corev1.Secret{ObjectMeta: meta(corev1.LastAppliedConfigAnnotation), Data: map[string][]byte{"password": nil}},
	} {
		cached, err := cacheOptions(nil).DefaultTransform(object)
		if text := fmt.Sprint(cached); err != nil || strings.Contains(text, "password") || !strings.Contains(text, "kept") {
			t.Errorf("got %s, %v", text, err)
		}
	}
}

func TestATemplateThatTheCacheLacksIsAskedOfTheAPIServer(t *testing.T) {
	template := &unstructured.Unstructured{}
	template.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodTemplate"))
	template.SetName("new")
	r := &router{cache: fake.NewFakeClient(), live: fake.NewFakeClient(template)}
	if err := r.Get(t.Context(), client.ObjectKey{Name: "new"}, template.DeepCopy()); err != nil {
		t.Error(err)
	}
	if err := r.Get(t.Context(), client.ObjectKey{Name: "absent"}, template.DeepCopy()); !apierrors.IsNotFound(err) {
		t.Errorf("got %v", err)
	}
}

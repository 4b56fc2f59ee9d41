package source_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/source"
)

// A namespace has consent only from an annotation that names one of its labels, or that excludes others.
func FuzzConsent(f *testing.F) {
	for _, seed := range []string{"", " ", ",", "fleet=main", "fleet in (main,edge)", "fleet in ()", "fleet", "!other", "other notin (a)", "fleet=main,", "fleet>1", "*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const annotation = v1alpha1.AllowedNamespacesAnnotation
		owner := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{annotation: text}}}
		excludes := strings.Contains(text, "!") || strings.Contains(text, "notin")
		if source.Selects(owner, annotation, labels.Set{"fleet": "main"}) && !excludes && !strings.Contains(text, "fleet") {
			t.Error("it selects a namespace of which it says nothing")
		}
		if source.Selects(owner, annotation, nil) && !excludes {
			t.Error("it selects a namespace with no labels")
		}
	})
}

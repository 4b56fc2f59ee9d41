package source_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
)

func TestASourceOfAnotherNamespaceNeedsItsOwnersConsent(t *testing.T) {
	read := func(objects ...client.Object) (secret, configMap error) {
		tenant := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team", Labels: map[string]string{"fleet": "main"}}}
		sources := source.NewSet(fake.NewClientBuilder().WithObjects(append(objects, tenant)...).Build(), "team")
		_, secret = sources.Secret(t.Context(), "platform", "shared", "field")
		_, configMap = sources.ConfigMap(t.Context(), "platform", "shared", "field")
		return secret, configMap
	}
	noSecret, noConfigMap := read()
	if problem.As(noSecret) == nil || problem.As(noConfigMap) == nil {
		t.Fatalf("what does not exist gave %v and %v", noSecret, noConfigMap)
	}
	for selector, allowed := range map[string]bool{
		"fleet=main": true, " fleet = main ": true, "kubernetes.io/metadata.name in (a,team)": true, "kubernetes.io/metadata.name": true,
		"none": false, "": false, " ": false, "*": false, "team": false, "fleet=other": false, "fleet=main,tier=a": false, "fleet in (main": false,
	} {
		meta := metav1.ObjectMeta{Namespace: "platform", Name: "shared"}
		if selector != "none" {
			meta.Annotations = map[string]string{v1alpha1.AllowedNamespacesAnnotation: selector}
		}
		secret, configMap := read(&corev1.Secret{ObjectMeta: meta}, &corev1.ConfigMap{ObjectMeta: meta})
		for got, refusal := range map[*error]error{&secret: noSecret, &configMap: noConfigMap} {
			if (*got == nil) != allowed || *got != nil && (*got).Error() != refusal.Error() {
				t.Errorf("%q gave %v", selector, *got)
			}
		}
	}
}

package controllers

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

func TestAPatchThatIsOutOfDateIsToldFromOneThatIsInvalid(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), sandboxtest.Shared(t).Client
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "patched-"}, Data: map[string]string{"a": "1"}}
	sandboxtest.Must(t, c.Create(ctx, object))
	for _, tc := range []struct {
		patch    reconcile.JSONPatch
		outdated bool
	}{
		{reconcile.JSONPatch{{Op: "test", Path: "/data/a", Value: "0"}}, true},
		{reconcile.JSONPatch{{Op: "test", Path: "/data/gone", Value: "1"}}, true},
		{reconcile.JSONPatch{{Op: "add", Path: "/data/no key", Value: "1"}}, false},
	} {
		if err := c.Patch(ctx, object, tc.patch); err == nil || reconcile.IsTestFailure(err) != tc.outdated {
			t.Errorf("%v: got %v", tc.patch, err)
		}
	}
}

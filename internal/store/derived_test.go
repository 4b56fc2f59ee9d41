package store

import (
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

func TestADerivedSecretThatSomeoneEditedIsRepairedOrExplained(t *testing.T) {
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "demo", UID: "1"}}
	d := Nodes
	for name, tc := range map[string]struct {
		edit            func(*corev1.Secret)
		logged, refusal string
	}{
		"not at all":     {edit: func(*corev1.Secret) {}},
		"its data":       {edit: func(s *corev1.Secret) { s.Data["a"], s.Data["c"] = []byte("x"), []byte("x") }, logged: `"keys"=["a" "c"]`},
		"immutable":      {edit: func(s *corev1.Secret) { s.Immutable = new(true) }, refusal: "is immutable"},
		"without labels": {edit: func(s *corev1.Secret) { s.Labels = nil }, refusal: "label it " + v1alpha1.DerivedLabel + "=nodes"},
		"someone else's": {edit: func(s *corev1.Secret) { s.Labels, s.OwnerReferences = nil, nil }, refusal: "not one that Latchkey made"},
		"a later format": {edit: func(s *corev1.Secret) { s.Annotations[v1alpha1.FormatAnnotation] = "2" }, refusal: "Upgrade Latchkey"},
	} {
		t.Run(name, func(t *testing.T) {
			management, log := fake.NewFakeClient(), ""
			ctx := ctrl.LoggerInto(t.Context(), funcr.New(func(_, line string) { log += line }, funcr.Options{}))
			derive := func(s *corev1.Secret) error {
				s.Data = map[string][]byte{"a": []byte("hush"), "b": []byte("hush")}
				return nil
			}
			if err := d.Write(t.Context(), management, cluster, derive); err != nil {
				t.Fatal(err)
			}
			secret, err := d.Read(ctx, management, cluster)
			if err != nil {
				t.Fatal(err)
			}
			tc.edit(secret)
			if err := management.Update(ctx, secret); err != nil {
				t.Fatal(err)
			}

			err = d.Write(ctx, management, cluster, derive)
			if p := problem.As(err); (err == nil) != (tc.refusal == "") || err != nil && (p == nil || !strings.Contains(p.Message, tc.refusal)) {
				t.Errorf("got the error %v, want %q", err, tc.refusal)
			}
			if (log == "") != (tc.logged == "") || !strings.Contains(log, tc.logged) || strings.Contains(log, "hush") {
				t.Errorf("got the log %q, want %q", log, tc.logged)
			}
		})
	}
}

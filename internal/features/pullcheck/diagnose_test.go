package pullcheck

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestARefusalIsToldApartByWhatThePullSecretsHold(t *testing.T) {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "pull-secret"},
		Data:       map[string][]byte{corev1.DockerConfigJsonKey: []byte(`{"auths": {"known.example.com": {"username": "u", "password": "p"}}}`)},
	}
	r := &reconciler{env: &reconcile.Env{APIReader: fake.NewClientBuilder().WithObjects(secret).Build()}}
	naming := func(name string) *v1alpha1.RegistryAuth {
		return &v1alpha1.RegistryAuth{PullSecrets: []v1alpha1.PullSecret{{Name: name}}}
	}
	for name, tc := range map[string]struct {
		auth  *v1alpha1.RegistryAuth
		image string
		want  v1alpha1.PullFailure
	}{
		"with a login for the registry it lacks permission": {naming("pull-secret"), "known.example.com/x", v1alpha1.NoPermission},
		"with a login for another it has none":              {naming("pull-secret"), "other.example.com/x", v1alpha1.NoLogin},
		"without registryAuth it has none":                  {nil, "known.example.com/x", v1alpha1.NoLogin},
		"with a Secret that is missing it is left as it is": {naming("absent"), "other.example.com/x", v1alpha1.NoPermission},
	} {
		t.Run(name, func(t *testing.T) {
			pool := &topology.Pool{Kind: topology.MachineDeployment, OS: topology.Windows, Variables: v1alpha1.Variables{RegistryAuth: tc.auth}}
			p := &probe{
				row:  proof.Row{Member: cluster.Member{Pool: &cluster.Pool{Pool: pool}}},
				view: &proof.View{View: &cluster.View{Cluster: &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team"}}}},
			}
			results := proof.FailAll([]string{tc.image}, v1alpha1.NoPermission, "")
			if r.findMissingLogins(t.Context(), p, results); results[0].Failure != tc.want {
				t.Errorf("got %s", results[0].Failure)
			}
		})
	}
}

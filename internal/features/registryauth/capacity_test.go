package registryauth

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/topology"
)

// load is a Cluster whose kubeadm pools are Linux and Windows in turn, and share one pull Secret.
type load struct {
	delivery               v1alpha1.Delivery
	logins, passwordLength int
}

func (l load) view(t *testing.T, pools int) *cluster.View {
	t.Helper()
	c := &topology.Cluster{Namespace: "default", Name: "demo", Infrastructure: &topology.Object{}, ControlPlane: &topology.Object{}}
	c.Variables.RegistryAuth = &v1alpha1.RegistryAuth{PullSecrets: []v1alpha1.PullSecret{{Name: "pull"}}, Delivery: l.delivery}
	v := &cluster.View{Cluster: &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name}}, Class: &clusterv1.ClusterClass{}, Topology: c}
	v.External = &cluster.Pool{Pool: c.ExternalWindows()}
	bootstrap := topology.NewObject([]byte(`{"apiVersion":"bootstrap.cluster.x-k8s.io/v1beta2","kind":"KubeadmConfigTemplate"}`))
	for i := range pools {
		p := &topology.Pool{Kind: topology.MachineDeployment, Name: fmt.Sprint("workers-", i), Variables: c.Variables}
		os := []topology.OS{topology.Linux, topology.Windows}[i%2]
		if err := p.SetTemplates(&topology.Object{}, bootstrap, func(*topology.Object) topology.Traits { return topology.Traits{OS: os} }); err != nil {
			t.Fatal(err)
		}
		c.AddPool(p)
		v.Pools = append(v.Pools, &cluster.Pool{Pool: p})
	}
	return v
}

// pullSecret has new passwords, which compress no better than a private key does.
func (l load) pullSecret() *corev1.Secret {
	auths, random := make([]string, l.logins), make([]byte, l.passwordLength*3/4)
	for i := range auths {
		_, _ = rand.Read(random)
		auths[i] = fmt.Sprintf(`"registry-%d.example.com":{"username":"robot","password":%q}`, i, base64.StdEncoding.EncodeToString(random))
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pull"},
		Data:       map[string][]byte{corev1.DockerConfigJsonKey: []byte(`{"auths":{` + strings.Join(auths, ",") + "}}")},
	}
}

// rotate derives the Secret as the credentials controller does, and again after all passwords have changed.
func (l load) rotate(t *testing.T, pools int) (size int, err error) {
	t.Helper()
	feature, v, secret := Feature(), l.view(t, pools), &corev1.Secret{}
	env := &reconcile.Env{Deriver: derive.Deriver{Features: []derive.Feature{feature.Feature}}}
	for range 2 {
		pass := &reconcile.Pass{Env: env, Client: fake.NewClientBuilder().WithObjects(l.pullSecret()).Build(), Cluster: v.Cluster, Now: time.Now()}
		result := env.Deriver.Build(t.Context(), v.Topology, pass.Client)
		if err := feature.Serve(t.Context(), pass, v, secret, result); err != nil || result.Err != nil {
			t.Fatal(err, result.Err)
		}
		if err := result.Apply(secret, nil, pass.Now); err != nil {
			return 0, err
		}
	}
	for key, value := range secret.Data {
		size += len(key) + len(value)
	}
	return size, nil
}

// The figures are those of docs/limits.md.
func TestHowManyPoolsFitInTheDerivedSecret(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ logins, passwordLength, pools int }{{1, 40, 850}, {10, 40, 300}, {200, 40, 20}, {1, 2300, 90}, {5, 2300, 18}} {
		for _, delivery := range []v1alpha1.Delivery{v1alpha1.DeliveryBootstrap, v1alpha1.DeliveryBoth} {
			// Each pair of pools adds the same, so two small Clusters show where the Secret is full.
			l := load{delivery, tc.logins, tc.passwordLength}
			two, twoErr := l.rotate(t, 2)
			four, fourErr := l.rotate(t, 4)
			if err := errors.Join(twoErr, fourErr); err != nil {
				t.Fatal(err)
			}
			if fit := 2 + 2*(corev1.MaxSecretSize-two)/(four-two); fit < tc.pools || fit > tc.pools*5/4 {
				t.Errorf("%+v: %d pools fit, and the docs say %d", l, fit, tc.pools)
			}
		}
	}
}

func TestTheDocumentedPoolsFitWithALargeKeyAndTenMoreDoNot(t *testing.T) {
	t.Parallel()
	l := load{v1alpha1.DeliveryBoth, 1, 2300}
	if _, err := l.rotate(t, 90); err != nil {
		t.Error(err)
	}
	if _, err := l.rotate(t, 100); problem.As(err) == nil || problem.As(err).Reason != v1alpha1.TooLargeReason {
		t.Errorf("got %v, want %s", err, v1alpha1.TooLargeReason)
	}
}

// Package wish turns what a user asks for into a node's registry bundle, for the installers' tests.
package wish

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

// Secret is the name of the one Secret that a Wish's variable can refer to.
const Secret = "keys"

// Wish is a registryAuth and its sources.
type Wish struct {
	v1alpha1.RegistryAuth
	// Logins holds "user:password" by key. They are the variable's pull Secret.
	Logins map[string]string
	// CA is the Secret's ca.crt, and a new one for each bundle unless it is set. Keys are its further keys.
	CA   *testregistry.CA
	Keys map[string][]byte
	// ACRPull is the pool's identity. ClassProviders is the path of the class's own provider config, whose programs are in /class/bin.
	ACRPull        *v1alpha1.ACRPull
	ClassProviders string
	// OS defaults to Linux, and Provider to kubeadm.
	OS       topology.OS
	Provider topology.Provider
}

// Bundle takes the wish the whole way: Secret, bundle, derived Secret, and back out as cloud-init would.
func (w Wish) Bundle(t testing.TB) []byte {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	auths := map[string]map[string]string{}
	for key, login := range w.Logins {
		auths[key] = map[string]string{"auth": base64.StdEncoding.EncodeToString([]byte(login))}
		w.PullSecrets = []v1alpha1.PullSecret{{Name: Secret}}
	}
	config, err := json.Marshal(map[string]map[string]map[string]string{"auths": auths})
	must(err)
	if w.CA == nil {
		w.CA, err = testregistry.NewCA()
		must(err)
	}
	data := map[string][]byte{corev1.DockerConfigJsonKey: config, "ca.crt": w.CA.PEM()}
	maps.Copy(data, w.Keys)
	reader := fake.NewClientBuilder().WithObjects(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: Secret}, Data: data}).Build()

	_, pool := w.Pool()
	part, _ := registry.Part(pool)
	b, err := part.Build(t.Context(), source.NewSet(reader, "default"))
	must(err)
	unpacked, err := node.Unpack(part.Key(pool), node.Pack(part.Key(pool), b.Encode()))
	must(err)
	return unpacked
}

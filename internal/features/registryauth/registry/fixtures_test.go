package registry

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

// marker is part of the secret values here, and must be in no message.
const marker = "s3cr3t"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t *testing.T, what string, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func refused(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error lacks %q: %v", word, err)
		}
	}
	if strings.Contains(err.Error(), marker) {
		t.Errorf("the error holds a secret: %v", err)
	}
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func secretWith(name, key, content string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Data: map[string][]byte{key: []byte(content)}}
}

// pullSecret takes words of the form key=user. The user "token" gets an identity token.
func pullSecret(t *testing.T, name, logins string) *corev1.Secret {
	t.Helper()
	auths := map[string]dockerEntry{}
	for _, word := range strings.Fields(logins) {
		key, user, _ := strings.Cut(word, "=")
		auths[key] = dockerEntry{Username: user, Password: marker + user}
		if user == "token" {
			auths[key] = dockerEntry{Auth: encode("00000000:"), IdentityToken: marker}
		}
	}
	config, err := json.Marshal(map[string]any{"auths": auths})
	must(t, err)
	return secretWith(name, corev1.DockerConfigJsonKey, string(config))
}

// userOf undoes pullSecret.
func userOf(login Login) string {
	if login.IdentityToken != "" {
		return "token"
	}
	return login.Username
}

func newCA(t *testing.T) string {
	t.Helper()
	ca, err := testregistry.NewCA()
	must(t, err)
	return string(ca.PEM())
}

func sourcesOf(objects ...client.Object) *source.Set {
	return source.NewSet(fake.NewClientBuilder().WithObjects(objects...).Build(), "default")
}

// poolWith returns Linux workers that have the variable, which is YAML.
func poolWith(t *testing.T, variable string) *topology.Pool {
	t.Helper()
	p := &topology.Pool{Kind: topology.MachineDeployment, Name: "a", OS: topology.Linux, Provider: topology.Kubeadm}
	p.Variables.RegistryAuth = &v1alpha1.RegistryAuth{}
	must(t, yaml.UnmarshalStrict([]byte(variable), p.Variables.RegistryAuth))
	return p
}

func keyringOf(t *testing.T, p *topology.Pool, objects ...client.Object) *Keyring {
	t.Helper()
	k, err := Logins(t.Context(), p.Variables.RegistryAuth, p, sourcesOf(objects...))
	must(t, err)
	return k
}

// bundleOf returns the pool's bundle, and what a node makes of it.
func bundleOf(t *testing.T, p *topology.Pool, objects ...client.Object) (*node.Bundle, *NodeLogins) {
	t.Helper()
	part, ok := Part(p)
	if !ok {
		t.Fatal("the pool has no bundle")
	}
	b, err := part.Build(t.Context(), sourcesOf(objects...))
	must(t, err)
	received, err := node.ParseBundle(b.Encode())
	must(t, err)
	logins, err := FromBundle(received)
	must(t, err)
	return b, logins
}

const onePullSecret = "pullSecrets: [{name: pull}]\n"

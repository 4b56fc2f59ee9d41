package openstack

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cinder "k8s.io/cloud-provider-openstack/pkg/csi/cinder/openstack"
	occm "k8s.io/cloud-provider-openstack/pkg/openstack"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	keystoneURL = "https://keystone.example.com/v3"
	credential  = "application_credential_id: 77ab, application_credential_secret: s3cret"
	ownIdentity = "{name: clouds, cloudName: prod}"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func toJSON(t testing.TB, text string) []byte {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte(text))
	must(t, err)
	return raw
}

// cloudsWith returns a clouds.yaml whose cloud "prod" has these keys in its auth block, and those beside it.
func cloudsWith(auth string, beside ...string) string {
	return fmt.Sprintf("clouds:\n  prod:\n    auth: {auth_url: %q, %s}\n    %s\n", keystoneURL, auth, strings.Join(beside, "\n    "))
}

func cloudsSecret(name, clouds, ca string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}, Data: map[string][]byte{"clouds.yaml": []byte(clouds)}}
	if ca != "" {
		secret.Data["cacert"] = []byte(ca)
	}
	return secret
}

func readerOf(objects ...client.Object) client.Reader {
	return fake.NewClientBuilder().WithObjects(objects...).Build()
}

// liveCluster takes the variable, the identityRef and the status as YAML.
func liveCluster(t testing.TB, variable, identityRef, status string) *topology.Cluster {
	t.Helper()
	c := &topology.Cluster{Namespace: "team", Name: "demo", ControlPlane: &topology.Object{}}
	c.Variables.CloudConfig = &v1alpha1.CloudConfig{}
	must(t, yaml.UnmarshalStrict([]byte(variable), c.Variables.CloudConfig))
	c.Infrastructure = topology.NewObject(toJSON(t,
		fmt.Sprintf("{kind: OpenStackCluster, metadata: {name: demo}, spec: {identityRef: %s}, status: %s}", identityRef, status)))
	return c
}

func deriveFrom(t testing.TB, variable, clouds, ca string) (*platform.CloudConfig, error) {
	t.Helper()
	return Platform{}.CloudConfig(t.Context(), liveCluster(t, variable, ownIdentity, "{ready: true}"), readerOf(cloudsSecret("clouds", clouds, ca)))
}

// readBack parses a file with the cloud controller's reader and with Cinder's, which must agree.
func readBack(t testing.TB, file []byte) (occm.Config, cinder.BlockStorageOpts) {
	t.Helper()
	controller, err := occm.ReadConfig(bytes.NewReader(file))
	must(t, err)
	path := filepath.Join(t.TempDir(), "cloud.conf")
	must(t, os.WriteFile(path, file, 0o600))
	storage, err := cinder.GetConfigFromFiles([]string{path})
	must(t, err)
	if diff := cmp.Diff(&controller.Global, storage.Global[""]); diff != "" {
		t.Fatalf("the two readers disagree:\n%s", diff)
	}
	return controller, storage.BlockStorage
}

func cloudConfOf(config *platform.CloudConfig) []byte { return config.Secrets[0].Data["cloud.conf"] }

func newCA(t testing.TB) string {
	t.Helper()
	ca, err := testregistry.NewCA()
	must(t, err)
	return string(ca.PEM())
}

// wantProblem also checks that the message holds none of the secrets that these tests use.
func wantProblem(t testing.TB, err error, reason string, words ...string) {
	t.Helper()
	p := problem.As(err)
	if p == nil || p.Reason != reason {
		t.Fatalf("got %#v, want a Problem with the reason %s", err, reason)
	}
	for _, word := range words {
		if !strings.Contains(p.Message, word) {
			t.Errorf("%q lacks %q", p.Message, word)
		}
	}
	if strings.Contains(p.Message, "s3cret") {
		t.Errorf("%q holds a secret", p.Message)
	}
}

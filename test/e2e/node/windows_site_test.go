package node_test

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// The three ways to an image that a windowsSite has.
const (
	directImage   = "private.example.com/app:1"
	mirroredImage = "origin.example.com/app:1"
	internalImage = "internal.example.com:5000/app:1"
)

// windowsSite has a Windows pool. Wine runs no kubelet, so the Nodes are simulated ones, and a real node
// starts from the same bootstrap data.
type windowsSite struct {
	*site
	auth   v1alpha1.RegistryAuth
	logins map[string]login
	byHost map[string]*testregistry.Registry
}

func newWindowsSite(t *testing.T, newCluster func(testing.TB, *sandbox.Sandbox, string) *sandbox.Cluster) *windowsSite {
	t.Helper()
	realnode.RequireWindows(t)
	s := &windowsSite{site: newSiteOn(t, sandboxtest.Shared(t), newCluster), logins: map[string]login{}, byHost: map[string]*testregistry.Registry{}}
	privateCA, err := testregistry.NewCA()
	must(t, err)
	for host, opts := range map[string]testregistry.Options{
		"private.example.com":       {Auth: testregistry.Token},
		"mirror.example.com":        {Auth: testregistry.Basic},
		"internal.example.com:5000": {Auth: testregistry.Basic, CA: privateCA},
	} {
		s.byHost[host] = s.addRegistry(t, host, opts)
		s.logins[host] = grant(s.byHost[host], "first")
		must(t, s.byHost[host].PushBare("app:1"))
	}
	s.putLogins(t, s.logins)
	must(t, s.PutSecret(t.Context(), "private-ca", map[string]string{"ca.crt": string(privateCA.PEM())}))
	s.auth = v1alpha1.RegistryAuth{
		Nodes:                  v1alpha1.WorkerNodes,
		PullSecrets:            []v1alpha1.PullSecret{{Name: "pull-secret"}},
		Mirrors:                []v1alpha1.Mirror{{Registry: "origin.example.com", Fallback: new(false), Endpoints: []v1alpha1.MirrorEndpoint{{URL: "https://mirror.example.com"}}}},
		CertificateAuthorities: []v1alpha1.CertificateAuthority{{Registry: "internal.example.com:5000", Secret: &v1alpha1.CertificateSource{Name: "private-ca"}}},
	}
	return s
}

// likeCAPZ gives the Windows template a name from Jinja and a taint, and those commands after the join.
func likeCAPZ(t *testing.T, afterJoin ...string) func(*unstructured.Unstructured) {
	t.Helper()
	return func(template *unstructured.Unstructured) {
		if template.GetKind() != "KubeadmConfigTemplate" || template.GetName() != "windows" {
			return
		}
		at := func(path string) []string { return strings.Split("spec.template.spec."+path, ".") }
		must(t, unstructured.SetNestedField(template.Object, `{{ ds.meta_data["local_hostname"] }}`, at("joinConfiguration.nodeRegistration.name")...))
		must(t, unstructured.SetNestedSlice(template.Object, []any{
			map[string]any{"name": "cloud-provider", "value": "external"},
			map[string]any{"name": "register-with-taints", "value": "os=windows:NoSchedule"},
		}, at("joinConfiguration.nodeRegistration.kubeletExtraArgs")...))
		if len(afterJoin) > 0 {
			must(t, unstructured.SetNestedStringSlice(template.Object, afterJoin, at("postKubeadmCommands")...))
		}
	}
}

func (s *site) startWindows(t *testing.T, image realnode.WindowsOptions) *realnode.Windows {
	t.Helper()
	image.TrustedCAs, image.Routes = s.publicCA.PEM(), s.routes
	return realnode.StartWindows(t, image)
}

func hasJoined(w *realnode.Windows) bool {
	_, err := w.ReadFile(realnode.SentinelFile)
	return err == nil
}

func wantWindowsJoin(t *testing.T, w *realnode.Windows, machine *sandbox.Node) {
	t.Helper()
	if result := w.CloudbaseInit(machine.BootstrapData); result.ExitCode != 0 || !strings.Contains(result.Stdout, "latchkey: done\n") || !hasJoined(w) {
		t.Fatalf("want the installer to succeed and the node to join: %s", result)
	}
}

func wantWindowsPulls(t *testing.T, w *realnode.Windows) {
	t.Helper()
	for _, image := range []string{directImage, mirroredImage, internalImage} {
		if err := w.Pull(image); err != nil {
			t.Errorf("pulling %s: %v", image, err)
		}
	}
}

package install

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// acceptOtherProjectsKinds defines, without a schema, the kinds of cert-manager and the Prometheus Operator, which do not run here.
func acceptOtherProjectsKinds(t *testing.T, s *sandbox.Sandbox) {
	t.Helper()
	for kind, group := range map[string]string{
		"Issuer": "cert-manager.io", "Certificate": "cert-manager.io", "ServiceMonitor": "monitoring.coreos.com", "PrometheusRule": "monitoring.coreos.com",
	} {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		must(t, yaml.Unmarshal(fmt.Appendf(nil, `
metadata: {name: %[1]ss.%[3]s}
spec:
  group: %[3]s
  scope: Namespaced
  names: {plural: %[1]ss, kind: %[2]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`,
			strings.ToLower(kind), kind, group), crd))
		must(t, client.IgnoreAlreadyExists(s.Management.InstallCRDs(t.Context(), crd)))
	}
}

// install applies the manifests with kubectl, as the manual does, and returns the Deployment.
func install(t *testing.T, s *sandbox.Sandbox, source ...string) *appsv1.Deployment {
	t.Helper()
	acceptOtherProjectsKinds(t, s)
	// A warning would mean that the pods do not meet the restricted level that the namespace asks for.
	run(t, programs.Root(), slices.Concat([]string{
		programs.Path(t, "kubectl"), "--kubeconfig", s.Management.Kubeconfig, "--cache-dir", t.TempDir(),
		"--warnings-as-errors", "apply", "--server-side", "--force-conflicts", "--validate=strict",
	}, source)...)
	deployment := &appsv1.Deployment{}
	must(t, s.Client.Get(t.Context(), client.ObjectKey{Namespace: sandbox.LatchkeyNamespace, Name: "latchkey"}, deployment))
	return deployment
}

func TestTheManifestsApplyWithKustomize(t *testing.T) {
	deployment := install(t, sandboxtest.Shared(t), "-k", "config/default")
	if pod := deployment.Spec.Template.Spec; *deployment.Spec.Replicas != 2 || pod.Containers[0].Name != "manager" || len(pod.TopologySpreadConstraints) == 0 {
		t.Errorf("got %+v", deployment.Spec)
	}
}

func TestTheImageStartsAsTheDeploymentSaysAndAnswersDiscovery(t *testing.T) {
	realnode.Require(t)
	const service = "latchkey.latchkey-system.svc"
	dir, s := release(t), sandboxtest.Shared(t)
	deployment := install(t, s, "-f", filepath.Join(dir, components))

	ca, err := testregistry.NewCA()
	must(t, err)
	images := push(t, ca)

	// What cert-manager and kube-controller-manager would have made.
	for _, object := range []client.Object{
		&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: deployment.Namespace, Name: "latchkey-serving-cert"},
			Data:       issue(t, ca, service),
		},
		&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: deployment.Namespace, Name: "kube-root-ca.crt"},
			Data:       map[string]string{"ca.crt": string(s.Management.Config.CAData)},
		},
	} {
		must(t, s.Client.Create(t.Context(), object))
	}

	join, err := s.Management.JoinData(t.Context())
	must(t, err)
	n := realnode.Start(t, realnode.Options{TrustedCAs: ca.PEM(), UserData: join, Routes: map[string]string{
		"images.example.com": images, s.Management.Addr(): s.Management.Addr(), s.Management.Link.Addr(): s.Management.Link.Addr(),
	}})
	n.WaitReady(s.Management.Config)

	// The test node has no pod network, so the pod shares the node's, which the namespace must then allow.
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: deployment.Namespace}}
	must(t, s.Client.Update(t.Context(), namespace))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: deployment.Namespace, Name: "latchkey"}, Spec: deployment.Spec.Template.Spec}
	host, port, _ := strings.Cut(s.Management.Addr(), ":")
	pod.Spec.HostNetwork = true
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST", Value: host}, {Name: "KUBERNETES_SERVICE_PORT", Value: port}}

	n.RunPod(pod, func(pod *corev1.Pod, _ []corev1.Event) bool {
		if len(pod.Status.ContainerStatuses) == 0 || !pod.Status.ContainerStatuses[0].Ready {
			return false
		}
		answer := n.MustRun("curl", "-fsS", "--resolve", service+":9443:127.0.0.1", "-d", "{}", "https://"+service+":9443/hooks.runtime.cluster.x-k8s.io/v1alpha1/discovery")
		if strings.Count(answer, `"requestHook"`) != 6 || !strings.Contains(answer, `"generate-patches-v1"`) || pod.Status.ContainerStatuses[0].RestartCount > 0 {
			t.Errorf("discovery answered %s, and the status is %+v", answer, pod.Status)
		}
		sandboxtest.Eventually(t, "the pod leads, with the shipped permissions", func() error {
			return s.Client.Get(t.Context(), client.ObjectKeyFromObject(deployment), &coordinationv1.Lease{})
		})
		return true
	})
}

// push runs "make push" against a registry that wants a login for writes, and returns its address.
func push(t *testing.T, ca *testregistry.CA) string {
	t.Helper()
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if _, password, _ := req.BasicAuth(); password != "pw" && req.Method != http.MethodGet && req.Method != http.MethodHead {
			w.Header().Set("WWW-Authenticate", `Basic realm="images"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, req)
	}))
	certificate, err := ca.Issue("images.example.com")
	must(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	t.Cleanup(server.Close)

	home, address := t.TempDir(), server.Listener.Addr().String()
	must(t, os.WriteFile(filepath.Join(home, "config.json"), fmt.Appendf(nil, `{"auths":{%q:{"username":"ann","password":"pw"}}}`, address), 0o600))
	must(t, os.WriteFile(filepath.Join(home, "ca.crt"), ca.PEM(), 0o600))
	run(t, programs.Root(), "DOCKER_CONFIG="+home, "SSL_CERT_FILE="+filepath.Join(home, "ca.crt"),
		"make", "push", "VERSION="+version, "IMAGE="+address+"/team/latchkey", "DIST="+dist)
	return address
}

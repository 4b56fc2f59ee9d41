package install

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resmap"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// The release "blue" in the namespace "platform" names its objects so.
var blue = client.ObjectKey{Namespace: "platform", Name: "latchkey-blue"}

// helmBed is a management cluster with real Cluster API, which reaches Services by their names through a proxy.
// The test plays cert-manager and the kubelet.
type helmBed struct {
	*sandbox.Sandbox
	ca    *testregistry.CA
	proxy *testregistry.Proxy
	// chart is the arguments that name the chart which "make push" has pushed.
	chart    []string
	latchkey *sandbox.Latchkey
	cluster  *sandbox.Cluster
}

func newHelmBed(t *testing.T) *helmBed {
	t.Helper()
	release(t)
	ca, err := testregistry.NewCA()
	must(t, err)
	b := &helmBed{ca: ca, proxy: testregistry.StartProxy()}
	t.Cleanup(b.proxy.Close)
	b.proxy.SetLogin("capi", "pw")
	b.Sandbox = sandboxtest.Start(t, sandbox.Options{NoLatchkey: true, NoSimulator: true, CAPIEnv: []string{"HTTPS_PROXY=http://capi:pw@" + b.proxy.Addr()}})
	acceptOtherProjectsKinds(t, b.Sandbox)
	b.chart = []string{"oci://" + push(t, ca) + "/team/charts/latchkey", "--version", version[1:], "--ca-file", write(t, "ca.crt", string(ca.PEM()))}
	return b
}

func (b *helmBed) helm(t *testing.T, args ...string) string {
	t.Helper()
	out, err := helm(t, append(args, "--kubeconfig", b.Management.Kubeconfig)...)
	must(t, err)
	return out
}

func (b *helmBed) upgrade(t *testing.T, name, namespace string, args ...string) string {
	t.Helper()
	return b.helm(t, slices.Concat([]string{"upgrade", "--install", name}, b.chart, []string{"--namespace", namespace, "--create-namespace"}, args)...)
}

// issue returns the content of a Secret that cert-manager would write.
func issue(t *testing.T, ca *testregistry.CA, host string) map[string][]byte {
	t.Helper()
	certificate, key, err := ca.IssuePEM(host)
	must(t, err)
	return map[string][]byte{corev1.TLSCertKey: certificate, corev1.TLSPrivateKeyKey: key, "ca.crt": ca.PEM()}
}

// runPod starts Latchkey with the Deployment's arguments, ServiceAccount and certificate, in place of any that runs.
func (b *helmBed) runPod(t *testing.T) {
	t.Helper()
	ctx, deployment := t.Context(), &appsv1.Deployment{}
	must(t, b.Client.Get(ctx, blue, deployment))
	pod := deployment.Spec.Template.Spec
	if pod.Containers[0].Image != repository+":"+version {
		t.Errorf("the image is %s", pod.Containers[0].Image)
	}
	secret, mounted := &corev1.Secret{}, t.TempDir()
	must(t, b.Client.Get(ctx, client.ObjectKey{Namespace: blue.Namespace, Name: pod.Volumes[0].Secret.SecretName}, secret))
	for name, content := range secret.Data {
		must(t, os.WriteFile(filepath.Join(mounted, name), content, 0o600))
	}
	kubeconfig, err := b.Management.KubeconfigOf(ctx, client.ObjectKey{Namespace: blue.Namespace, Name: pod.ServiceAccountName})
	must(t, err)
	if b.latchkey != nil {
		must(t, b.latchkey.Stop(ctx))
	}
	b.latchkey, err = b.StartLatchkey(ctx, append(pod.Containers[0].Args[1:], "--insecure-diagnostics=false",
		"--kubeconfig="+write(t, "kubeconfig", string(kubeconfig)), "--webhook-cert-dir="+mounted, "--leader-elect-namespace="+blue.Namespace)...)
	must(t, err)
	b.proxy.Route(blue.Name+"."+blue.Namespace+".svc:443", strings.TrimPrefix(b.latchkey.HookURL(), "https://"))
	b.setAvailable(t, 2)
}

func (b *helmBed) setAvailable(t *testing.T, replicas int) {
	t.Helper()
	status := fmt.Appendf(nil, `{"status": {"replicas": 2, "readyReplicas": %d, "availableReplicas": %[1]d}}`, replicas)
	must(t, b.Client.Status().Patch(t.Context(), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: blue.Namespace, Name: blue.Name}}, client.RawPatch(types.MergePatchType, status)))
}

func (b *helmBed) waitDiscovered(t *testing.T) {
	t.Helper()
	sandboxtest.Eventually(t, "Cluster API to discover the release", func() error {
		config := &runtimev1.ExtensionConfig{}
		must(t, b.Client.Get(t.Context(), client.ObjectKey{Name: blue.Name}, config))
		if c := meta.FindStatusCondition(config.Status.Conditions, runtimev1.ExtensionConfigDiscoveredCondition); c == nil || c.Status != metav1.ConditionTrue || c.ObservedGeneration != config.Generation {
			return fmt.Errorf("the condition is %v", c)
		}
		return nil
	})
}

func (b *helmBed) createCluster(t *testing.T) {
	t.Helper()
	var err error
	b.cluster, err = b.NewCluster(t.Context(), "shop", nil)
	must(t, err)
	sandboxtest.NewLogin(t, b.Sandbox, b.cluster)
	must(t, b.cluster.Create(t.Context(), sandbox.Spec{
		Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: sandbox.Variables{"registryAuth": "pullSecrets: [{name: pull-secret}]"},
		EditClass: func(class *clusterv1.ClusterClass) { class.Spec.Patches[0] = sandbox.OptInTo(blue.Name) },
	}))
	b.waitServed(t, metav1.ConditionTrue)
	_, err = b.cluster.WaitCondition(t.Context(), clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionTrue)
	must(t, err)
}

func (b *helmBed) waitServed(t *testing.T, status metav1.ConditionStatus) {
	t.Helper()
	_, err := b.cluster.WaitCondition(t.Context(), v1alpha1.NodeCredentialsReadyCondition, status)
	must(t, err)
}

// scrape returns the status with which /metrics answers a new ServiceAccount.
func (b *helmBed) scrape(t *testing.T, name string) int {
	t.Helper()
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceDefault, Name: name}}
	must(t, b.Client.Create(t.Context(), account))
	kubeconfig, err := b.Management.KubeconfigOf(t.Context(), client.ObjectKeyFromObject(account))
	must(t, err)
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.Replace(b.latchkey.DiagnosticsURL(), "http:", "https:", 1)+"/metrics", http.NoBody)
	must(t, err)
	// This is what the ServiceMonitor asks of Prometheus.
	response, err := transport.NewBearerAuthRoundTripper(config.BearerToken, &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}).RoundTrip(request)
	must(t, err)
	must(t, response.Body.Close())
	return response.StatusCode
}

// watchDeletion returns a function that waits for that many deletions of the release's name, and gives the last one's place in etcd's order.
func (b *helmBed) watchDeletion(t *testing.T, list client.ObjectList, deletions int) func() int {
	t.Helper()
	watcher, err := client.NewWithWatch(b.Management.Config, client.Options{Scheme: b.Client.Scheme()})
	must(t, err)
	events, err := watcher.Watch(t.Context(), list, client.MatchingFields{"metadata.name": blue.Name})
	must(t, err)
	t.Cleanup(events.Stop)
	return func() (order int) {
		sandboxtest.Eventually(t, "the deletion", func() error {
			for deletions > 0 {
				select {
				case event := <-events.ResultChan():
					if event.Type == watch.Deleted {
						deletions--
						order, err = strconv.Atoi(event.Object.(client.Object).GetResourceVersion())
					}
				default:
					return fmt.Errorf("%d are to come", deletions)
				}
			}
			return err
		})
		return order
	}
}

func TestHelmInstallsUpgradesAndRemovesThePushedChart(t *testing.T) {
	ctx, b := t.Context(), newHelmBed(t)
	notes := b.upgrade(t, "blue", blue.Namespace, "--set", everyOption, "--set-json", `monitoring.readers=[{"namespace": "default", "name": "prometheus"}]`)
	if !strings.Contains(notes, "--extension "+blue.Name) {
		t.Errorf("Helm says:\n%s", notes)
	}
	manifest := b.helm(t, "get", "manifest", "blue", "-n", blue.Namespace)
	certificate := field(t, decode(t, manifest), "Certificate", "spec")
	must(t, b.Client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: blue.Namespace, Name: certificate.Get("secretName").Str}, Data: issue(t, b.ca, certificate.Get("dnsNames.0").Str),
	}))
	b.runPod(t)
	b.waitDiscovered(t)
	b.createCluster(t)
	must(t, b.Client.Get(ctx, blue, &coordinationv1.Lease{}))
	if reader, other := b.scrape(t, "prometheus"), b.scrape(t, "other"); reader != http.StatusOK || other != http.StatusForbidden {
		t.Errorf("/metrics answers its reader with %d, and another with %d", reader, other)
	}

	// Flux sends the hooks through kustomize with the rest, and that refuses two objects of one identity.
	_, err := resmap.NewFactory(provider.NewDefaultDepProvider().GetResourceFactory()).NewResMapFromBytes([]byte(manifest + "\n" + b.helm(t, "get", "hooks", "blue", "-n", blue.Namespace)))
	must(t, err)

	t.Log("An upgrade narrows the release to one namespace, and it goes on serving that.")
	b.upgrade(t, "blue", blue.Namespace, "--set", "namespaces={"+b.cluster.Namespace+"}")
	b.runPod(t)
	b.waitDiscovered(t)
	must(t, b.cluster.DeleteSecret(ctx, "pull-secret"))
	b.waitServed(t, metav1.ConditionFalse)
	t.Log(doctor(t, b.Sandbox, 0, "0 failed, 0 unchecked"))
	b.upgrade(t, "blue", blue.Namespace, "--reset-values")
	b.runPod(t)

	t.Run("doctor", b.testDoctor)

	// The hook has the ExtensionConfig's name, so that name is deleted twice.
	extension, service, deployment := b.watchDeletion(t, &runtimev1.ExtensionConfigList{}, 2), b.watchDeletion(t, &corev1.ServiceList{}, 1), b.watchDeletion(t, &appsv1.DeploymentList{}, 1)
	t.Log(b.helm(t, "uninstall", "blue", "-n", blue.Namespace))
	if gone := []int{extension(), service(), deployment()}; gone[0] != slices.Min(gone) {
		t.Errorf("the ExtensionConfig, the Service and the Deployment went in the order %v", gone)
	}
	for _, list := range []client.ObjectList{&rbacv1.ClusterRoleList{}, &rbacv1.ClusterRoleBindingList{}, &runtimev1.ExtensionConfigList{}} {
		if must(t, b.Client.List(ctx, list, client.HasLabels{"app.kubernetes.io/instance"})); meta.LenList(list) > 0 {
			t.Errorf("left behind: %v", list)
		}
	}
}

package render_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/platforms/openstack"
	"github.com/capi-latchkey/latchkey/test/published"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	identity = "/subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/ids/providers/Microsoft.ManagedIdentity/userAssignedIdentities/pull"

	secrets = `
apiVersion: v1
kind: Secret
metadata: {name: pull-secret}
stringData:
  .dockerconfigjson: '{"auths": {"one.example.com": {"username": "a", "password": "first-password"}, "two.example.com:5000": {"username": "b", "password": "second-password"}}}'
---
apiVersion: v1
kind: Secret
metadata: {name: dev-test-cloud-config}
stringData:
  clouds.yaml: |
    clouds:
      capo-e2e:
        auth: {auth_url: "https://keystone.example.com/v3", application_credential_id: id, application_credential_secret: cloud-password}
`
)

var (
	platforms = platform.List{azure.Platform{}, openstack.Platform{}}

	registryAuth = published.Variable("registryAuth", "{pullSecrets: [{name: pull-secret}]}")
	acrPull      = published.Variable("acrPull", "{identityID: "+identity+", acceptNodeIdentityChange: true}")
	pullCheck    = published.Variable("pullCheck", `{images: [{image: "one.example.com/pause:3.10"}]}`)
	windowsPool  = published.Edit{Object: "Cluster", Path: "/spec/topology/workers/machineDeployments/-", Value: "{name: win, class: demo-worker-win, replicas: 2}"}
)

func check[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// optedIn returns published templates with Latchkey's patch and then the edits.
func optedIn(t *testing.T, class, cluster published.Template, edits ...published.Edit) []byte {
	t.Helper()
	ok := check[[]byte](t)
	return ok(published.Apply(ok(published.OptIn(ok(published.Read(nil, class, cluster)))), edits...))
}

func azureWith(t *testing.T, edits ...published.Edit) []byte {
	t.Helper()
	return optedIn(t, published.AzureClass, published.AzureCluster, append([]published.Edit{windowsPool}, edits...)...)
}

func rendered(t *testing.T, streams ...[]byte) *render.Result {
	t.Helper()
	return check[*render.Result](t)(render.YAML(t.Context(), platforms, streams...))
}

func field(t *testing.T, o *unstructured.Unstructured, path string) string {
	t.Helper()
	return gjson.GetBytes(check[[]byte](t)(json.Marshal(o.Object)), path).String()
}

func wantIn(t *testing.T, what, text string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			t.Errorf("%s lacks %q:\n%s", what, fragment, text)
		}
	}
}

func TestThePublishedAzureClassGivesItsWorkersTheIdentityAndTheLogin(t *testing.T) {
	r := rendered(t, azureWith(t, registryAuth, acrPull, pullCheck))
	for name, dir := range map[string]string{"md-0": "/etc/latchkey/", "win": "C:/ProgramData/latchkey/"} {
		p := r.Pool(topology.MachineDeployment, name)
		wantIn(t, name+"'s identities", field(t, p.Machine, "spec.template.spec.userAssignedIdentities"), identity)
		wantIn(t, name+"'s files", field(t, p.Bootstrap, "spec.template.spec.files"),
			dir+"registry.bundle", dir+"acr.bundle", `"demo-latchkey"`, p.Machine.GetName()+"-azure-json")
		wantIn(t, name+"'s flags", field(t, p.Bootstrap, "spec.template.spec.joinConfiguration.nodeRegistration.kubeletExtraArgs"), "image-credential-provider-config")
		wantIn(t, name+"'s gates", field(t, p.Object, "spec.template.spec.readinessGates"), "RegistryPullVerified")
	}
	if files := field(t, r.ControlPlane, "spec.kubeadmConfigSpec.files"); !strings.Contains(files, "registry.bundle") || strings.Contains(files, "acr.bundle") {
		t.Errorf("the control plane must get the login and not the identity: %s", files)
	}
}

// openStackWithWindows renders the published class with a Windows pool.
func openStackWithWindows(t *testing.T, sources string, edits ...published.Edit) *render.Result {
	t.Helper()
	const windowsBootstrap = `
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: windows, annotations: {latchkey.cluster.x-k8s.io/os: windows}}
spec: {template: {spec: {postKubeadmCommands: [echo joined]}}}
`
	return rendered(t, []byte(sources), []byte(windowsBootstrap), optedIn(t, published.OpenStackClass, published.OpenStackCluster, append(edits,
		published.Edit{Object: "ClusterClass", Path: "/spec/workers/machineDeployments/-", Value: `
class: windows
bootstrap: {templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: windows}}
infrastructure: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OpenStackMachineTemplate, name: dev-test-default-worker-machine}}`},
		published.Edit{Object: "Cluster", Path: windowsPool.Path, Value: "{name: win, class: windows, replicas: 1}"})...))
}

func TestThePublishedOpenStackClassHasRoomForAClosedNetworksSettings(t *testing.T) {
	ca := check[*testregistry.CA](t)(testregistry.NewCA())
	auths := map[string]map[string]string{}
	for i := range 10 {
		auths[fmt.Sprintf("registry-%d.example.com", i)] = map[string]string{"username": "robot$" + rand.Text(), "password": rand.Text() + rand.Text()}
	}
	sources := check[[]byte](t)(yaml.Marshal(corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Name: "keys"},
		Data: map[string][]byte{
			".dockerconfigjson": check[[]byte](t)(json.Marshal(auths)), "ca.crt": ca.PEM(), "username": []byte("ann"), "password": []byte(rand.Text()),
		},
	}))
	r := openStackWithWindows(t, string(sources), published.Variable("registryAuth", `{pullSecrets: [{name: keys}],
  certificateAuthorities: [{registry: "registry-0.example.com", secret: {name: keys}}],
  mirrors: [{registry: docker.io, endpoints: [{url: "https://registry-0.example.com"}]}],
  proxy: {http: "http://proxy.example.com:3128", secret: {name: keys}}}`))
	result := features.Deriver(platform.List{cramped{}}).Build(t.Context(), r.View, fake.NewClientBuilder().WithObjects(secretIn(t, r, sources)).Build())
	if result.Err != nil || len(result.Entries) != 5 {
		t.Errorf("got %d entries: %v", len(result.Entries), result.Err)
	}
	file := check[node.Preview](t)(r.File(t.Context(), "proxy.env", "win"))
	wantIn(t, "proxy.env", string(file.Masked), "HTTPS_PROXY=http://ann:********@proxy.example.com:3128\n", ",169.254.169.254,", ",.cluster.local,")
}

// cramped is OpenStack with 8 KiB less of user data.
type cramped struct{ openstack.Platform }

func (c cramped) UserDataLimit() int { return c.Platform.UserDataLimit() - 8<<10 }

func secretIn(t *testing.T, r *render.Result, text []byte) *corev1.Secret {
	t.Helper()
	secret := &corev1.Secret{}
	if err := yaml.Unmarshal(text, secret); err != nil {
		t.Fatal(err)
	}
	secret.Namespace = r.Cluster.Namespace
	return secret
}

func TestThePublishedOpenStackClassGetsItsCloudConfAndAWindowsPool(t *testing.T) {
	r := openStackWithWindows(t, secrets, registryAuth, pullCheck, published.Variable("cloudConfig", "{nodeFile: ControlPlane, blockStorage: {ignoreVolumeAZ: true}}"))
	wantIn(t, "the control plane's files", field(t, r.ControlPlane, "spec.kubeadmConfigSpec.files"), "/etc/kubernetes/cloud.conf", "registry.bundle")
	wantIn(t, "the Windows pool's commands", field(t, r.Pool(topology.MachineDeployment, "win").Bootstrap, "spec.template.spec.preKubeadmCommands"), "install.ps1")
	file, err := r.File(t.Context(), "cloud.conf", "")
	if err != nil {
		t.Fatal(err)
	}
	wantIn(t, "cloud.conf", string(file.Content), "keystone.example.com", "cloud-password", "ignore-volume-az")
	if masked := string(file.Masked); strings.Contains(masked, "cloud-password") || !strings.Contains(masked, "keystone.example.com") {
		t.Errorf("the masked file is:\n%s", masked)
	}
}

func TestThePublishedRKE2ClassGetsBothRegistriesLoginsAndTheIdentity(t *testing.T) {
	// The released class uses variables that it does not define, so Cluster API refuses it as it stands.
	repairs := []published.Edit{{Object: "Cluster", Path: "/spec/topology/variables"}}
	for _, name := range []string{"subscriptionID", "location", "resourceGroup", "azureClusterIdentityName", "vmSize"} {
		repairs = append(repairs, published.Edit{Object: "ClusterClass", Path: "/spec/variables/-",
			Value: "{name: " + name + ", required: false, schema: {openAPIV3Schema: {type: string, default: x}}}"})
	}
	for name, tc := range map[string]struct {
		class   published.Template
		repairs []published.Edit
	}{
		"the class that CAPZ tests":    {published.AzureRKE2Class, nil},
		"the class that CAPZ releases": {published.Template{Module: published.CAPZ, Path: "templates/cluster-template-clusterclass-rke2.yaml"}, repairs},
	} {
		t.Run(name, func(t *testing.T) {
			r := rendered(t, []byte(secrets), optedIn(t, tc.class, published.AzureRKE2Cluster, append(tc.repairs, registryAuth, acrPull)...))
			p := r.Pool(topology.MachineDeployment, "md-0")
			wantIn(t, "the workers' identities", field(t, p.Machine, "spec.template.spec.userAssignedIdentities"), identity)
			wantIn(t, "the workers' commands", field(t, p.Bootstrap, "spec.template.spec.preRKE2Commands"), "registry.bundle", "acr.bundle")
			wantIn(t, "the servers' commands", field(t, r.ControlPlane, "spec.preRKE2Commands"), "registry.bundle")

			file, err := r.File(t.Context(), "registries.yaml", "")
			if err != nil {
				t.Fatal(err)
			}
			got := map[string]string{}
			gjson.GetBytes(check[[]byte](t)(yaml.YAMLToJSON(file.Content)), "configs").ForEach(func(host, config gjson.Result) bool {
				got[host.Str] = config.Get("auth.username").Str + ":" + config.Get("auth.password").Str
				return true
			})
			if diff := cmp.Diff(map[string]string{"one.example.com": "a:first-password", "two.example.com:5000": "b:second-password"}, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

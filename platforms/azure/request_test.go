package azure_test

import (
	"fmt"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	identities = "/subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/Keys/providers/Microsoft.ManagedIdentity/userAssignedIdentities/"
	pullID     = identities + "Pull"
	otherID    = identities + "other"

	pull         = "{identityID: " + pullID + "}"
	acceptedPull = "{identityID: " + pullID + ", acceptNodeIdentityChange: true}"
)

// template is a kind with its group and version, and the template's spec as YAML.
type template struct{ apiVersion, kind, spec string }

func capz(kind, spec string) template {
	return template{"infrastructure.cluster.x-k8s.io/v1beta1", kind + "Template", spec}
}

func bootstrap(kind, version, spec string) template {
	return template{"bootstrap.cluster.x-k8s.io/" + version, kind + "Template", spec}
}

func kubeadm(spec string) template { return bootstrap("KubeadmConfig", "v1beta2", spec) }

// machine returns an AzureMachineTemplate that has an identity of its own.
func machine(osType string) template {
	return capz("AzureMachine", "{osDisk: {osType: "+osType+"}, identity: UserAssigned, userAssignedIdentities: [{providerID: "+otherID+"}]}")
}

type pool struct {
	name               string
	machine, bootstrap template
	overrides          map[string]string
}

// cluster describes a request. Variables are YAML.
type cluster struct {
	infrastructure, controlPlane template
	variables                    map[string]string
	controlPlaneOverrides        map[string]string
	pools                        []pool
}

func vmCluster(acrPull string, pools ...pool) cluster {
	return cluster{
		infrastructure: capz("AzureCluster", "{location: westeurope}"),
		controlPlane:   template{"controlplane.cluster.x-k8s.io/v1beta2", "KubeadmControlPlaneTemplate", "{kubeadmConfigSpec: {}}"},
		variables:      map[string]string{"acrPull": acrPull},
		pools:          pools,
	}
}

func worker(machine, bootstrap template) pool {
	return pool{name: "a", machine: machine, bootstrap: bootstrap}
}

func toJSON(t *testing.T, text string) []byte {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return raw
}

func (tpl template) json(t *testing.T) []byte {
	t.Helper()
	return toJSON(t, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: tpl}, spec: {template: {spec: %s}}}", tpl.apiVersion, tpl.kind, tpl.spec))
}

func variables(t *testing.T, builtin string, values map[string]string) []runtimehooksv1.Variable {
	t.Helper()
	list := []runtimehooksv1.Variable{{Name: "builtin", Value: apiextensionsv1.JSON{Raw: toJSON(t, builtin)}}}
	for name, value := range values {
		list = append(list, runtimehooksv1.Variable{Name: name, Value: apiextensionsv1.JSON{Raw: toJSON(t, value)}})
	}
	return list
}

// request gives each item a readable UID, such as "a/machine".
func (c cluster) request(t *testing.T) *runtimehooksv1.GeneratePatchesRequest {
	t.Helper()
	req := &runtimehooksv1.GeneratePatchesRequest{Variables: variables(t, "{cluster: {namespace: ns, name: demo}}", c.variables)}
	add := func(uid string, tpl template, kind, name, field string, values []runtimehooksv1.Variable) {
		req.Items = append(req.Items, runtimehooksv1.GeneratePatchesRequestItem{
			UID:             types.UID(uid),
			HolderReference: runtimehooksv1.HolderReference{Kind: kind, Name: name, FieldPath: field},
			Object:          runtime.RawExtension{Raw: tpl.json(t)},
			Variables:       values,
		})
	}
	add("infrastructure", c.infrastructure, "Cluster", "demo", "spec.infrastructureRef", nil)
	add("control-plane", c.controlPlane, "Cluster", "demo", "spec.controlPlaneRef", variables(t, "{}", c.controlPlaneOverrides))
	if !strings.Contains(c.controlPlane.kind, "Managed") {
		add("control-plane/machine", capz("AzureMachine", "{}"), "KubeadmControlPlane", "demo", "spec.machineTemplate.spec.infrastructureRef", nil)
	}
	for _, p := range c.pools {
		kind, field := "MachineDeployment", "machineDeployment"
		if strings.Contains(p.machine.kind, "Pool") {
			kind, field = "MachinePool", "machinePool"
		}
		values := variables(t, fmt.Sprintf("{%s: {topologyName: %s}}", field, p.name), p.overrides)
		add(p.name+"/machine", p.machine, kind, p.name, "spec.template.spec.infrastructureRef", values)
		add(p.name+"/bootstrap", p.bootstrap, kind, p.name, "spec.template.spec.bootstrap.configRef", values)
	}
	return req
}

func (c cluster) read(t *testing.T) *topology.Request {
	t.Helper()
	r, err := topology.ReadRequest(c.request(t), azure.Platform{}.Inspect)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// patched returns the templates that Patch changed, by UID.
func (c cluster) patched(t *testing.T) map[string]*topology.Object {
	t.Helper()
	r := c.read(t)
	if err := (azure.Platform{}).Patch(r.Cluster); err != nil {
		t.Fatal(err)
	}
	patches, err := r.Patches()
	if err != nil {
		t.Fatal(err)
	}
	originals := map[types.UID][]byte{}
	for _, item := range c.request(t).Items {
		originals[item.UID] = item.Object.Raw
	}
	changed := map[string]*topology.Object{}
	for _, item := range patches {
		patch, err := jsonpatch.DecodePatch(item.Patch)
		if err != nil {
			t.Fatal(err)
		}
		raw, err := patch.Apply(originals[item.UID])
		if err != nil {
			t.Fatalf("applying %s: %v", item.Patch, err)
		}
		o := topology.NewObject(raw)
		if err := o.CheckStamp(); err != nil {
			t.Errorf("ValidateTopology would refuse the patch's own result: %v", err)
		}
		changed[string(item.UID)] = o
	}
	return changed
}

func (c cluster) wantRefusal(t *testing.T, words ...string) {
	t.Helper()
	err := azure.Platform{}.Patch(c.read(t).Cluster)
	if err == nil {
		t.Fatal("the templates were accepted")
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q is missing from: %v", word, err)
		}
	}
}

// wantSpec takes "" to mean that the template must have no patch.
func wantSpec(t *testing.T, o *topology.Object, spec string) {
	t.Helper()
	var got, want any
	if o != nil {
		if err := o.Spec().Decode(&got); err != nil {
			t.Fatal(err)
		}
	}
	if err := yaml.Unmarshal([]byte(spec), &want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the patched spec (-want +got):\n%s", diff)
	}
}

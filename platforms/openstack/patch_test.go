package openstack

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	gocmp "github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"

	"github.com/capi-latchkey/latchkey/topology"
)

// class describes the templates of a request. It has the pools "linux" and "windows".
type class struct {
	// provider is Kubeadm unless set, and version, that of the bootstrap provider and of CAPO, v1beta1.
	provider, version string
	// cluster and bootstrap are the specs of the OpenStackClusterTemplate and of the workers' bootstrap templates.
	cluster, bootstrap string
	hosted             bool
}

func (c class) request(t *testing.T, variableName, value string) *runtimehooksv1.GeneratePatchesRequest {
	t.Helper()
	variable := func(name, value string) runtimehooksv1.Variable {
		return runtimehooksv1.Variable{Name: name, Value: apiextensionsv1.JSON{Raw: toJSON(t, value)}}
	}
	req := &runtimehooksv1.GeneratePatchesRequest{Variables: []runtimehooksv1.Variable{
		variable("builtin", "cluster: {namespace: team, name: demo}"), variable(variableName, value),
	}}
	add := func(uid, holder, field, group, kind, spec string) {
		pool, _, _ := strings.Cut(uid, "/")
		annotations := "{}"
		if pool == "windows" {
			annotations = "{latchkey.cluster.x-k8s.io/os: windows}"
		}
		req.Items = append(req.Items, runtimehooksv1.GeneratePatchesRequestItem{
			UID:             types.UID(uid),
			HolderReference: runtimehooksv1.HolderReference{Kind: holder, Name: pool, FieldPath: field},
			Variables:       []runtimehooksv1.Variable{variable("builtin", "machineDeployment: {topologyName: "+pool+"}")},
			Object: runtime.RawExtension{Raw: toJSON(t, fmt.Sprintf(
				"{apiVersion: %s.cluster.x-k8s.io/%s, kind: %sTemplate, metadata: {name: %s, annotations: %s}, spec: {template: {spec: %s}}}",
				group, cmp.Or(c.version, "v1beta1"), kind, pool, annotations, cmp.Or(spec, "{}")))},
		})
	}
	provider := cmp.Or(c.provider, "Kubeadm")
	add("cluster", "Cluster", "spec.infrastructureRef", "infrastructure", "OpenStackCluster", c.cluster)
	add("control-plane", "Cluster", "spec.controlPlaneRef", "controlplane", provider+"ControlPlane", "")
	if !c.hosted {
		add("control-plane/machine", provider+"ControlPlane", "spec.machineTemplate.infrastructureRef", "infrastructure", "OpenStackMachine", "")
	}
	for _, pool := range []string{"linux", "windows"} {
		add(pool, "MachineDeployment", "spec.template.spec.bootstrap.configRef", "bootstrap", provider+"Config", c.bootstrap)
		add(pool+"/machine", "MachineDeployment", "spec.template.spec.infrastructureRef", "infrastructure", "OpenStackMachine", "")
	}
	return req
}

// patch returns the specs of the templates that were changed, by UID.
func (c class) patch(t *testing.T, variableName, value string) (map[string]gjson.Result, error) {
	t.Helper()
	req := c.request(t, variableName, value)
	r, err := topology.ReadRequest(req, Platform{}.Inspect)
	must(t, err)
	if err := (Platform{}).Patch(r.Cluster); err != nil {
		return nil, err
	}
	patches, err := r.Patches()
	must(t, err)
	specs := map[string]gjson.Result{}
	for _, p := range patches {
		operations, err := jsonpatch.DecodePatch(p.Patch)
		must(t, err)
		item := req.Items[slices.IndexFunc(req.Items, func(item runtimehooksv1.GeneratePatchesRequestItem) bool { return item.UID == p.UID })]
		patched, err := operations.Apply(item.Object.Raw)
		must(t, err)
		specs[string(p.UID)] = gjson.GetBytes(patched, "spec.template.spec")
	}
	return specs, nil
}

func TestNodeFileAddsReferencesToKeysThatAlwaysExist(t *testing.T) {
	files := func(root, os string) string {
		return fmt.Sprintf(`files: [
  {path: "%[1]s/etc/kubernetes/cloud.conf", owner: "root:root", permissions: "0600", encoding: base64, contentFrom: {secret: {name: demo-latchkey-cloud, key: cloud.conf.%[2]s.b64}}},
  {path: "%[1]s/etc/kubernetes/cloud-ca.crt", owner: "root:root", permissions: "0644", encoding: base64, contentFrom: {secret: {name: demo-latchkey-cloud, key: ca.crt.b64}}}]`, root, os)
	}
	const icacls = `['icacls C:\etc\kubernetes\cloud.conf /inheritance:r /grant:r *S-1-5-18:F *S-1-5-32-544:F || exit /b 1']`
	linux, windows := "{"+files("", "linux")+"}", files("C:", "windows")
	kubeadm := map[string]string{"control-plane": "kubeadmConfigSpec: " + linux, "linux": linux, "windows": "{" + windows + ", preKubeadmCommands: " + icacls + "}"}
	rke2 := map[string]string{"control-plane": linux, "linux": linux, "windows": "{" + windows + ", preRKE2Commands: " + icacls + "}"}
	tests := []struct {
		name, variable string
		class          class
		want           map[string]string
	}{
		{"without nodeFile nothing is patched, whatever the provider", "{loadBalancer: {provider: ovn}}", class{provider: "Talos"}, nil},
		{"None patches nothing", "nodeFile: None", class{}, nil},
		{"ControlPlane leaves the workers alone", "nodeFile: ControlPlane", class{}, map[string]string{"control-plane": kubeadm["control-plane"]}},
		{"kubeadm v1beta1", "nodeFile: All", class{}, kubeadm},
		{"kubeadm v1beta2", "nodeFile: All", class{version: "v1beta2"}, kubeadm},
		{"other settings make no difference", "{nodeFile: All, source: {name: weak}, secrets: [{name: other}], route: {}}", class{}, kubeadm},
		{"RKE2 v1beta1", "nodeFile: All", class{provider: "RKE2"}, rke2},
		{"RKE2 v1beta2", "nodeFile: All", class{provider: "RKE2", version: "v1beta2"}, rke2},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			specs, err := test.class.patch(t, "cloudConfig", test.variable)
			must(t, err)
			got, want := map[string]any{}, map[string]any{}
			for uid, spec := range specs {
				got[uid] = spec.Value()
			}
			for uid, spec := range test.want {
				want[uid] = gjson.ParseBytes(toJSON(t, spec)).Value()
			}
			if diff := gocmp.Diff(want, got); diff != "" {
				t.Error(diff)
			}
		})
	}

	withoutCA, err := deriveFrom(t, "{}", cloudsWith(credential), "")
	must(t, err)
	for _, key := range []string{"cloud.conf.linux.b64", "cloud.conf.windows.b64", "ca.crt.b64"} {
		if len(withoutCA.NodeFiles[key]) == 0 {
			t.Errorf("the key %s is not derived", key)
		}
	}
}

func TestWhatCannotWorkIsRefusedByName(t *testing.T) {
	for _, test := range []struct {
		name, variable string
		class          class
		want           string
	}{
		{"a class that writes the file itself", "nodeFile: All", class{bootstrap: "{files: [{path: /etc/kubernetes/cloud.conf}]}"}, "KubeadmConfigTemplate linux already writes"},
		{"an unknown bootstrap provider", "nodeFile: All", class{provider: "Talos"}, "TalosControlPlaneTemplate"},
		{"a control plane with no machines", "nodeFile: ControlPlane", class{hosted: true}, "has no machines"},
		{"two contents for one key", "secrets: [{}, {mountPath: /other}]", class{}, "secrets[1] gives the key cloud.conf"},
		{"the config under the CA's key", "secrets: [{key: ca.crt}]", class{}, "secrets[0] gives the key ca.crt"},
		{"a broken regular expression", `loadBalancerClasses: [{name: a, floatingSubnet: "!~("}]`, class{}, "loadBalancerClasses[0].floatingSubnet"},
	} {
		t.Run(test.name, func(t *testing.T) {
			if _, err := test.class.patch(t, "cloudConfig", test.variable); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}

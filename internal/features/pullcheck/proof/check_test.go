package proof

import (
	"bytes"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/tidwall/gjson"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/topology"
)

func toJSON(t *testing.T, text string) []byte {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func bootstrapTemplate(t *testing.T, kind, spec string) []byte {
	t.Helper()
	return toJSON(t, `{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: `+kind+`, metadata: {name: w}, spec: {template: {spec: `+spec+`}}}`)
}

// azureRequest has a control plane, and a Windows pool with that bootstrap template.
func azureRequest(t *testing.T, variables map[string]string, bootstrap []byte) *topology.Request {
	t.Helper()
	variable := func(name, value string) runtimehooksv1.Variable {
		return runtimehooksv1.Variable{Name: name, Value: apiextensionsv1.JSON{Raw: toJSON(t, value)}}
	}
	req := &runtimehooksv1.GeneratePatchesRequest{Variables: []runtimehooksv1.Variable{variable("builtin", "cluster: {name: prod, namespace: team}")}}
	for name, value := range variables {
		req.Variables = append(req.Variables, variable(name, value))
	}
	add := func(holder, field string, object []byte) {
		req.Items = append(req.Items, runtimehooksv1.GeneratePatchesRequestItem{
			UID: types.UID(holder + field), Object: runtime.RawExtension{Raw: object},
			HolderReference: runtimehooksv1.HolderReference{Kind: holder, FieldPath: field},
			Variables:       []runtimehooksv1.Variable{variable("builtin", "machineDeployment: {topologyName: win}")},
		})
	}
	const infrastructure = "apiVersion: infrastructure.cluster.x-k8s.io/v1beta1\n"
	add("Cluster", "spec.infrastructureRef", toJSON(t, infrastructure+"kind: AzureClusterTemplate"))
	add("Cluster", "spec.controlPlaneRef", toJSON(t, "{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate}"))
	add("KubeadmControlPlane", "spec.machineTemplate.spec.infrastructureRef", toJSON(t, infrastructure+"kind: AzureMachineTemplate"))
	add("MachineDeployment", "spec.template.spec.infrastructureRef",
		toJSON(t, infrastructure+"kind: AzureMachineTemplate\nspec: {template: {spec: {osDisk: {osType: Windows}}}}"))
	add("MachineDeployment", "spec.template.spec.bootstrap.configRef", bootstrap)
	r, err := topology.ReadRequest(req, azure.Platform{}.Inspect)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestACheckThatCanNeverPassIsRefused(t *testing.T) {
	const (
		everywhere = "images: [{image: contoso.azurecr.io/pause, nodes: All}]"
		identity   = "identityID: /subscriptions/1/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/i"
	)
	for name, tc := range map[string]struct {
		variables map[string]string
		want      string
	}{
		"for an ACR image on the control plane": {map[string]string{"pullCheck": everywhere, "acrPull": identity}, "can never pass on the control plane"},
		"if only the workers have a login": {
			map[string]string{"pullCheck": everywhere, "registryAuth": "pullSecrets: [{name: s, nodes: Workers}]"}, "can never pass on the control plane",
		},
		"for a registry that the identity is not for": {
			map[string]string{"pullCheck": "images: [{image: other.azurecr.io/pause}]", "acrPull": identity + "\nregistries: [contoso.azurecr.io]"},
			`can never pass on MachineDeployment "win"`,
		},
		"for a name with a login, which is not repeated": {map[string]string{"pullCheck": "images: [{image: 'https://me:s3cret@example.com/x'}]"}, "images[0].image is not an image name"},
		"with no images":                               {map[string]string{"pullCheck": "{}"}, "lists no images"},
		"not with a login for every node":              {map[string]string{"pullCheck": everywhere, "registryAuth": "pullSecrets: [{name: s}]"}, ""},
		"not for workers that have the identity":       {map[string]string{"pullCheck": "images: [{image: contoso.azurecr.io/pause, nodes: Workers}]", "acrPull": identity}, ""},
		"not for workers whose image may have a login": {map[string]string{"pullCheck": "images: [{image: contoso.azurecr.io/pause}]"}, ""},
		"not if it only warns":                         {map[string]string{"pullCheck": everywhere + "\nmode: Warn"}, ""},
		"not for stray spaces":                         {map[string]string{"pullCheck": "images: [{image: ' example.com/x:1 ', nodes: All}]"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			err := Check(azureRequest(t, tc.variables, bootstrapTemplate(t, "KubeadmConfigTemplate", "{}")).Cluster, azure.Platform{})
			if (err == nil) != (tc.want == "") || err != nil && (!strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "s3cret")) {
				t.Errorf("got %v, want %q", err, tc.want)
			}
		})
	}
}

func TestTheStartupTaint(t *testing.T) {
	const (
		on, kubeadm = "images: [{image: example.com/x, nodes: All}]\nstartupTaint: true", "KubeadmConfigTemplate"
		ours        = `{"key":"latchkey.cluster.x-k8s.io/unverified","effect":"NoSchedule"}`
		word        = "latchkey.cluster.x-k8s.io/unverified:NoSchedule"
	)
	flags := func(args string) string {
		return `{"joinConfiguration":{"nodeRegistration":{"kubeletExtraArgs":` + args + `}}}`
	}
	for name, tc := range map[string]struct {
		check, kind, spec, want, refusal string
		v1beta1                          bool
	}{
		"is left out unless it is asked for": {check: "images: [{image: example.com/x}]", kind: kubeadm, spec: "{}"},
		"joins kubeadm's other taints": {
			check: on, kind: kubeadm, spec: "{joinConfiguration: {nodeRegistration: {taints: [{key: a}]}}}",
			want: `{"joinConfiguration":{"nodeRegistration":{"taints":[{"key":"a"},` + ours + `]}}}`,
		},
		"stays in the mode Warn": {check: on + "\nmode: Warn", kind: kubeadm, spec: "{}", want: `{"joinConfiguration":{"nodeRegistration":{"taints":[` + ours + `]}}}`},
		"is not added twice":     {check: on, kind: kubeadm, spec: "{joinConfiguration: {nodeRegistration: {taints: [" + ours + "]}}}"},
		"is spelled as RKE2 does": {
			check: on, kind: "RKE2ConfigTemplate", spec: "{}", want: `{"agentConfig":{"nodeTaints":["latchkey.cluster.x-k8s.io/unverified:NoSchedule"]}}`,
		},
		"joins a flag that would override the list": {
			check: on, kind: kubeadm, spec: flags(`[{"name":"v","value":"2"},{"name":"register-with-taints","value":"os=windows:NoSchedule"},{"name":"register-with-taints","value":""}]`),
			want: flags(`[{"name":"v","value":"2"},{"name":"register-with-taints","value":"os=windows:NoSchedule,` + word + `"},{"name":"register-with-taints","value":"` + word + `"}]`),
		},
		"joins that flag in v1beta1": {
			check: on, kind: kubeadm, v1beta1: true, spec: flags(`{"register-with-taints":"a:NoExecute"}`), want: flags(`{"register-with-taints":"a:NoExecute,` + word + `"}`),
		},
		"is not added to that flag twice":              {check: on, kind: kubeadm, spec: flags(`[{"name":"register-with-taints","value":"` + word + `,a:NoExecute"}]`)},
		"is refused for an unknown bootstrap provider": {check: on, kind: "TalosConfigTemplate", spec: "{}", refusal: "TalosConfigTemplate"},
	} {
		t.Run(name, func(t *testing.T) {
			template := bootstrapTemplate(t, tc.kind, tc.spec)
			if tc.v1beta1 {
				template = bytes.Replace(template, []byte("/v1beta2"), []byte("/v1beta1"), 1)
			}
			r := azureRequest(t, map[string]string{"pullCheck": tc.check}, template)
			if err := Patch(r.Cluster); (err == nil) != (tc.refusal == "") || err != nil && !strings.Contains(err.Error(), tc.refusal) {
				t.Fatalf("got %v, want %q", err, tc.refusal)
			}
			patches, err := r.Patches()
			if err != nil || len(patches) != min(len(tc.want), 1) {
				t.Fatalf("got %d patches, %v", len(patches), err)
			}
			for _, item := range patches {
				patch, err := jsonpatch.DecodePatch(item.Patch)
				if err != nil {
					t.Fatal(err)
				}
				patched, err := patch.Apply(template)
				if got := gjson.GetBytes(patched, "spec.template.spec").Raw; err != nil || !jsonpatch.Equal([]byte(got), []byte(tc.want)) {
					t.Errorf("got %s, %v", got, err)
				}
			}
		})
	}
}

package wish

import (
	"cmp"
	"fmt"
	"testing"

	kubeletv1 "k8s.io/kubelet/config/v1"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/topology"
)

// Identity is the ARM ID of a made-up identity.
const Identity = "/subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/pull"

// ACRMirror sends a registry's pulls to contoso.azurecr.io, in the way that an identity can serve.
func ACRMirror(registry string) v1alpha1.Mirror {
	return v1alpha1.Mirror{Registry: registry, Fallback: new(false), Endpoints: []v1alpha1.MirrorEndpoint{{URL: "https://contoso.azurecr.io/v2/hub", OverridePath: true}}}
}

// Pool returns the pool that has the wish, in its Cluster on Azure.
func (w Wish) Pool() (*topology.Cluster, *topology.Pool) {
	p := &topology.Pool{Kind: topology.MachineDeployment, Name: "a"}
	p.Variables.RegistryAuth, p.Variables.ACRPull = &w.RegistryAuth, w.ACRPull
	c := &topology.Cluster{Infrastructure: &topology.Object{Kind: "AzureCluster"}, ControlPlane: &topology.Object{}}
	c.AddPool(p)
	if w.ClassProviders != "" {
		// A template that is valid JSON and has no annotation cannot be refused.
		_ = p.SetTemplates(&topology.Object{}, topology.NewObject(fmt.Appendf(nil, `{"apiVersion": "bootstrap.cluster.x-k8s.io/v1beta2", "kind": "KubeadmConfig", "spec": {"preKubeadmCommands": [%q]}}`,
			"--image-credential-provider-bin-dir=/class/bin --image-credential-provider-config="+w.ClassProviders)), azure.Platform{}.Inspect)
	}
	p.OS, p.Provider = cmp.Or(w.OS, topology.Linux), cmp.Or(w.Provider, topology.Kubeadm)
	p.Identity = azure.Platform{}.Identity(c, p)
	return c, p
}

// ProviderBundle returns the bundle of acrPull, for a new machine or for a running node.
func (w Wish) ProviderBundle(t testing.TB, running bool) *node.Bundle {
	t.Helper()
	part := azure.Platform{}.Parts(w.Pool())[0]
	b, err := part.Build(t.Context(), nil)
	if running {
		b, err = part.ForRunningNodes()
	}
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// ProviderConfigs are the ways in which a class may write a config whose one provider is named "own".
var ProviderConfigs = map[string]string{
	"kubectl's style":   "apiVersion: kubelet.config.k8s.io/v1\nkind: CredentialProviderConfig\nproviders:\n- name: own\n  matchImages: [own.example.com]\n",
	"indented, and odd": "\ufeffproviders: # ours\r\n\r\n  # providers: [a]\r\n    - name: own\r\n      args:\r\n      - a\r\nkind: CredentialProviderConfig",
	"a list in a line":  "kind: CredentialProviderConfig\nproviders: [{name: own}]\n",
	"JSON in one line":  `{"kind":"CredentialProviderConfig","providers":[{"name":"own"}]}`,
	"JSON":              "{\n  \"providers\":\n  [\n    {\"name\": \"own\"}\n  ]\n}\n",
}

// Providers reads a provider config as strictly as the kubelet does, and returns the names in it.
func Providers(t testing.TB, content string) (providers []string) {
	t.Helper()
	var config kubeletv1.CredentialProviderConfig
	if err := yaml.UnmarshalStrict([]byte(content), &config); err != nil {
		t.Fatalf("%v in:\n%s", err, content)
	}
	for _, p := range config.Providers {
		providers = append(providers, p.Name)
	}
	return providers
}

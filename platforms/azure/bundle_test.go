package azure_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	kubeletv1 "k8s.io/kubelet/config/v1"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/topology"
)

func pullWith(fields string) string { return "{identityID: " + pullID + ", " + fields + "}" }

func oneWorker(variable, osType string) cluster {
	return vmCluster(variable, worker(machine(osType), kubeadm("{}")))
}

func build(t *testing.T, c *topology.Cluster) (key string, b *node.Bundle) {
	t.Helper()
	p := c.Pool(topology.MachineDeployment, "a")
	parts := azure.Platform{}.Parts(c, p)
	if len(parts) != 1 {
		t.Fatalf("got %d parts", len(parts))
	}
	b, err := parts[0].Build(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return parts[0].Key(p), b
}

func providerOf(t *testing.T, content []byte) kubeletv1.CredentialProvider {
	t.Helper()
	var config kubeletv1.CredentialProviderConfig
	if err := yaml.UnmarshalStrict(content, &config); err != nil || len(config.Providers) != 1 {
		t.Fatalf("%v in:\n%s", err, content)
	}
	return config.Providers[0]
}

func TestTheFlagsLeadToTheBundlesFilesAndProgram(t *testing.T) {
	sum := strings.Repeat("AB", 32)
	variable := pullWith("credentialProvider: {windows: {url: 'https://example.com/w', sha256: " + sum + "}}")
	for osType, download := range map[string][]string{"Linux": {"", ""}, "Windows": {"https://example.com/w", strings.ToLower(sum)}} {
		t.Run(osType, func(t *testing.T) {
			c := oneWorker(variable, osType)
			flags := c.patched(t)["a/bootstrap"].Get("joinConfiguration", "nodeRegistration", "kubeletExtraArgs")
			binDir, config := flags.Get("0", "value").String(), flags.Get("1", "value").String()

			_, b := build(t, c.read(t).Cluster)
			provider := providerOf(t, b.Previews["credential-provider.yaml"].Content)
			advice := "Use a node image that has it, or set url and sha256 in acrPull.credentialProvider." + strings.ToLower(osType) + "."
			want := []node.Record{
				{Kind: node.ProgramRecord, Fields: []string{binDir + "/" + provider.Name, download[0], download[1], advice}},
				{Kind: node.FileRecord, Fields: []string{provider.Args[0], string(b.Previews["acr.json"].Content)}},
				{Kind: node.FileRecord, Fields: []string{config, string(b.Previews["credential-provider.yaml"].Content)}},
			}
			if diff := cmp.Diff(want, b.Records); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if strings.HasSuffix(provider.Name, ".exe") != (osType == "Windows") {
				t.Errorf("the program is %s", provider.Name)
			}
		})
	}
}

func TestTheCloudConfigNamesTheClustersCloudAndTheBareID(t *testing.T) {
	const tenant = "22222222-2222-2222-2222-222222222222"
	for environment, cloud := range map[string]string{
		"": "AzurePublicCloud", "AzureChinaCloud": "AzureChinaCloud", "azureusgovernmentcloud": "AzureUSGovernmentCloud",
	} {
		c := oneWorker("{identityID: 'azure://"+pullID+"', tenantID: "+tenant+"}", "Linux")
		c.infrastructure.spec = "{azureEnvironment: '" + environment + "'}"
		_, b := build(t, c.read(t).Cluster)
		var got map[string]any
		if err := json.Unmarshal(b.Previews["acr.json"].Content, &got); err != nil {
			t.Fatal(err)
		}
		want := map[string]any{"cloud": cloud, "tenantId": tenant, "useManagedIdentityExtension": true, "userAssignedIdentityID": pullID}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%q (-want +got):\n%s", environment, diff)
		}
	}
}

func TestTheProviderServesTheListedHostsOrEveryACRHost(t *testing.T) {
	for _, tc := range []struct {
		registries string
		want       []string
		notes      int
	}{
		{"[]", []string{"*.*.geo.azurecr.cn", "*.*.geo.azurecr.io", "*.*.geo.azurecr.us", "*.azurecr.cn", "*.azurecr.io", "*.azurecr.us"}, 0},
		{"[b.azurecr.io, ' A.AzureCR.io ', a.azurecr.io]", []string{"a.azurecr.io", "b.azurecr.io"}, 0},
		{"[a.azurecr.cn]", []string{"a.azurecr.cn"}, 1},
	} {
		_, b := build(t, oneWorker(pullWith("registries: "+tc.registries), "Linux").read(t).Cluster)
		if got := providerOf(t, b.Previews["credential-provider.yaml"].Content).MatchImages; !slices.Equal(got, tc.want) || len(b.Notes) != tc.notes {
			t.Errorf("%s: got %v with the notes %q", tc.registries, got, b.Notes)
		}
	}
}

func TestOnlyANewIdentityReplacesMachines(t *testing.T) {
	output := func(variable string) string {
		c := oneWorker(variable, "Windows")
		key, _ := build(t, c.read(t).Cluster)
		patched := c.patched(t)
		return key + patched["a/machine"].Spec().String() + patched["a/bootstrap"].Spec().String()
	}
	for _, variable := range []string{
		pullWith("registries: [contoso.azurecr.io]"),
		pullWith("credentialProvider: {windows: {url: 'https://example.com/w', sha256: ab}}"),
		pullWith("tenantID: 22222222-2222-2222-2222-222222222222"),
		acceptedPull,
		"{identityID: 'azure://" + pullID + "'}",
	} {
		if output(variable) != output(pull) {
			t.Errorf("%s would replace machines", variable)
		}
	}

	// The template has this identity already, so only the key can tell new machines from old ones.
	before, _ := build(t, oneWorker(pull, "Linux").read(t).Cluster)
	after, _ := build(t, oneWorker("{identityID: "+otherID+"}", "Linux").read(t).Cluster)
	if before == after {
		t.Errorf("two identities share the key %s", before)
	}
}

func TestLiveObjectsGiveTheKeyThatTheRequestGave(t *testing.T) {
	c := oneWorker(pull, "Windows")
	c.infrastructure.spec = "{azureEnvironment: AzureChinaCloud}"
	want, _ := build(t, c.read(t).Cluster)

	live, patched := c.read(t).Cluster, c.patched(t)
	live.Infrastructure = &topology.Object{Kind: "AzureCluster"}
	if err := live.Pool(topology.MachineDeployment, "a").SetTemplates(patched["a/machine"], patched["a/bootstrap"], azure.Platform{}.Inspect); err != nil {
		t.Fatal(err)
	}
	if got, _ := build(t, live); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNodesThatGetNoIdentityGetNoBundle(t *testing.T) {
	c := vmCluster(pull, pool{"a", machine("Linux"), kubeadm("{}"), acrPull("{enabled: false}")}).read(t).Cluster
	for _, p := range append(c.Pools, c.ExternalWindows()) {
		if len(azure.Platform{}.Parts(c, p)) > 0 {
			t.Errorf("%s has a bundle", p)
		}
	}
}

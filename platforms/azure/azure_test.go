package azure_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/topology"
)

var (
	_ platform.Platform    = azure.Platform{}
	_ platform.PullAdvisor = azure.Platform{}
)

func TestTheIdentityIsAppendedOnceInTheUsersSpelling(t *testing.T) {
	with := func(ids ...string) string {
		return "{identity: UserAssigned, userAssignedIdentities: [{providerID: '" + strings.Join(ids, "'}, {providerID: '") + "'}]}"
	}
	for _, tc := range []struct{ name, variable, before, after string }{
		{"the first identity stays first", pull, with("azure://" + otherID), with("azure://"+otherID, pullID)},
		{"the prefix and stray spaces go", "{identityID: ' Azure://" + pullID + " '}", with(otherID), with(otherID, pullID)},
		{"a template with no identity gets one when that is accepted", acceptedPull, "{}", with(pullID)},
		{"None is no identity", acceptedPull, "{identity: None}", with(pullID)},
		{"an empty list is no identity", acceptedPull, "{identity: UserAssigned, userAssignedIdentities: []}", with(pullID)},
		{"one that is there stays as it is", pull, with(otherID, pullID), ""},
		{"so does one in another spelling", pull, with("azure://" + strings.ToLower(pullID)), ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := vmCluster(tc.variable, worker(capz("AzureMachine", tc.before), kubeadm("{}"))).patched(t)
			wantSpec(t, got["a/machine"], tc.after)
		})
	}
}

func TestTheKubeletGetsBothFlagsInEachDialect(t *testing.T) {
	const (
		binDir  = "/var/lib/kubelet/credential-provider"
		config  = "/etc/latchkey/credential-provider.yaml"
		linux   = "{name: image-credential-provider-bin-dir, value: " + binDir + "}, {name: image-credential-provider-config, value: " + config + "}"
		windows = "{name: image-credential-provider-bin-dir, value: 'C:" + binDir + "'}, " +
			"{name: image-credential-provider-config, value: 'C:/ProgramData/latchkey/credential-provider.yaml'}"
		restart = `'if exist C:\k\RestartKubelet.ps1 powershell.exe -NoProfile -NonInteractive -ExecutionPolicy Bypass -File C:\k\RestartKubelet.ps1 || exit /b 1'`
	)
	join := func(args string) string {
		return "joinConfiguration: {nodeRegistration: {kubeletExtraArgs: " + args + "}}"
	}
	for _, tc := range []struct {
		name, os  string
		bootstrap template
		want      string
	}{
		{"kubeadm v1beta2", "Linux", kubeadm("{" + join("[{name: v, value: '2'}]") + "}"), "{" + join("[{name: v, value: '2'}, "+linux+"]") + "}"},
		{
			"kubeadm v1beta1", "Linux", bootstrap("KubeadmConfig", "v1beta1", "{}"),
			"{" + join("{image-credential-provider-bin-dir: "+binDir+", image-credential-provider-config: "+config+"}") + "}",
		},
		{
			"RKE2", "Linux", bootstrap("RKE2Config", "v1beta2", "{agentConfig: {kubelet: {extraArgs: [v=2]}}}"),
			"{agentConfig: {kubelet: {extraArgs: [v=2, image-credential-provider-bin-dir=" + binDir + ", image-credential-provider-config=" + config + "]}}}",
		},
		{
			"a flag that is right already is not repeated", "Linux",
			kubeadm("{" + join("[{name: image-credential-provider-bin-dir, value: "+binDir+"}]") + "}"), "{" + join("["+linux+"]") + "}",
		},
		{
			"Windows also rebuilds a native kubelet service after the join", "Windows", kubeadm("{postKubeadmCommands: [own]}"),
			"{" + join("["+windows+"]") + ", postKubeadmCommands: [own, " + restart + "]}",
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			wantSpec(t, vmCluster(pull, worker(machine(tc.os), tc.bootstrap)).patched(t)["a/bootstrap"], tc.want)
		})
	}
}

func TestOnlyWorkersThatAskArePatchedEachWithItsOwnIdentity(t *testing.T) {
	bare := capz("AzureMachine", "{}")
	got := vmCluster(acceptedPull,
		pool{"a", bare, kubeadm("{}"), nil},
		pool{"b", bare, kubeadm("{}"), map[string]string{"acrPull": "{identityID: " + otherID + ", acceptNodeIdentityChange: true}"}},
		pool{"c", capz("AzureMachine", "{identity: SystemAssigned}"), kubeadm("{}"), map[string]string{"acrPull": "{enabled: false}"}},
	).patched(t)

	if uids := slices.Sorted(maps.Keys(got)); !slices.Equal(uids, []string{"a/bootstrap", "a/machine", "b/bootstrap", "b/machine"}) {
		t.Errorf("patched %v", uids)
	}
	wantSpec(t, got["a/machine"], "{identity: UserAssigned, userAssignedIdentities: [{providerID: "+pullID+"}]}")
	wantSpec(t, got["b/machine"], "{identity: UserAssigned, userAssignedIdentities: [{providerID: "+otherID+"}]}")
}

func TestWorkersThatCannotTakeTheIdentityAreRefusedByName(t *testing.T) {
	flag := func(name, value string) template {
		return kubeadm("{joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: image-credential-provider-" + name + ", value: " + value + "}]}}}")
	}
	linux, plain := machine("Linux"), kubeadm("{}")
	for _, tc := range []struct {
		name, variable     string
		machine, bootstrap template
		want               string
	}{
		{"a system-assigned identity", acceptedPull, capz("AzureMachine", "{identity: SystemAssigned}"), plain, "AzureMachineTemplate tpl has a system-assigned identity"},
		{"no identity and no consent", pull, capz("AzureMachine", "{}"), plain, "Set acrPull.acceptNodeIdentityChange"},
		{"None and no consent", pull, capz("AzureMachine", "{identity: None}"), plain, "azure.json"},
		{"another kind of machine", pull, capz("DockerMachine", "{}"), plain, "DockerMachineTemplate tpl"},
		{"an unknown bootstrap provider", pull, linux, bootstrap("TalosConfig", "v1alpha3", "{}"), "TalosConfigTemplate tpl"},
		{"a flag with a variable", pull, linux, flag("config", "$HOME/own.yaml"), "image-credential-provider-config is not a plain, absolute path"},
		{
			"two values for a flag", pull, linux,
			kubeadm("{preKubeadmCommands: ['echo --image-credential-provider-config=/x', 'echo --image-credential-provider-config=/y']}"), "has several values",
		},
		{"a flag that comes too late", pull, linux, kubeadm("{postKubeadmCommands: ['echo --image-credential-provider-config=/x']}"), "an entry in postKubeadmCommands"},
		{
			"RKE2's own field for providers", pull, linux,
			bootstrap("RKE2Config", "v1beta1", "{agentConfig: {imageCredentialProviderConfigMap: {name: own}}}"), "agentConfig.imageCredentialProviderConfigMap",
		},
		{"no ID", "{}", linux, plain, "userAssignedIdentities/<name>"},
		{"a client ID", "{identityID: 33333333-3333-3333-3333-333333333333}", linux, plain, "userAssignedIdentities/<name>"},
		{"an ID with no name", "{identityID: " + identities + "}", linux, plain, "userAssignedIdentities/<name>"},
		{"an ID with more after the name", "{identityID: " + pullID + "/more}", linux, plain, "userAssignedIdentities/<name>"},
		{"another provider's ID", strings.Replace(pull, "ManagedIdentity", "Compute", 1), linux, plain, "userAssignedIdentities/<name>"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			vmCluster(tc.variable, worker(tc.machine, tc.bootstrap)).wantRefusal(t, `MachineDeployment "a"`, tc.want)
		})
	}
}

func TestAnOverrideOnTheControlPlaneIsRefused(t *testing.T) {
	c := vmCluster(pull)
	c.controlPlaneOverrides = map[string]string{"acrPull": pull}
	c.wantRefusal(t, "the control plane overrides acrPull")
}

func TestAnUnknownCloudIsRefused(t *testing.T) {
	c := vmCluster(pull, worker(machine("Linux"), kubeadm("{}")))
	c.infrastructure.spec = "{azureEnvironment: AzureGermanCloud}"
	c.wantRefusal(t, "AzureClusterTemplate tpl", `"AzureGermanCloud"`)
}

func TestACRPullIsRefusedOnAnotherPlatform(t *testing.T) {
	for kind, refused := range map[string]bool{
		"AzureCluster": false, "AzureManagedCluster": false, "AzureASOManagedCluster": false, "OpenStackCluster": true,
	} {
		c := vmCluster(pull)
		c.infrastructure = capz(kind, "{}")
		if err := (platform.List{azure.Platform{}}).Check(c.read(t).Cluster); (err != nil) != refused {
			t.Errorf("%s: got %v", kind, err)
		}
	}
}

func TestInspectReadsTemplatesAndLiveObjectsAlike(t *testing.T) {
	agentPool := func(spec string) string {
		return "{resources: [{kind: Other, spec: {osType: Other}}, {apiVersion: containerservice.azure.com/v1, kind: ManagedClustersAgentPool, spec: " + spec + "}]}"
	}
	for _, tc := range []struct {
		kind, spec string
		want       topology.Traits
	}{
		{"AzureMachine", "{osDisk: {osType: Windows}}", topology.Traits{OS: topology.Windows}},
		{"AzureMachine", "{osDisk: {osType: linux}}", topology.Traits{OS: topology.Linux}},
		{"AzureMachine", "{}", topology.Traits{}},
		{"AzureManagedMachinePool", "{osType: Windows}", topology.Traits{OS: topology.Windows, ManagedBy: "AKS"}},
		{"AzureManagedMachinePool", "{}", topology.Traits{OS: topology.Linux, ManagedBy: "AKS"}},
		{"AzureASOManagedMachinePool", agentPool("{osType: Windows}"), topology.Traits{OS: topology.Windows, ManagedBy: "AKS"}},
		{"AzureASOManagedMachinePool", agentPool("{}"), topology.Traits{OS: topology.Linux, ManagedBy: "AKS"}},
		{"AzureASOManagedMachinePool", "{}", topology.Traits{ManagedBy: "AKS"}},
		{"OpenStackMachine", "{osDisk: {osType: Windows}}", topology.Traits{}},
	} {
		for _, raw := range [][]byte{capz(tc.kind, tc.spec).json(t), toJSON(t, "{kind: "+tc.kind+", spec: "+tc.spec+"}")} {
			if got := (azure.Platform{}).Inspect(topology.NewObject(raw)); got != tc.want {
				t.Errorf("%s: got %+v, want %+v", raw, got, tc.want)
			}
		}
	}
}

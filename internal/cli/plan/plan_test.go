package plan_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
	"github.com/capi-latchkey/latchkey/internal/cli/plan"
	"github.com/capi-latchkey/latchkey/internal/cli/progress"
	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/test/published"
)

const identity = "/subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/ids/providers/Microsoft.ManagedIdentity/userAssignedIdentities/other"

type edits = []published.Edit

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func example(t *testing.T, name string, changes ...published.Edit) []byte {
	t.Helper()
	paths, err := filepath.Glob("../../../examples/" + name + "/*.yaml")
	must(t, err)
	var stream []byte
	for _, path := range paths {
		content, err := os.ReadFile(path)
		must(t, err)
		stream = slices.Concat(stream, []byte("\n---\n"), content)
	}
	if name == "azure" {
		// The cases replace the Cluster's variables, which an override would hide.
		changes = append(edits{topology("controlPlane/variables", "")}, changes...)
	}
	stream, err = published.Apply(stream, changes...)
	must(t, err)
	return stream
}

func compare(t *testing.T, before, after []byte) (*plan.Plan, error) {
	t.Helper()
	inputs := func(stream []byte) []render.Input {
		set, err := manifest.Parse(manifest.File{Name: "in.yaml", Data: stream})
		must(t, err)
		clusters, _, err := render.Clusters(set)
		must(t, err)
		return clusters
	}
	return plan.Compare(t.Context(), platform.List{azure.Platform{}}, inputs(before), inputs(after), &progress.Line{})
}

func topology(path, value string) published.Edit {
	return published.Edit{Object: "Cluster", Path: "/spec/topology/" + path, Value: value}
}

func template(object, path, value string) published.Edit {
	return published.Edit{Object: object, Path: "/spec/template/spec/" + path, Value: value}
}

func variables(value string) published.Edit { return topology("variables", value) }

func kubeadm(path, value string) published.Edit {
	return template("KubeadmControlPlaneTemplate", "kubeadmConfigSpec/"+path, value)
}

var (
	upgrade     = topology("version", "v1.35.0")
	login       = variables("[{name: registryAuth, value: {pullSecrets: [{name: a}]}}]")
	noVariables = variables("[]")
	deferLinux  = topology("workers/machineDeployments/0/metadata/annotations", `{topology.cluster.x-k8s.io/defer-upgrade: ""}`)
	machinePool = edits{
		noVariables,
		{Object: "ClusterClass", Path: "/spec/workers/machinePools/-", Value: `
class: set
bootstrap: {templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: azure-linux}}
infrastructure: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureMachineTemplate, name: azure-linux}}`},
		topology("workers", "{machinePools: [{name: set, class: set, replicas: 1}]}"),
	}
)

func TestEachPoolGetsItsVerdictAndTheFieldThatDecidesIt(t *testing.T) {
	for name, tc := range map[string]struct {
		example      string
		both, change edits
		// want has each pool that is not untouched, with a piece of its verdict, reasons and note.
		want map[string]string
	}{
		"no change":        {},
		"scaling":          {change: edits{topology("workers/machineDeployments/0/replicas", "9"), topology("controlPlane/replicas", "5")}},
		"fields in place":  {change: edits{topology("workers/machineDeployments/0/metadata/labels/a", "b"), topology("workers/machineDeployments/1/deletion/nodeDrainTimeoutSeconds", "9")}},
		"other logins":     {both: edits{login}, change: edits{variables(`[{name: registryAuth, value: {delivery: Both, pullSecrets: [{name: b}], mirrors: [{registry: docker.io, endpoints: [{url: "https://m.example.com"}]}]}}]`)}},
		"live delivery":    {both: edits{noVariables}, change: edits{variables("[{name: registryAuth, value: {delivery: Live, pullSecrets: [{name: a}]}}]")}},
		"kubeadm in place": {change: edits{kubeadm("clusterConfiguration/dns/imageTag", "v2"), kubeadm("joinConfiguration/discovery/tlsBootstrapToken", "x"), kubeadm("format", "cloud-config")}},
		"the network":      {change: edits{template("AzureClusterTemplate", "additionalTags/a", "b")}},
		"logins at bootstrap": {both: edits{noVariables}, change: edits{login}, want: map[string]string{
			"control-plane": "KubeadmControlPlane spec.kubeadmConfigSpec.files[/etc/latchkey/install.sh] added",
			"linux":         "KubeadmConfigTemplate spec.template.spec.files[/etc/latchkey/registry.bundle] added",
			"windows":       "spec.template.spec.preKubeadmCommands added",
		}},
		"another identity": {change: edits{topology("variables/0/value/identityID", identity)}, want: map[string]string{
			"linux": "AzureMachineTemplate spec.template.spec.userAssignedIdentities changed", "windows": "acr.bundle].contentFrom.secret.key changed",
		}},
		"an upgrade": {change: edits{upgrade}, want: map[string]string{
			"control-plane": "spec.version v1.34.1 -> v1.35.0", "linux": "spec.template.spec.version v1.34.1 -> v1.35.0", "windows": "v1.35.0",
		}},
		"a deferred upgrade": {change: edits{upgrade, deferLinux}, want: map[string]string{"control-plane": "v1.35.0", "windows": "v1.35.0"}},
		"a held sequence": {change: edits{upgrade, topology("workers/machineDeployments/0/metadata/annotations", `{topology.cluster.x-k8s.io/hold-upgrade-sequence: ""}`)},
			want: map[string]string{"control-plane": "v1.35.0"}},
		"the end of a deferral": {both: edits{deferLinux}, change: edits{topology("workers/machineDeployments/0/metadata", "")}, want: map[string]string{"linux": "if it is still at an older version"}},
		"a failure domain":      {change: edits{topology("workers/machineDeployments/1/failureDomain", `"2"`)}, want: map[string]string{"windows": "failureDomain added"}},
		"a scheduled rollout":   {change: edits{topology("controlPlane/rollout/after", "2030-01-01T00:00:00Z")}, want: map[string]string{"control-plane": "at that time"}},
		"the servers' size":     {change: edits{template("AzureMachineTemplate/azure-control-plane", "vmSize", "big")}, want: map[string]string{"control-plane": "vmSize changed"}},
		"a number in quotes":    {change: edits{template("AzureMachineTemplate/azure-linux", "osDisk/diskSizeGB", `"128"`)}, want: map[string]string{"linux": "diskSizeGB changed type"}},
		"the first server":      {change: edits{kubeadm("initConfiguration/skipPhases", "[addon]")}, want: map[string]string{"control-plane": "only the machine that ran kubeadm init"}},
		"no taints":             {change: edits{kubeadm("joinConfiguration/nodeRegistration/taints", "[]")}, want: map[string]string{"control-plane": "taints added"}},
		"an empty pool":         {both: edits{topology("workers/machineDeployments/0/replicas", "0")}, change: edits{template("AzureMachineTemplate/azure-linux", "vmSize", "big")}},
		"a renamed template": {change: edits{
			{Object: "AzureMachineTemplate/azure-linux", Path: "/metadata/name", Value: "v2"},
			{Object: "ClusterClass", Path: "/spec/workers/machineDeployments/0/infrastructure/templateRef/name", Value: "v2"},
			{Object: "ClusterClass", Path: "/spec/workers/machineDeployments/0/naming/template", Value: `"x-{{ .random }}"`},
		}},
		"a renamed pool":           {change: edits{topology("workers/machineDeployments/0/name", "new")}, want: map[string]string{"new": "added", "linux": "removed"}},
		"a MachinePool's replicas": {both: machinePool, change: edits{topology("workers/machinePools/0/replicas", "4")}},
		"a MachinePool's size":     {both: machinePool, change: edits{template("AzureMachineTemplate/azure-linux", "vmSize", "big")}, want: map[string]string{"set": "provider decides"}},
		"RKE2's strategy":          {example: "rke2", change: edits{template("RKE2ControlPlaneTemplate", "rolloutStrategy/rollingUpdate/maxSurge", "0")}},
		"RKE2's servers":           {example: "rke2", change: edits{template("RKE2ControlPlaneTemplate", "serverConfig/tlsSan", "[a]")}, want: map[string]string{"control-plane": "spec.serverConfig.tlsSan added"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if tc.example == "" {
				tc.example = "azure"
			}
			p, err := compare(t, example(t, tc.example, tc.both...), example(t, tc.example, slices.Concat(tc.both, tc.change)...))
			must(t, err)
			wantPools(t, p, tc.want)
		})
	}
}

func wantPools(t *testing.T, p *plan.Plan, want map[string]string) {
	t.Helper()
	seen := 0
	for _, pool := range p.Clusters[0].Pools {
		got := fmt.Sprint(pool.Effect, " ", pool.Reasons, pool.Note)
		fragment, touched := want[pool.Name]
		if touched == (pool.Effect == plan.Untouched) || !strings.Contains(got, fragment) {
			t.Errorf("%s: got %s, want %q", pool.Name, got, fragment)
		}
		if touched {
			seen++
		}
	}
	if seen != len(want) || p.Disruptive != (len(want) > 0) {
		t.Errorf("got %+v, want the pools %v", p, want)
	}
}

func TestAKSPoolsAreReplacedByAnUpgradeOrAKubeletIdentityAndNothingElse(t *testing.T) {
	ownIdentity := template("AzureManagedControlPlaneTemplate", "identity", "{type: UserAssigned, userAssignedIdentityResourceID: "+identity+"-cp}")
	stream, err := published.Read(nil, published.AKSClass, published.AKSCluster)
	must(t, err)
	stream, err = published.OptIn(stream)
	must(t, err)
	before, err := published.Apply(stream, ownIdentity)
	must(t, err)
	for name, tc := range map[string]struct {
		change published.Edit
		want   string
	}{
		"acrPull":     {published.Variable("acrPull", "{identityID: "+identity+", acceptNodeIdentityChange: true}"), "spec.kubeletUserAssignedIdentity added"},
		"an upgrade":  {topology("version", "v1.34.0"), "AKS drains and reimages"},
		"node labels": {template("AzureManagedMachinePoolTemplate", "nodeLabels/a", "b"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			after, err := published.Apply(before, tc.change)
			must(t, err)
			p, err := compare(t, before, after)
			must(t, err)
			want := map[string]string{"mp-0": tc.want, "mp-1": tc.want}
			if tc.want == "" {
				want = nil
			}
			wantPools(t, p, want)
			if name != "acrPull" {
				return
			}
			if p, err = compare(t, after, before); err != nil || p.Disruptive || !strings.Contains(p.Clusters[0].Pools[0].Note, "AKS keeps the kubelet identity") {
				t.Errorf("its removal gives %+v and %v", p, err)
			}
		})
	}
}

func TestRewritingKubeadmTemplatesForAnotherAPIVersionReplacesNothing(t *testing.T) {
	before := example(t, "azure", login, published.Edit{Object: "ClusterClass", Path: "/spec/patches/0"})
	documents := bytes.Split(before, []byte("\n---\n"))
	for i, document := range documents {
		o := &unstructured.Unstructured{}
		must(t, yaml.Unmarshal(document, o))
		if o.GetKind() == "KubeadmConfigTemplate" {
			older, err := render.Convert(t.Context(), o, "v1beta1")
			must(t, err)
			documents[i], err = older.MarshalJSON()
			must(t, err)
		}
	}
	older := bytes.ReplaceAll(bytes.Join(documents, []byte("\n---\n")), []byte("bootstrap.cluster.x-k8s.io/v1beta2"), []byte("bootstrap.cluster.x-k8s.io/v1beta1"))
	p, err := compare(t, older, before)
	must(t, err)
	wantPools(t, p, nil)
}

func TestAChangeThatClusterAPIForbidsIsRefused(t *testing.T) {
	for version, want := range map[string]string{"v1.33.0": "cannot be decreased", "v1.36.0": "cannot be increased"} {
		_, err := compare(t, example(t, "azure"), example(t, "azure", topology("version", version)))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "after the change: in.yaml:") {
			t.Errorf("%s: got %v, want %q", version, err, want)
		}
	}
}

func TestClustersArePairedByName(t *testing.T) {
	p, err := compare(t, slices.Concat(example(t, "azure"), example(t, "rke2")), example(t, "azure", published.Edit{Object: "Cluster", Path: "/metadata/namespace"}))
	must(t, err)
	var got []string
	for _, c := range p.Clusters {
		got = append(got, fmt.Sprint(c.Namespace, "/", c.Name, " ", c.Pools[0].Effect))
	}
	if diff := cmp.Diff([]string{"default/contoso untouched", "default/fabrikam removed"}, got); diff != "" || !p.Disruptive {
		t.Error(diff, p.Disruptive)
	}
}

func TestAnOverrideThatDropsTheClustersSettingsIsWarnedOf(t *testing.T) {
	cluster := variables(`[{name: registryAuth, value: {delivery: Both, pullSecrets: [{name: a}, {name: b}], live: {restartContainerd: true}}}]`)
	for override, want := range map[string]string{
		"{pullSecrets: [{name: b}, {name: c}]}": `MachineDeployment "windows" overrides registryAuth without the Cluster's delivery, live, pullSecrets[a].`,
		"{enabled: false}":                      "",
		"{delivery: Live, pullSecrets: [{name: b}, {name: a}, {name: c}], live: {restartContainerd: false}}": "",
	} {
		p, err := compare(t, example(t, "azure", cluster), example(t, "azure", cluster,
			topology("workers/machineDeployments/1/variables/overrides/-", "{name: registryAuth, value: "+override+"}")))
		must(t, err)
		if got := strings.Join(p.Clusters[0].Warnings, "\n"); !strings.Contains(got, want) || want == "" && strings.Contains(got, "overrides") {
			t.Errorf("%s: got %q, want %q", override, got, want)
		}
	}
}

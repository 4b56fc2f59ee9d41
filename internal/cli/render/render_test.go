package render_test

import (
	"bytes"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/test/published"
	"github.com/capi-latchkey/latchkey/topology"
)

func documents(stream []byte) [][]byte { return bytes.Split(stream, []byte("\n---\n")) }

func TestTheOutputIsTheSameFromRunToRunAndInAnyOrder(t *testing.T) {
	input := documents(azureWith(t, registryAuth, acrPull))
	want := string(check[[]byte](t)(rendered(t, input...).YAML()))
	for range 4 {
		slices.Reverse(input)
		if diff := cmp.Diff(want, string(check[[]byte](t)(rendered(t, input...).YAML()))); diff != "" {
			t.Fatal(diff)
		}
	}
}

func TestNamesFollowTheClassAndFitInALabel(t *testing.T) {
	r := rendered(t, azureWith(t,
		published.Edit{Object: "ClusterClass", Path: "/spec/controlPlane/namingStrategy/template", Value: `"{{ .cluster.name }}-servers"`},
		published.Edit{Object: "Cluster", Path: "/spec/topology/workers/machineDeployments/0/name", Value: strings.Repeat("x", 60)}))
	if name := r.ControlPlane.GetName(); name != "demo-servers" {
		t.Errorf("the control plane is named %s", name)
	}
	seen := map[string]bool{}
	for _, o := range r.Objects {
		key := o.GetKind() + "/" + o.GetName()
		if len(o.GetName()) > 63 || seen[key] {
			t.Errorf("%s is too long or is there twice", key)
		}
		seen[key] = true
	}
}

func TestAKubeadmTemplateSavedAtAnotherVersionIsConvertedToTheOneThatTheClassPatches(t *testing.T) {
	input := documents(azureWith(t, registryAuth, acrPull))
	want := rendered(t, input...).Pool(topology.MachineDeployment, "win").Bootstrap
	for i, document := range input {
		o := &unstructured.Unstructured{}
		if err := yaml.Unmarshal(document, o); err != nil {
			t.Fatal(err)
		}
		if strings.HasPrefix(o.GetKind(), "Kubeadm") {
			input[i] = check[[]byte](t)(check[*unstructured.Unstructured](t)(render.Convert(t.Context(), o, "v1beta2")).MarshalJSON())
		}
	}
	got := rendered(t, input...).Pool(topology.MachineDeployment, "win").Bootstrap
	for _, path := range []string{"apiVersion", "spec.template.spec.files", "spec.template.spec.joinConfiguration.nodeRegistration.kubeletExtraArgs"} {
		if diff := cmp.Diff(field(t, want, path), field(t, got, path)); diff != "" {
			t.Errorf("%s: %s", path, diff)
		}
	}
}

func TestObjectsThatNameNoNamespaceGoWithThoseThatDo(t *testing.T) {
	for name, tc := range map[string]struct {
		edit published.Edit
		want string
	}{
		"none names one":   {published.Edit{Object: "Cluster", Path: "/metadata/labels/a", Value: "b"}, "default"},
		"the Cluster does": {published.Edit{Object: "Cluster", Path: "/metadata/namespace", Value: "team"}, "team"},
		"the class does":   {published.Edit{Object: "ClusterClass", Path: "/metadata/namespace", Value: "team"}, "team"},
	} {
		r := rendered(t, []byte(secrets), optedIn(t, published.OpenStackClass, published.OpenStackCluster, registryAuth, tc.edit))
		if _, err := r.File(t.Context(), "config.json", ""); err != nil || r.ControlPlane.GetNamespace() != tc.want {
			t.Errorf("%s: the namespace is %s, and reading its Secret gave %v", name, r.ControlPlane.GetNamespace(), err)
		}
	}
}

func TestBadInputIsRefusedWithTheObjectAndTheCause(t *testing.T) {
	patch := func(value string) published.Edit {
		return published.Edit{Object: "ClusterClass", Path: "/spec/patches/-", Value: value}
	}
	cluster := func(path, value string) published.Edit {
		return published.Edit{Object: "Cluster", Path: "/spec/topology/" + path, Value: value}
	}
	const bootstrap = "KubeadmConfigTemplate/demo-worker"
	for name, tc := range map[string]struct {
		edit published.Edit
		want string
	}{
		"a CEL rule":            {published.Variable("acrPull", "{identityID: 33333333-3333-3333-3333-333333333333}"), `(?s)Cluster default/demo is not valid.*variables\[acrPull\].*userAssignedIdentities`},
		"an unknown field":      {published.Variable("pullCheck", "{imgaes: []}"), `imgaes`},
		"a bad enum":            {published.Variable("pullCheck", "{mode: Maybe}"), `value\.mode.*Enforce`},
		"a placeholder":         {published.Variable("acrPull", `{identityID: "${PULL_IDENTITY}"}`), `\$\{PULL_IDENTITY\} is not filled in`},
		"one in the version":    {cluster("version", "${KUBERNETES_VERSION}"), `spec.topology.version: the placeholder \$\{KUBERNETES_VERSION\}`},
		"one in the class":      {cluster("class", "${CLASS}"), `is not in the input: the placeholder \$\{CLASS\}`},
		"a missing class":       {cluster("class", "other"), `ClusterClass default/other is not in the input. Add its file`},
		"a missing template":    {published.Edit{Object: bootstrap, Path: "/metadata/name", Value: "other"}, `ClusterClass default/published: its template KubeadmConfigTemplate demo-worker is not in the input`},
		"an empty template":     {published.Edit{Object: bootstrap, Path: "/spec"}, `demo-worker has no spec.template`},
		"a template's version":  {published.Edit{Object: "AzureClusterTemplate", Path: "/apiVersion", Value: "infrastructure.cluster.x-k8s.io/v1beta2"}, `only its provider can convert it`},
		"an unknown pool":       {cluster("workers/machineDeployments/0/class", "nope"), `nope.*does not exist`},
		"an old API":            {published.Edit{Object: "Cluster", Path: "/apiVersion", Value: "cluster.x-k8s.io/v1alpha4"}, `Write it for cluster.x-k8s.io/v1beta2`},
		"no opt-in":             {published.Edit{Object: "ClusterClass", Path: "/spec/patches"}, `latchkey adopt`},
		"a handler's refusal":   {published.Variable("cloudConfig", "{route: {}}"), `Cluster default/demo: cloudConfig.route works only on OpenStack`},
		"another extension":     {patch("{name: theirs, external: {generateExtension: patch.other}}"), `the patch "theirs" calls patch.other, which belongs to another extension`},
		"a misspelled handler":  {patch("{name: x, external: {validateExtension: validate.latchkey}}"), `Write validate-topology-v1.latchkey`},
		"v1beta2's field names": {patch("{name: x, external: {generatePatchesExtension: generate-patches-v1.latchkey}}"), `named generateExtension and validateExtension in v1beta1`},
		"a clash of variables":  {published.Edit{Object: "ClusterClass", Path: "/spec/variables/-", Value: "{name: pullCheck, required: false, schema: {openAPIV3Schema: {type: string}}}"}, `variable pullCheck is defined by the patch`},
		"a later patch's wipe": {patch(`
name: wipe
definitions:
- selector: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfigTemplate, matchResources: {machineDeploymentClass: {names: [demo-worker]}}}
  jsonPatches: [{op: replace, path: /spec/template/spec/files, value: []}]`), `List the latchkey patch last`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := render.YAML(t.Context(), platforms, azureWith(t, registryAuth, tc.edit))
			if err == nil || !regexp.MustCompile(tc.want).MatchString(err.Error()) || !strings.HasPrefix(err.Error(), "stream-1:") {
				t.Errorf("got %v, want the file and %s", err, tc.want)
			}
		})
	}
}

func TestAShellVariableInABootstrapCommandPassesThrough(t *testing.T) {
	r := rendered(t, azureWith(t, registryAuth,
		published.Edit{Object: "KubeadmConfigTemplate/demo-worker", Path: "/spec/template/spec/preKubeadmCommands/-", Value: "echo ${HOME}"}))
	wantIn(t, "the commands", field(t, r.Pool(topology.MachineDeployment, "md-0").Bootstrap, "spec.template.spec.preKubeadmCommands"), "echo ${HOME}")
}

func TestAPatchAfterLatchkeysIsWarnedOf(t *testing.T) {
	r := rendered(t, azureWith(t, registryAuth, published.Edit{Object: "ClusterClass", Path: "/spec/patches/-", Value: `
name: tags
definitions:
- selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureClusterTemplate, matchResources: {infrastructureCluster: true}}
  jsonPatches: [{op: add, path: /spec/template/spec/additionalTags/a, value: b}]`}))
	wantIn(t, "the warnings", strings.Join(r.Warnings, "\n"), `lists the patch "tags" after Latchkey's`)
}

func TestCloudConfTakesItsIDsFromALiveOpenStackCluster(t *testing.T) {
	const (
		subnet = "0a0a0a0a-0000-4000-8000-000000000002"
		live   = `{apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OpenStackCluster, metadata: {name: demo-live},
  status: {ready: true, network: {id: 0a0a0a0a-0000-4000-8000-000000000001, name: net, subnets: [{id: ` + subnet + `, name: s, cidr: 10.0.0.0/24}]}}}`
	)
	r := rendered(t, []byte(secrets), []byte(live), optedIn(t, published.OpenStackClass, published.OpenStackCluster,
		published.Variable("cloudConfig", "{}"),
		published.Edit{Object: "Cluster", Path: "/spec/infrastructureRef", Value: "{apiGroup: infrastructure.cluster.x-k8s.io, kind: OpenStackCluster, name: demo-live}"}))
	file, err := r.File(t.Context(), "cloud.conf", "")
	if err != nil {
		t.Fatal(err)
	}
	wantIn(t, "cloud.conf", string(file.Masked), subnet)
}

func TestAFileIsFoundByPoolOrTheChoicesAreListed(t *testing.T) {
	windowsOnly := published.Edit{Object: "Cluster", Path: "/spec/topology/workers/machineDeployments/1/variables/overrides/-",
		Value: "{name: registryAuth, value: {pullSecrets: [{name: pull-secret}], sandboxImage: one.example.com/pause:3.10}}"}
	withSecrets := rendered(t, []byte(secrets), azureWith(t, registryAuth, acrPull, windowsOnly))
	without := rendered(t, azureWith(t, registryAuth, acrPull))
	unfilled := rendered(t, azureWith(t, registryAuth), []byte("{apiVersion: v1, kind: Secret, metadata: {name: pull-secret}, stringData: {.dockerconfigjson: '${LOGINS}'}}"))
	for name, tc := range map[string]struct {
		result           *render.Result
		file, pool, want string
	}{
		"all pools agree":        {withSecrets, "config.json", "", base64.StdEncoding.EncodeToString([]byte("a:first-password"))},
		"pools differ":           {withSecrets, "config.toml", "", "differs from pool to pool. Give --pool one of: control-plane, md-0, win"},
		"one pool":               {withSecrets, "config.toml", "win", "one.example.com/pause:3.10"},
		"the control plane":      {withSecrets, "config.toml", "control-plane", "second-password"},
		"an unknown pool":        {withSecrets, "config.toml", "wim", `no pool is named "wim". Give --pool one of: control-plane, md-0, win`},
		"another provider's":     {withSecrets, "registries.yaml", "win", "but these: config.json, config.toml"},
		"a pool out of scope":    {withSecrets, "acr.json", "control-plane", "acr.json comes from acrPull, which gives no files to control-plane"},
		"a variable not set":     {withSecrets, "cloud.conf", "", "cloudConfig, which is not set"},
		"one that needs nothing": {without, "acr.json", "", identity},
		"a missing Secret":       {without, "config.json", "", "add its file with -f"},
		"an unfilled Secret":     {unfilled, "config.json", "", "It is at stream-2:1, where the placeholder ${LOGINS}"},
		"no variable at all":     {rendered(t, azureWith(t)), "config.json", "", "none of Latchkey's variables is set"},
	} {
		t.Run(name, func(t *testing.T) {
			file, err := tc.result.File(t.Context(), tc.file, tc.pool)
			got := string(file.Content)
			if err != nil {
				got = err.Error()
			}
			wantIn(t, "the answer", got, tc.want)
			if bytes.Contains(file.Masked, []byte("-password")) {
				t.Errorf("the masked file shows a password:\n%s", file.Masked)
			}
		})
	}
}

package cli_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/capi-latchkey/latchkey/internal/cli"
	"github.com/capi-latchkey/latchkey/internal/cli/plan"
	"github.com/capi-latchkey/latchkey/internal/node"
)

type outcome struct {
	code           int
	stdout, stderr string
}

// latchkey runs a command line that has no quotes.
func latchkey(stdin, commandLine string) outcome {
	var stdout, stderr bytes.Buffer
	code := cli.Main(strings.Fields(commandLine), strings.NewReader(stdin), &stdout, &stderr)
	return outcome{code, stdout.String(), stderr.String()}
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

const azureClass = "azure/class.yaml azure/templates.yaml"

func TestTheOfflineCommandsExitAsDocumented(t *testing.T) {
	t.Chdir("../../examples")
	cluster := contentOf(t, "azure/cluster.yaml")
	upgraded := strings.Replace(cluster, "v1.34.1", "v1.35.0", 1)
	insecure := strings.Replace(cluster, "mirrors:", "insecureRegistries: ['lab.example.com:5000']\n        mirrors:", 1)
	rewriting := strings.Replace(cluster, "fallback: false", "rewrite: {a: b}", 1)
	const misplacedDefault = "{apiVersion: runtime.cluster.x-k8s.io/v1beta2, kind: ExtensionConfig, metadata: {name: latchkey}, spec: {settings: {defaults.pullCheck: '{}'}}}"
	fleetClass, fleetClusters := contentOf(t, "fleet/class.yaml"), contentOf(t, "fleet/clusters.yaml")
	const besideClass, besideClusters = " fleet/templates.yaml fleet/secret.yaml fleet/clusters.yaml", " fleet/templates.yaml fleet/secret.yaml fleet/class.yaml"
	foreign := strings.Replace(fleetClass, "  patches:\n", "  patches:\n  - {name: cni, external: {generatePatchesExtension: gp.caren, discoverVariablesExtension: dv.caren}}\n", 1)
	foreignVariable := strings.ReplaceAll(fleetClusters, "    version:", "    variables: [{name: addons, value: {cni: calico}}, {name: zone, value: a}]\n    version:")
	largePassword := strings.Replace(contentOf(t, "fleet/secret.yaml"), `"password": "`, `"password": "`+strings.Repeat("x", 200<<10), 1)
	const plainCluster = "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: plain}}"
	for _, tc := range []struct {
		command, stdin string
		code           int
		want           string
	}{
		{"render -f " + azureClass + " -", cluster, 0, "kind: MachineDeployment"},
		{"render -f azure -f rke2", "", 0, "(?s)name: contoso.*name: fabrikam"},
		{"render -f azure -", plainCluster, 0, "Warning: standard input:1: Cluster plain has no spec.topology"},
		{"render -f azure rke2/cluster.yaml --cluster default/contoso --file acr.json", "", 0, "userAssignedIdentityID"},
		{"render -f rke2 --file registries.yaml --pool linux", "", 0, `password: .\*{8}`},
		{"render -f rke2 --file registries.yaml --pool linux --show-secrets", "", 0, "made-up-password"},
		{"render -f fleet --variables", "", 0, "(?s)cluster: team-a/shop.*namespace: platform.*cluster: team-c/billing"},
		{"render -f fleet --cluster team-b/search --file config.json --pool linux", "", 0, "registry.example.com"},
		{"render -f fleet -", misplacedDefault, 1, "ExtensionConfig latchkey has a default for pullCheck"},
		{"render -f fleet --variables --file config.json", "", 2, "not both"},
		{"render -f azure rke2 --file config.json", "", 1, "Give --cluster one of: default/contoso, default/fabrikam"},
		{"render -f azure rke2/cluster.yaml", "", 1, "rke2/cluster.yaml:6: Cluster default/fabrikam: its ClusterClass default/rke2 is not in the input"},
		{"render -f azure --cluster other", "", 1, "no Cluster with a topology is named other"},
		{"render -f -", "", 1, "standard input: found no Cluster"},
		{"render -f gone.yaml", "", 1, "gone.yaml: no such file"},
		{"render", "", 2, "no input"},
		{"render azure", "", 2, "put -f before azure"},
		{"render -f - -f -", "", 2, "only once"},
		{"render -f azure --file class.yaml", "", 2, "Choose one of cloud.conf"},
		{"render -f azure --pool linux", "", 2, "--pool needs --file"},
		{"render -f azure --file cloud.conf", "", 0, `"tags": "team=contoso"`},
		{"render -f azure --file mirror-provider.json --pool windows", "", 0, "--registry-mirror=docker.io:contoso.azurecr.io"},
		{"render -f " + azureClass + " -", strings.Replace(cluster, "fallback: false", "fallback: true", 1), 0, `Warning: The mirror of "docker.io" .* Set fallback: false`},
		{"render -f rke2 --file windows-agent.ps1", "", 2, "Add --show-secrets"},
		{"render -f azure --file node-setup.sh --pool linux", "", 2, "Add --show-secrets"},
		{"render -f " + azureClass + " azure/secrets.yaml - --file Lab.example.com:5000/hosts.toml --pool linux", insecure, 0, "skip_verify = true"},
		{"render -f " + azureClass + " azure/secrets.yaml - --file config.json", rewriting, 1, "rewrite works only on RKE2"},

		{"plan -f azure --to " + azureClass + " -", upgraded, 0, `windows +MachineDeployment +replaced +MachineDeployment spec.template.spec.version v1.34.1 -> v1.35.0`},
		{"plan --to - " + azureClass + " -f azure --fail-on-replace", upgraded, 1, "(?s)replaced.*would replace or remove machines"},
		{"plan -f azure --to azure --fail-on-replace", "", 0, "linux +MachineDeployment +untouched +no change"},
		{"plan -f azure --to azure rke2 --fail-on-replace", "", 0, "(?s)Cluster default/fabrikam.*added"},
		{"plan -f azure --to " + azureClass, "", 1, "found no Cluster"},
		{"plan -f azure", "", 2, "--to"},
		{"plan -f fleet --to fleet --only-changes", "", 0, "^0 of 3 Clusters change"},
		{
			"plan -f fleet --to -" + besideClass, strings.Replace(fleetClass, "mirror.example.com", "cache.example.com", 1), 0,
			`(?s)Variables that change: registryAuth.*untouched +running nodes get the change to mirrors. Nothing restarts\n\n3 of 3 Clusters change: .* updated in 3, .* restarts in 0`,
		},
		{
			"plan -f fleet --only-changes --to -" + besideClusters, strings.Replace(fleetClusters, "replicas: 2", "replicas: 3", 1), 0,
			`^Cluster team-a/shop\nPOOL.*\nlinux .*replicas changed in place\n\n1 of 3`,
		},
		{
			"plan -f fleet --to -" + besideClass, strings.Replace(fleetClass, "name: pull-secret", "name: pul-secret", 1), 0,
			`Warning: team-a/shop: By this input, Secret platform/pul-secret does not exist.*has the Secrets "platform/pull-secret"`,
		},
		{"render -f - fleet/class.yaml fleet/templates.yaml fleet/clusters.yaml", largePassword, 0, "Warning: The registry settings of .* the limit with live delivery is"},
		{
			"plan -f fleet --to - fleet/class.yaml fleet/templates.yaml fleet/clusters.yaml", largePassword, 0,
			`(?s)no node gets new registry settings, because they are too large.* updated in 0.*Warning: .*the limit with live delivery is`,
		},
		{"render -f -" + besideClusters, strings.Replace(fleetClusters, "{fleet: main}", "{}", 1), 0, "Warning: .*not shared with the namespace team-a.*It is at fleet/secret.yaml"},
		{
			"plan -f fleet --to - fleet/class.yaml fleet/templates.yaml fleet/clusters.yaml", strings.Replace(contentOf(t, "fleet/secret.yaml"), `{"auths"`, "{auths", 1), 0,
			`(?s)no node gets new registry settings.* updated in 0.*Warning: .*Secret platform/pull-secret`,
		},
		{"plan -f fleet --to fleet/class.yaml fleet/templates.yaml fleet/clusters.yaml", "", 0, `Warning: .*the new one has none`},
		{"plan -f fleet --to -" + besideClass, strings.Replace(fleetClass, "delivery: Both", "delivery: Bootstrap", 1), 0, "untouched +live delivery ends"},
		{"render -f -" + besideClusters, strings.Replace(fleetClusters, `wave: "1"`, "wave: first", 1), 0, `Warning: .*wave is "first"`},
		{"render -f -" + besideClass, strings.Replace(fleetClass, "wave-namespaces", "other", 1), 0, "Warning: For the default in ClusterClass platform/fleet, the waves of other namespaces do not count"},
		{"render -f -" + besideClass, foreign, 1, `the patch "cni" .* --skip-other-extensions`},
		{"render --skip-other-extensions -f - fleet/templates.yaml", foreign + "---\n" + foreignVariable, 0, `(?s)cni: calico.*Warning: The patch "cni" .* is skipped`},
		{"plan --skip-other-extensions --to fleet -f -" + besideClass, foreign, 0, `team-c/billing: The patch "cni" .* is skipped`},
		{"render -f -", "kind: Cluster\nmetadata:\n  name: {{ .Values.name }}\n{{- if .Values.x }}", 1, `Run "helm template"`},
		{"plan -f fleet --to -" + besideClusters, strings.ReplaceAll(fleetClusters, "v1.34.1", `"{{ .Values.version }}"`), 1, `standard input looks like a Helm template`},
		{"plan -f azure --to azure -o yaml", "", 2, "table or json"},

		{"adopt -f azure/cluster.yaml", "", 1, "azure/cluster.yaml: found no ClusterClass"},
		{"adopt -f - --in-place", "", 2, "cannot rewrite standard input"},
		{"adopt -f - --extension latchkey-eu", fleetClass, 1, `calls another ExtensionConfig.* with \.latchkey-eu`},
		{"adopt -f -", strings.ReplaceAll(fleetClass, "-v1.latchkey", "-v1.latchkey-eu"), 0, "generate-patches-v1.latchkey-eu"},
		{"adopt -f azure --extension Keys!", "", 2, "must be a DNS label"},
		{"adopt -f - --extension latchkey-eu", "{apiVersion: cluster.x-k8s.io/v1beta2, kind: ClusterClass, spec: {a: b}}", 0, "generate-patches-v1.latchkey-eu"},
	} {
		t.Run(tc.command, func(t *testing.T) {
			got := latchkey(tc.stdin, tc.command)
			output := got.stdout + got.stderr
			if got.code != tc.code || !regexp.MustCompile(tc.want).MatchString(output) {
				t.Errorf("got exit code %d, want %d and %s in:\n%s", got.code, tc.code, tc.want, output)
			}
			if got.code != 0 && got.stdout != "" && !strings.Contains(tc.command, "--fail-on-replace") {
				t.Errorf("a failed command printed a result:\n%s", got.stdout)
			}
			if strings.Contains(output, "made-up") != strings.Contains(tc.command, "--show-secrets") {
				t.Errorf("passwords must show with --show-secrets and only then:\n%s", output)
			}
		})
	}
}

func TestPlanPrintsJSON(t *testing.T) {
	t.Chdir("../../examples")
	scaled := strings.Replace(contentOf(t, "azure/cluster.yaml"), "replicas: 2", "replicas: 4", 1)
	var got plan.Plan
	if err := json.Unmarshal([]byte(latchkey(scaled, "plan -o json -f azure --to - "+azureClass).stdout), &got); err != nil {
		t.Fatal(err)
	}
	want := plan.Row{Kind: "MachineDeployment", Name: "linux", Effect: "untouched", InPlace: []plan.Change{{Object: "MachineDeployment", Field: "spec.replicas", How: "changed"}}}
	if diff := cmp.Diff(want, got.Clusters[0].Pools[1]); diff != "" {
		t.Error(diff)
	}
}

func TestASetupScriptIsForOnePoolOfItsOwnSystem(t *testing.T) {
	t.Chdir("../../examples")
	for arguments, want := range map[string]string{
		"node-setup.sh --pool linux":   `(?s)^#!/bin/sh.*"\$@" ".*registry.bundle" ".*acr.bundle"\n`,
		"node-setup.ps1":               `(?s)^# Sets up this Windows node.*-Embedded \$LatchkeyBundles @args\n`,
		"node-setup.sh":                "Give --pool one of: control-plane, linux",
		"node-setup.sh --pool windows": "Ask for node-setup.ps1",
	} {
		if got := latchkey("", "render -f azure --show-secrets --file "+arguments); !regexp.MustCompile(want).MatchString(got.stdout + got.stderr) {
			t.Errorf("%s: want %s, got exit code %d and %s", arguments, want, got.code, got.stderr)
		}
	}
}

func TestTheAgentScriptHoldsTheLoginsOfWindowsNodes(t *testing.T) {
	script := latchkey("", "render -f ../../examples/rke2 --file windows-agent.ps1 --show-secrets")
	embedded := regexp.MustCompile(`(?m)^'([A-Za-z0-9+/=]+)'$`).FindStringSubmatch(script.stdout)
	if embedded == nil {
		t.Fatalf("no bundle in %+v", script)
	}
	encoded, err := base64.StdEncoding.DecodeString(embedded[1])
	if err != nil {
		t.Fatal(err)
	}
	bundle, err := node.ParseBundle(encoded)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.ContainsFunc(bundle.Records, func(r node.Record) bool {
		fields := strings.Join(r.Fields, "\n")
		return strings.Contains(fields, "made-up-windows-password") && strings.Contains(fields, "made-up-password")
	}) {
		t.Errorf("no file of the bundle %s has both logins", bundle.Name)
	}
}

func TestAdoptInPlaceKeepsModesAndLinksAndWritesNothingIfOneFileIsBad(t *testing.T) {
	adopted := contentOf(t, "../../examples/rke2/class.yaml")
	original := latchkey(adopted, "adopt --remove -f -").stdout
	t.Chdir(t.TempDir())
	for _, err := range []error{
		os.WriteFile("class.txt", []byte(original), 0o640), os.Chmod("class.txt", 0o640), os.Symlink("class.txt", "link.yaml"),
		os.WriteFile("z.yaml", []byte("kind: ClusterClass\n  bad: x"), 0o600),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, step := range []struct{ command, output, content string }{
		{"adopt -i -f .", "", original},
		{"adopt -i -f link.yaml", "link.yaml: changed\n", adopted},
		{"adopt -i -f link.yaml", "link.yaml: unchanged\n", adopted},
		{"adopt -i -f link.yaml --remove", "link.yaml: changed\n", original},
	} {
		got := latchkey("", step.command)
		if diff := cmp.Diff(step.content, contentOf(t, "class.txt")); diff != "" || got.stdout != step.output {
			t.Fatalf("%s: %+v %s", step.command, got, diff)
		}
	}
	if info, err := os.Stat("class.txt"); err != nil || info.Mode().Perm() != 0o640 {
		t.Errorf("the mode changed: %v, %v", info, err)
	}
}

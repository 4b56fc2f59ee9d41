package install

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox"
)

const everyOption = "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,networkPolicy.enabled=true"

// helm runs Helm with a home of its own, and with no cluster unless the arguments name one.
func helm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	home := t.TempDir()
	return try(t, programs.Root(), append([]string{
		"HOME=" + home, "XDG_CACHE_HOME=" + home, "XDG_CONFIG_HOME=" + home, "XDG_DATA_HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none"), programs.Path(t, "helm"),
	}, args...)...)
}

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func decode(t *testing.T, manifests string) []*unstructured.Unstructured {
	t.Helper()
	objects, err := sandbox.Decode([]byte(manifests))
	must(t, err)
	return slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "" })
}

func template(t *testing.T, release, namespace string, args ...string) []*unstructured.Unstructured {
	t.Helper()
	out, err := helm(t, append([]string{"template", release, "charts/latchkey", "--namespace", namespace}, args...)...)
	must(t, err)
	return decode(t, out)
}

// kustomize builds an overlay on the folders of config that are named.
func kustomize(t *testing.T, overlay string, folders ...string) []*unstructured.Unstructured {
	t.Helper()
	dir := filepath.Dir(write(t, "kustomization.yaml", overlay+"\nresources: [config/"+strings.Join(folders, ", config/")+"]"))
	must(t, os.CopyFS(filepath.Join(dir, "config"), os.DirFS(filepath.Join(programs.Root(), "config"))))
	return decode(t, run(t, dir, programs.Path(t, "kustomize"), "build"))
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}

// field reads a path in the last object of a kind.
func field(t *testing.T, objects []*unstructured.Unstructured, kind, path string) gjson.Result {
	t.Helper()
	for _, o := range slices.Backward(objects) {
		if o.GetKind() == kind {
			return gjson.Get(asJSON(t, o), path)
		}
	}
	return gjson.Result{}
}

// checkWithTheirTypes holds the objects of cert-manager, Flux and the Prometheus Operator against those projects' API types.
func checkWithTheirTypes(t *testing.T, objects []*unstructured.Unstructured) error {
	t.Helper()
	var documents []string
	for _, o := range objects {
		if group := o.GroupVersionKind().Group; group == "cert-manager.io" || group == "monitoring.coreos.com" || strings.HasSuffix(group, ".fluxcd.io") {
			documents = append(documents, asJSON(t, o))
		}
	}
	if len(documents) == 0 {
		t.Fatal("there is no such object")
	}
	_, err := try(t, "", "sh", "-c", `"$0" <"$1"`, programs.Path(t, "check-manifests"), write(t, "objects.yaml", strings.Join(documents, "\n---\n")))
	return err
}

// withoutBookkeeping drops what only tells one tool's objects, or one release's, from another's.
func withoutBookkeeping(value any) {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range []string{"app.kubernetes.io/instance", "app.kubernetes.io/version", "app.kubernetes.io/managed-by", "cluster.x-k8s.io/provider", "argocd.argoproj.io/sync-wave"} {
			delete(value, key)
		}
		for _, child := range value {
			withoutBookkeeping(child)
		}
	case []any:
		for _, child := range value {
			withoutBookkeeping(child)
		}
	}
}

func TestTheChartInstallsWhatConfigDoes(t *testing.T) {
	byName := func(objects []*unstructured.Unstructured, rename func(kind string) *strings.Replacer) map[string]map[string]any {
		named := map[string]map[string]any{}
		for _, o := range objects {
			if o.GetKind() != "Service" {
				unstructured.RemoveNestedField(o.Object, "metadata", "labels", "app.kubernetes.io/name")
			}
			if withoutBookkeeping(o.Object); len(o.GetLabels()) == 0 {
				o.SetLabels(nil)
			}
			must(t, o.UnmarshalJSON([]byte(rename(o.GetKind()).Replace(asJSON(t, o)))))
			named[o.GetKind()+" "+o.GetName()] = o.Object
		}
		return named
	}
	config := byName(kustomize(t, "", "default", "prometheus", "networkpolicy"), func(kind string) *strings.Replacer {
		if strings.HasPrefix(kind, "Role") {
			return strings.NewReplacer("latchkey-system-manager", "latchkey")
		}
		return strings.NewReplacer()
	})
	// The chart spells out two things that the API server would fill in.
	chart := byName(template(t, "latchkey", sandbox.LatchkeyNamespace, "--set", everyOption), func(string) *strings.Replacer {
		return strings.NewReplacer("latchkey-system:latchkey:", "latchkey-system-", `"imagePullPolicy":"IfNotPresent",`, "", `,"namespaceSelector":{}`, "")
	})
	delete(config, "Namespace "+sandbox.LatchkeyNamespace)
	if diff := cmp.Diff(config, chart); diff != "" || len(chart) == 0 {
		t.Errorf("config (-) and the chart (+) differ:\n%s", diff)
	}
}

func TestOtherProjectsAcceptTheObjectsOfTheirKinds(t *testing.T) {
	objects := template(t, "latchkey", sandbox.LatchkeyNamespace, "--set", everyOption)
	must(t, checkWithTheirTypes(t, objects))
	if err := checkWithTheirTypes(t, decode(t, "{apiVersion: cert-manager.io/v1, kind: Certificate, spec: {dnsName: a}}\n---\n")); err == nil || !strings.Contains(err.Error(), "spec.dnsName") {
		t.Errorf("a misspelled field gave %v", err)
	}
}

// checkConsistent fails unless the ExtensionConfig, the Service and the certificate agree, in that namespace.
func checkConsistent(t *testing.T, objects []*unstructured.Unstructured, namespace string) {
	t.Helper()
	get := func(kind, path string) string { return field(t, objects, kind, path).String() }
	service, secret := get("Service", "metadata.name"), get("Deployment", "spec.template.spec.volumes.0.secret.secretName")
	for _, pair := range [][2]string{
		{get("Service", "metadata.namespace"), namespace},
		{get("ExtensionConfig", "spec.clientConfig.service.namespace"), namespace},
		{get("ExtensionConfig", "spec.clientConfig.service.name"), service},
		{get("ExtensionConfig", `metadata.annotations.runtime\.cluster\.x-k8s\.io/inject-ca-from-secret`), namespace + "/" + secret},
		{get("Certificate", "spec.secretName"), secret},
		{get("Certificate", "spec.dnsNames.0"), service + "." + namespace + ".svc"},
		{get("ClusterRoleBinding", "subjects.0.namespace"), namespace},
		{get("ClusterRoleBinding", "subjects.0.name"), get("Deployment", "spec.template.spec.serviceAccountName")},
	} {
		if pair[0] != pair[1] || pair[0] == "" {
			t.Errorf("got %q, want %q", pair[0], pair[1])
		}
	}
	if faults := slices.Concat(validation.IsDNS1035Label(service), validation.IsDNS1123Label(get("ExtensionConfig", "metadata.name"))); len(faults) > 0 {
		t.Errorf("%s: %q", service, faults)
	}
}

func TestAKustomizeNamespaceReachesEveryReference(t *testing.T) {
	checkConsistent(t, kustomize(t, "namespace: platform", "default"), "platform")
	checkConsistent(t, kustomize(t, "", "default"), sandbox.LatchkeyNamespace)
}

func TestReleasesOfAnyNameAreConsistentAndShareNoObject(t *testing.T) {
	owners := map[string]string{}
	for _, release := range [][2]string{{"latchkey", "a"}, {"east", "a"}, {"1.true", "123"}, {"no", "null"}, {strings.Repeat("x", 53), "b"}} {
		objects := template(t, release[0], release[1], "--set", everyOption)
		checkConsistent(t, objects, release[1])
		for _, o := range objects {
			id := o.GetKind() + " " + o.GetNamespace() + "/" + o.GetName()
			if owners[id] != "" {
				t.Errorf("%s belongs to both %s and %s", id, owners[id], release[0])
			}
			owners[id] = release[0]
		}
	}
}

func TestEachValueReachesItsField(t *testing.T) {
	const pod = "spec.template.spec."
	objects := template(t, "east", "platform", "-f", write(t, "values.yaml", `
image: {repository: "r.example.com:5000/a", tag: "1.10"}
imagePullSecrets: [{name: login}]
extensionName: keys
namespaces: [a, "123"]
extraArgs: ["--tls-cipher-suites=a, b: #c"]
extraEnv: [{name: NO_PROXY, value: "*.a,{{ b }}"}]
replicas: 3
resources: {limits: {memory: 2Gi}}
goMemLimit: 1GiB
nodeSelector: {pool: system}
tolerations: []
affinity: {podAntiAffinity: {}}
topologySpreadConstraints: [{topologyKey: zone}]
priorityClassName: high
podAnnotations: {a: "true"}
podLabels: {team: keys, app.kubernetes.io/name: other}
podSecurityContext: {runAsUser: null}
certificate: {secretName: own}
monitoring: {alerts: true, labels: {release: p}, readers: [{namespace: m, name: p}]}
`))
	for path, want := range map[string]string{
		"Deployment spec.replicas":                                                          `3`,
		"Deployment spec.template.metadata.annotations":                                     `{"a":"true"}`,
		"Deployment spec.template.metadata.labels":                                          `{"app.kubernetes.io/instance":"east","app.kubernetes.io/name":"latchkey-east","team":"keys"}`,
		"Deployment " + pod + "containers.0.image":                                          `"r.example.com:5000/a:1.10"`,
		"Deployment " + pod + "containers.0.[args.3,args.4,args.5]":                         `["--leader-elect-id=latchkey-east","--namespace=a,123","--tls-cipher-suites=a, b: #c"]`,
		"Deployment " + pod + "containers.0.env.#.value":                                    `["1GiB","*.a,{{ b }}"]`,
		"Deployment " + pod + "containers.0.resources.limits":                               `{"memory":"2Gi"}`,
		"Deployment " + pod + "[imagePullSecrets,priorityClassName,tolerations,affinity]":   `[[{"name":"login"}],"high",{"podAntiAffinity":{}}]`,
		"Deployment " + pod + "[nodeSelector,topologySpreadConstraints]":                    `[{"kubernetes.io/os":"linux","pool":"system"},[{"topologyKey":"zone"}]]`,
		"Deployment " + pod + "[securityContext.runAsUser,volumes.0.secret.secretName]":     `["own"]`,
		"ExtensionConfig [metadata.name,spec.namespaceSelector.matchExpressions.0.values]":  `["keys",["a","123"]]`,
		`ExtensionConfig metadata.annotations.runtime\.cluster\.x-k8s\.io/inject-ca-from-*`: `"platform/own"`,
		"Certificate kind": ``,
		"PrometheusRule [metadata.labels.release,spec.groups.0.rules.0.expr]": `["p","absent(leader_election_master_status{name=\"latchkey-east\"} == 1)"]`,
	} {
		kind, within, _ := strings.Cut(path, " ")
		if got := field(t, objects, kind, within).Raw; got != want {
			t.Errorf("%s is %s, want %s", path, got, want)
		}
	}
	digest := "sha256:" + strings.Repeat("0", 64)
	if got := field(t, template(t, "a", "a", "--set", "image.digest="+digest), "Deployment", pod+"containers.0.image").Str; got != "registry.example.com/latchkey@"+digest {
		t.Errorf("the image is %s", got)
	}
}

func TestTheChartRefusesABadValueByName(t *testing.T) {
	bad := map[string]string{
		"replicaCount=3": "replicaCount", "replicas=0": "replicas", "namespaces=team-a": "namespaces", "namespaces={Team_A}": "namespaces",
		"image.repository=a.example.com/b:v1": "repository", "extensionName=a.b": "extensionName", "goMemLimit=700Mi": "goMemLimit",
		"extraArgs={--namespace=a}": "Use the value namespaces", "monitoring.servicemonitor=true": "servicemonitor",
		"certificate=null": "missing property", "networkPolicy.clusterAPINamespace=null": "clusterAPINamespace",
	}
	for _, value := range slices.Sorted(maps.Keys(bad)) {
		_, err := helm(t, "template", "charts/latchkey", "--set", value)
		if _, message, _ := strings.Cut(fmt.Sprint(err), "Error:"); !strings.Contains(message, bad[value]) {
			t.Errorf("%s gave %v", value, err)
		}
	}
	_, err := helm(t, "lint", "--strict", "charts/latchkey", "--set", everyOption)
	must(t, err)
}

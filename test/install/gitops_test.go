package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/test/manual"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// gitopsExamples returns the blocks of docs/gitops.md in a language, for the version and the registry of the test's release.
func gitopsExamples(t *testing.T, language, registry string) []string {
	t.Helper()
	page := strings.NewReplacer("registry.example.com", registry+"/team", "0.1.0", version[1:]).Replace(read(t, programs.Root(), "docs/gitops.md"))
	return manual.Blocks(page, language)
}

func gitopsObjects(t *testing.T, registry string) []*unstructured.Unstructured {
	t.Helper()
	return decode(t, strings.Join(gitopsExamples(t, "yaml", registry), "\n---\n"))
}

// Neither tool runs here. This gives Helm what each would give it.
func TestTheFluxAndArgoCDExamplesRenderThePushedChart(t *testing.T) {
	release(t)
	ca, err := testregistry.NewCA()
	must(t, err)
	objects := gitopsObjects(t, push(t, ca))
	must(t, checkWithTheirTypes(t, objects))
	get := func(kind, path string) string { return field(t, objects, kind, path).String() }
	if get("HelmRelease", "spec.chartRef.name") != get("OCIRepository", "metadata.name") {
		t.Error("the HelmRelease names another source")
	}
	for tool, e := range map[string]struct{ name, namespace, url, version, values string }{
		"Flux": {
			get("HelmRelease", "spec.releaseName"), get("HelmRelease", "spec.targetNamespace"),
			get("OCIRepository", "spec.url"), get("OCIRepository", "spec.ref.tag"), get("HelmRelease", "spec.values"),
		},
		"Argo CD": {
			get("Application", "metadata.name"), get("Application", "spec.destination.namespace"),
			"oci://" + get("Application", "spec.source.repoURL") + "/" + get("Application", "spec.source.chart"),
			get("Application", "spec.source.targetRevision"), get("Application", "spec.source.helm.valuesObject"),
		},
	} {
		t.Run(tool, func(t *testing.T) {
			out, err := helm(t, "template", e.name, e.url, "--version", e.version, "--namespace", e.namespace,
				"--values", write(t, "values.json", e.values), "--ca-file", write(t, "ca.crt", string(ca.PEM())))
			must(t, err)
			rendered := decode(t, out)
			checkConsistent(t, rendered, e.namespace)
			if name := field(t, rendered, "ExtensionConfig", "metadata.name").Str; name != "latchkey" || strings.Count(out, "kind: ExtensionConfig") != 1 {
				t.Errorf("the ExtensionConfig is named %s, or comes twice", name)
			}
			if field(t, rendered, "Deployment", "spec.template.spec.imagePullSecrets.#").Int() != 1 {
				t.Error("the example's values have no effect")
			}
		})
	}
}

// The Operator does not run here. This looks the release up by the provider's fields, as it would.
func TestTheOperatorExampleFindsTheRelease(t *testing.T) {
	dir, s := release(t), sandboxtest.Shared(t)
	path := filepath.Dir(programs.Path(t, "kubectl")) + string(filepath.ListSeparator) + os.Getenv("PATH")
	script := strings.ReplaceAll(gitopsExamples(t, "sh", "")[0], "dist/", dist+"/")
	run(t, t.TempDir(), "PATH="+path, "HOME="+t.TempDir(), "KUBECONFIG="+s.Management.Kubeconfig, "sh", "-ec", script)

	provider := field(t, gitopsObjects(t, ""), "RuntimeExtensionProvider", "@this")
	selector := client.MatchingLabels{}
	for name, value := range provider.Get("spec.fetchConfig.selector.matchLabels").Map() {
		selector[name] = value.Str
	}
	found, namespace := &corev1.ConfigMapList{}, provider.Get("metadata.namespace").Str
	must(t, s.Client.List(t.Context(), found, client.InNamespace(namespace), selector))
	if len(found.Items) != 1 || found.Items[0].Name != provider.Get("spec.version").Str || found.Items[0].Data["metadata"] != read(t, dir, "metadata.yaml") {
		t.Fatalf("the provider selects %v", found.Items)
	}
	checkConsistent(t, decode(t, found.Items[0].Data["components"]), namespace)
}

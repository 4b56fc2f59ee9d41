package adopt_test

import (
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/cli/adopt"
	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/published"
)

const (
	head = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: ClusterClass\nmetadata:\n  name: ${CLASS}\n"

	patch = `  - name: latchkey
    external:
      discoverVariablesExtension: discover-variables-v1.latchkey
      generatePatchesExtension: generate-patches-v1.latchkey
      validateTopologyExtension: validate-topology-v1.latchkey
`
	flowPatch = `{"name": "latchkey", "external": {"discoverVariablesExtension": "discover-variables-v1.latchkey", ` +
		`"generatePatchesExtension": "generate-patches-v1.latchkey", "validateTopologyExtension": "validate-topology-v1.latchkey"}}`
	gate     = "      - conditionType: RegistryPullVerified\n"
	gates    = "      readinessGates:\n" + gate
	flowGate = `{"conditionType": "RegistryPullVerified"}`
)

var v1beta1 = strings.NewReplacer("v1beta2", "v1beta1", "generatePatchesExtension", "generateExtension", "validateTopologyExtension", "validateExtension")

func edit(text string, options adopt.Options) (string, error) {
	file := manifest.File{Name: "class.yaml", Data: []byte(text)}
	result, err := adopt.File(file, options)
	if err != nil {
		return "", err
	}
	encoded, err := file.Encode(result.Lines)
	return string(encoded), err
}

func mustEdit(t *testing.T, text string, options adopt.Options) string {
	t.Helper()
	edited, err := edit(text, options)
	if err != nil {
		t.Fatal(err)
	}
	return edited
}

// roundTrip adopts, and checks that doing so again changes nothing and that removing restores every byte.
func roundTrip(t *testing.T, original string) string {
	t.Helper()
	adopted := mustEdit(t, original, adopt.Options{})
	for what, pair := range map[string][2]string{
		"adopting again": {adopted, mustEdit(t, adopted, adopt.Options{})},
		"removing":       {original, mustEdit(t, adopted, adopt.Options{Remove: true})},
		"removing again": {original, mustEdit(t, original, adopt.Options{Remove: true})},
	} {
		if diff := cmp.Diff(pair[0], pair[1]); diff != "" {
			t.Errorf("%s: %s", what, diff)
		}
	}
	return adopted
}

// In these files « and » enclose what adopt adds.
var layouts = map[string]string{
	"no patches and no gates": head + "spec:\n  workers:\n    machineDeployments:\n    - class: a\n«" + gates + "»    - class: b # two\n«" + gates + "  patches:\n" + patch + "»",
	"both lists, with comments": head + `spec:
  patches:
  - name: first
    # its own comment
«` + patch + `»
  # about workers
  workers:
    machineDeployments:
    - class: ${CLUSTER_NAME}-worker
      readinessGates:
      - conditionType: Other
«` + gate + `»      naming: {template: "ü-{{ .random }}"}
    machinePools:
    - class: pools-have-no-gates
status: {}
`,
	"indented lists and a wide step": head + `spec:
    workers:
        machineDeployments:
          -   class: a
«              readinessGates:
                -   conditionType: RegistryPullVerified
    patches:
      -   name: latchkey
          external:
              discoverVariablesExtension: discover-variables-v1.latchkey
              generatePatchesExtension: generate-patches-v1.latchkey
              validateTopologyExtension: validate-topology-v1.latchkey
»`,
	"a dash on its own line":       head + "spec:\n  patches:\n  -\n    name: first\n«" + patch + "»",
	"a script that ends in a hash": head + "spec:\n  patches:\n  - name: first\n    enabledIf: |\n      x\n\n      # text\n«" + patch + "»\n# end\n",
	"a script that keeps blanks":   head + "spec:\n  patches:\n  - name: first\n    enabledIf: |+\n      x\n\n«" + patch + "»  variables: []\n",
	"a placeholder in brackets":    head + "spec:\n  patches:\n  - names: [${A}-x, ${B:={}}]\n«" + patch + "»",
	"a key with no value":          head + "spec:\n  patches: # none yet\n«" + strings.Replace(patch, "latchkey\n", "latchkey # the list was empty\n", 1) + "»  variables: []\n",
	"empty brackets":               head + "spec:\n  patches: [«" + flowPatch + "»]\n",
	"brackets that hold tricks":    head + "spec:\n  patches: [{name: 'it''s }', é: \"\\\"]\", x: don't # }\n    }«, " + flowPatch + "»] # ]\n",
	"a worker in braces":           head + "spec:\n  workers:\n    machineDeployments:\n    - {«\"readinessGates\": [ " + flowGate + " ],»class: a}\n«  patches:\n" + patch + "»",
	"gates shared by an anchor": head + "spec:\n  workers:\n    machineDeployments:\n    - class: a\n      readinessGates: &gates\n      - conditionType: Other\n«" + gate +
		"»    - class: b\n      readinessGates: *gates\n«  patches:\n" + patch + "»",
	"several documents": "# top\n---\nkind: Other\nnote: ClusterClass\n--- # one\n" + head + "spec:\n  a: b\n«  patches:\n" + patch + "»...\n---\nnot: [yaml\n---\n" +
		v1beta1.Replace(head+"spec:\n  a: b\n«  patches:\n"+patch+"»"),
	"a List": "apiVersion: v1\nkind: List\nitems:\n- apiVersion: cluster.x-k8s.io/v1beta2\n  kind: ClusterClass\n  spec:\n    a: b\n«    patches:\n  " +
		strings.TrimSuffix(strings.ReplaceAll(patch, "\n", "\n  "), "  ") + "»- kind: Secret\n",
	"JSON": "{\n\t\"apiVersion\": \"cluster.x-k8s.io/v1beta2\",\n\t\"kind\": \"ClusterClass\",\n\t\"spec\": {\n\t\t«\"patches\": [ " + flowPatch +
		" ],\n\t\t»\"workers\": {\"machineDeployments\": [{\"readinessGates\": [«" + flowGate + "»], \"class\": \"a\"}]}\n\t}\n}\n",
}

func split(layout string) (original, adopted string) {
	for i, part := range strings.Split(strings.ReplaceAll(layout, "»", "«"), "«") {
		if adopted += part; i%2 == 0 {
			original += part
		}
	}
	return original, adopted
}

func TestAdoptAddsItsLinesAndRemoveRestoresEveryByte(t *testing.T) {
	crlf := func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }
	forms := map[string]func(string) string{
		"as it is":         func(text string) string { return text },
		"CRLF with a mark": func(text string) string { return "\ufeff" + crlf(text) },
		"no last newline":  func(text string) string { return strings.TrimSuffix(text, "\n") },
		"UTF-16": func(text string) string {
			encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf(text))
			return encoded
		},
	}
	for name, layout := range layouts {
		original, want := split(layout)
		for form, save := range forms {
			t.Run(name+", "+form, func(t *testing.T) {
				if diff := cmp.Diff(save(want), roundTrip(t, save(original))); diff != "" {
					t.Error(diff)
				}
			})
		}
	}
}

func TestAListWrittenAsNullComesBackAsNull(t *testing.T) {
	if got := roundTrip(t, head+"spec:\n  patches: null # later\n"); !strings.Contains(got, "  patches: # later\n  - name: latchkey") {
		t.Errorf("got:\n%s", got)
	}
}

func TestAPatchThatIsNotLastIsMovedWithItsSettings(t *testing.T) {
	ours := "  # keys\n" + strings.ReplaceAll(patch, "v1.latchkey", "v1.latchkey-eu") + "      settings: {a: b}\n"
	for name, tc := range map[string]struct{ before, after string }{
		"in a block":  {"\n" + ours + "  - name: b\n", "\n  - name: b\n" + ours},
		"in brackets": {" [" + flowPatch + ", {name: b}]\n", " [{name: b}, " + flowPatch + "]\n"},
	} {
		const list = head + "spec:\n  patches:"
		if diff := cmp.Diff(list+tc.after, mustEdit(t, list+tc.before, adopt.Options{})); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestRemoveTakesOutWhatWasWrittenByHand(t *testing.T) {
	const workers = head + "spec:\n  workers:\n    machineDeployments:\n"
	for name, tc := range map[string]struct{ before, after string }{
		"a gate in brackets":     {"    - class: a\n      readinessGates: [ {conditionType: RegistryPullVerified} ]\n", "    - class: a\n"},
		"gates as the first key": {"    - readinessGates:\n" + gate + "      class: a\n", "    - class: a\n"},
		"the first of two gates": {"    - class: a\n" + gates + "      - conditionType: B\n", "    - class: a\n      readinessGates:\n      - conditionType: B\n"},
		"gates last in braces":   {"    - {class: a, readinessGates: [ " + flowGate + " ]}\n", "    - {class: a}\n"},
	} {
		if diff := cmp.Diff(workers+tc.after, mustEdit(t, workers+tc.before, adopt.Options{Remove: true})); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestAClassThatCannotBeEditedIsRefusedByName(t *testing.T) {
	for name, tc := range map[string]struct{ body, want string }{
		"no spec":               {"", "class.yaml:1: ClusterClass ${CLASS}: it has no spec"},
		"bad YAML":              {"spec:\n  a: b: c\n", "class.yaml:6: not valid YAML"},
		"a key twice":           {"spec:\n  patches: []\n  patches: []\n", "a key twice"},
		"a list's placeholder":  {"spec:\n  patches: ${PATCHES}\n", "must be lists that are written out"},
		"a namesake":            {"spec:\n  patches:\n  - name: latchkey\n", "does not call generate-patches-v1"},
		"half a patch":          {"spec:\n  patches:\n  - name: x\n    external: {generatePatchesExtension: generate-patches-v1.latchkey}\n", "must have a discoverVariablesExtension"},
		"v1beta2's field names": {"spec: {a: b}\n---\n" + v1beta1.Replace(head) + "spec:\n  patches:\n" + patch, "class.yaml:7: ClusterClass ${CLASS}: its patch latchkey must have a generateExtension"},
		"gates from elsewhere":  {"x: &g [{conditionType: A}]\nspec:\n  workers:\n    machineDeployments:\n    - readinessGates: *g\n", "YAML anchors"},
		"a value would change":  {"spec:\n  a: |\n    no line break", "does not end in a line break"},
	} {
		if _, err := edit(head+tc.body, adopt.Options{}); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", name, err, tc.want)
		}
	}
}

func TestEveryPublishedClassIsAdoptedWithItsPlaceholders(t *testing.T) {
	for _, template := range []published.Template{
		published.AzureClass, published.AzureRKE2Class, published.AKSClass, published.AKSASOClass, published.OpenStackClass,
		{Module: published.CAPZ, Path: "templates/cluster-template-clusterclass.yaml"},
		{Module: published.CAPZ, Path: "templates/cluster-template-clusterclass-rke2.yaml"},
	} {
		t.Run(filepath.Base(template.Path), func(t *testing.T) {
			dir, err := programs.ModuleDir(template.Module)
			if err != nil {
				t.Fatal(err)
			}
			original, err := os.ReadFile(filepath.Join(dir, template.Path))
			if err != nil {
				t.Fatal(err)
			}
			adopted := roundTrip(t, string(original))
			if strings.Count(adopted, "generate-patches-v1.latchkey") != 1 {
				t.Error("the patch is not there once")
			}
			rest := adopted
			for line := range strings.Lines(string(original)) {
				var found bool
				if _, rest, found = strings.Cut(rest, line); !found {
					t.Fatalf("the line %q is gone", line)
				}
			}

			asJSON, err := yaml.YAMLToJSON([]byte(strings.TrimPrefix(string(original), "---\n")))
			if err != nil {
				t.Fatal(err)
			}
			if !strings.Contains(roundTrip(t, string(asJSON)), `"generate-patches-v1.latchkey"`) {
				t.Error("the class as JSON did not get the patch")
			}
		})
	}
}

func TestADamagedClassIsRefusedOrEditedAndRestored(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"", " ", "\n", "\t", "#", " #", "-", "- ", "[", "]", "{", "}", ",", "'", `"`, ":", "? ", "&a ", "*a", "!!map ", "|", "\u2028", "\ufeff", "é", "${", "---\n"}
	for _, name := range slices.Sorted(maps.Keys(layouts)) {
		original, _ := split(layouts[name])
		for range 300 {
			at := strings.Index(original, "spec") + random.IntN(len(original)-strings.Index(original, "spec"))
			damaged := original[:at] + pieces[random.IntN(len(pieces))] + original[min(at+random.IntN(3), len(original)):]
			adopted, err := edit(damaged, adopt.Options{})
			if err != nil {
				continue
			}
			if restored, err := edit(adopted, adopt.Options{Remove: true}); err != nil || restored != damaged {
				t.Errorf("%v\n%s", err, cmp.Diff(damaged, restored))
			}
		}
	}
}

func FuzzAdopt(f *testing.F) {
	for _, layout := range layouts {
		original, _ := split(layout)
		f.Add(original)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = edit(text, adopt.Options{Remove: true})
		if adopted, err := edit(text, adopt.Options{}); err == nil && mustEdit(t, adopted, adopt.Options{}) != adopted {
			t.Error("adopting again changed the file")
		}
	})
}

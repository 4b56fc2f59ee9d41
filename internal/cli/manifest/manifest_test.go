package manifest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
)

var (
	secretKind  = schema.GroupKind{Kind: "Secret"}
	clusterKind = schema.GroupKind{Group: "cluster.x-k8s.io", Kind: "Cluster"}
)

const (
	secretHead = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: login\n"
	secretYAML = secretHead + "stringData:\n  key: |\n    pä$$\n    ---x\n"
	secretJSON = `{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"key": "pä$$\n---x\n"}}`
	otherJSON  = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "login"}}`

	clusterHead = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nmetadata:\n  name: one\n"
)

func utf16(t *testing.T, text string, order unicode.Endianness, mark unicode.BOMPolicy) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func decode(text string, kind schema.GroupKind, name string, into any) error {
	set, err := manifest.Parse(manifest.File{Name: "in.yaml", Data: []byte(text)})
	if err != nil {
		return err
	}
	o, err := set.Find(kind, "team", name)
	if err != nil {
		return err
	}
	if o == nil {
		return fmt.Errorf("it is not in the input%s", set.Missing(kind, name))
	}
	return o.Decode(into)
}

func TestEveryOrdinaryFormOfAFileGivesTheSameObject(t *testing.T) {
	crlf := strings.ReplaceAll(secretYAML, "\n", "\r\n")
	for name, text := range map[string]string{
		"plain YAML":               secretYAML,
		"a byte order mark":        "\ufeff" + secretYAML,
		"CRLF":                     crlf,
		"CR alone":                 strings.ReplaceAll(secretYAML, "\n", "\r"),
		"PowerShell's redirection": utf16(t, crlf, unicode.LittleEndian, unicode.UseBOM),
		"big-endian UTF-16":        utf16(t, crlf, unicode.BigEndian, unicode.UseBOM),
		"UTF-16 with no mark":      utf16(t, crlf, unicode.LittleEndian, unicode.IgnoreBOM),
		"files that were joined":   "\ufeff" + otherJSON + "\n\ufeff---\n" + secretYAML,
		"markers and comments":     "%YAML 1.1\n--- # first\n# nothing\n---\n---\t\n" + secretYAML + "...\n",
		"JSON":                     secretJSON,
		"JSON after a marker":      "--- " + secretJSON,
		"JSON with tabs":           strings.ReplaceAll(secretJSON, ", ", ",\n\t"),
		"what jq prints":           otherJSON + "\n" + secretJSON,
		"an array":                 "[" + otherJSON + "," + secretJSON + "]",
		"a List in a List":         "apiVersion: v1\nkind: List\nitems:\n- kind: List\n  items:\n  - " + secretJSON,
		"a typed list":             `{"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": {"name": "login"}, "data": {"key": "cMOkJCQKLS0teAo="}}]}`,
		"stringData over data":     secretYAML + "data:\n  key: b2xk\n",
		"wrapped base64":           secretHead + "data:\n  key: |\n    cMOkJCQK\n    LS0teAo=\n",
		"the same object twice":    secretYAML + "---\n" + strings.Replace(secretYAML, "login\n", "login\n  namespace: team\n  uid: a\n", 1),
		"a namesake elsewhere":     secretHead + "  namespace: other\n---\n" + secretYAML,
		"a fault in another kind":  "apiVersion: v1\nkind: Pod\nspec: 1\nspec: 2\n---\n" + secretYAML,
		"values beside objects":    "replicas: 3\n---\n" + secretYAML,
		"what kubectl get prints": strings.Replace(secretYAML, "login\n", `login
  uid: 0b1c
  resourceVersion: "7"
  creationTimestamp: "2025-01-01T00:00:00Z"
  managedFields: [{manager: kubectl}]
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: "{}"
`, 1),
	} {
		t.Run(name, func(t *testing.T) {
			var got, want corev1.Secret
			want.APIVersion, want.Kind, want.Name, want.Data = "v1", "Secret", "login", map[string][]byte{"key": []byte("pä$$\n---x\n")}
			if err := decode(text, secretKind, "login", &got); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestABadSecretIsRefusedWithoutItsValue(t *testing.T) {
	for name, tc := range map[string]struct{ body, want string }{
		"an alias":             {"stringData:\n  key: *HUNTER2\n", "in.yaml:1: not valid YAML"},
		"a tag":                {"stringData:\n  key: !!int HUNTER2\n", "in.yaml:1: not valid YAML"},
		"braces":               {"stringData:\n  key: {{HUNTER2}}\n", "Quote values"},
		"a colon":              {"stringData:\n  key: HUNTER2: x\n", "in.yaml:6: not valid YAML: mapping values"},
		"a dollar in a word":   {"stringData: {key: a${HUNTER2}b}\n", "not valid YAML"},
		"not base64":           {"data:\n  key: HUNTER2!\n", "in.yaml:1: Secret login, key key: the value is not base64"},
		"a dollar in the data": {"data:\n  key: a${HUNTER2}\n", "not base64"},
		"a placeholder":        {"data:\n  key: ${PULL_SECRET_B64}\n", "key key: the placeholder ${PULL_SECRET_B64} is not filled in"},
		"unquoted JSON":        {"stringData:\n  key: {\"password\": \"HUNTER2\"}\n", "key key: the value must be text"},
		"a stray line":         {"HUNTER2: x\n", "a field that a Secret does not have"},
		"a key twice":          {"stringData:\n  key: HUNTER2\n  key: HUNTER2\n", "the key at line 7 is there twice"},
		"SOPS":                 {"sops: {version: 3.9.0}\ndata:\n  key: ENC[HUNTER2]\n", "encrypted with SOPS"},
		"Windows-1252":         {"stringData:\n  key: HUNTER2\xe4\n", "in.yaml:6: the text is neither UTF-8 nor UTF-16"},
		"a copy that differs":  {"stringData: {key: HUNTER2}\n---\n" + secretYAML, "in.yaml:7: Secret login differs from the object of that name at in.yaml:1"},
		"a tab":                {"stringData:\n\tkey: HUNTER2\n", "in.yaml:6: not valid YAML: the line is indented with a tab"},
		"a no-break space":     {"type:\u00a0Opaque\nstringData: {key: HUNTER2}\n", "in.yaml:5: not valid YAML: the line has a no-break space"},
		"a code fence":         {"stringData: {key: HUNTER2}\n```\n", "in.yaml:6: not valid YAML: the line is a Markdown code fence"},
		"another namespace":    {"  namespace: other\n", "The one at in.yaml:1 is in the namespace other"},
	} {
		t.Run(name, func(t *testing.T) {
			err := decode(secretHead+tc.body, secretKind, "login", &corev1.Secret{})
			if err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "HUNTER2") {
				t.Errorf("got %v, want %q and no value", err, tc.want)
			}
		})
	}
}

func TestAPlaceholderIsNamedOnlyWhereItBrokeTheInput(t *testing.T) {
	const script = "spec:\n  topology:\n    variables:\n    - name: commands\n      value: echo ${HOME}\n"
	for name, tc := range map[string]struct{ text, want string }{
		"in a number":        {clusterHead + script + "    controlPlane:\n      replicas: ${COUNT:=1}\n", "spec.topology.controlPlane.replicas: the placeholder ${COUNT}"},
		"in a list's entry":  {clusterHead + script + "    workers:\n      machineDeployments:\n      - replicas: ${WORKERS}\n", "${WORKERS} is not filled in"},
		"in brackets":        {clusterHead + script + "  clusterNetwork:\n    pods:\n      cidrBlocks: [${PODS}]\n", "in.yaml:12: the placeholder ${PODS}"},
		"in the name":        {strings.Replace(clusterHead, "one", "${CLUSTER_NAME}", 1), "${CLUSTER_NAME} is not filled in"},
		"beside a bad value": {clusterHead + script + "    controlPlane:\n      replicas: three\n", "replicas must be a whole number"},
		"beside bad YAML":    {clusterHead + script + "   version: v1\n", "not valid YAML"},
		"beside a typo":      {clusterHead + script + "    versions: v1\n", `in.yaml:1: Cluster one: unknown field "spec.topology.versions"`},
	} {
		t.Run(name, func(t *testing.T) {
			err := decode(tc.text, clusterKind, "one", &clusterv1.Cluster{})
			if err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "HOME") {
				t.Errorf("got %v, want %q and nothing about HOME", err, tc.want)
			}
		})
	}
}

func write(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestAFolderIsReadAtAnyDepthWithoutHiddenAndOtherFiles(t *testing.T) {
	named := func(name string) string { return strings.Replace(secretYAML, "login", name, 1) }
	dir := write(t, map[string]string{
		"a.yaml": named("a"), "deep/er/b.YML": named("b"), "c.json": secretJSON, "values.yaml": "replicas: 3",
		".git/d.yaml": named("d"), "README.md": "{{", "e.yaml.orig": named("e"),
	})
	set, err := manifest.Read([]string{dir, manifest.Stdin}, strings.NewReader(named("piped")))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range set.All(secretKind) {
		o := e.Object()
		got = append(got, o.GetName())
	}
	if diff := cmp.Diff([]string{"a", "b", "login", "piped"}, got); diff != "" {
		t.Error(diff)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestInputThatCannotBeUsedIsRefusedByName(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	dir := write(t, map[string]string{"clouds.yaml": "clouds: {}", "notes/x.txt": "", "bomb.yaml": bomb, "half.yaml": "kind: Cluster",
		"case.yaml": strings.Replace(clusterHead, "Cluster", "cluster", 1),
	})
	for path, want := range map[string]string{
		filepath.Join(dir, "gone.yaml"):   "gone.yaml: no such file",
		filepath.Join(dir, "clouds.yaml"): "clouds.yaml holds no Kubernetes object",
		filepath.Join(dir, "notes"):       "notes: the folder holds no .yaml",
		filepath.Join(dir, "bomb.yaml"):   "excessive aliasing",
		filepath.Join(dir, "half.yaml"):   "half.yaml:1: the object needs both an apiVersion and a kind",
		filepath.Join(dir, "case.yaml"):   `case.yaml:1: "cluster" is not a kind`,
		manifest.Stdin:                    "standard input: the input is larger than 64 MiB",
	} {
		if _, err := manifest.Read([]string{path}, endless{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(secretYAML))
	f.Add([]byte("[" + secretJSON + "]"))
	f.Add([]byte(clusterHead + "spec: [${A}]"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := decode(string(data), secretKind, "login", &corev1.Secret{}); err != nil &&
			!strings.HasPrefix(err.Error(), "in.yaml") && !strings.HasPrefix(err.Error(), "it is not in the input") {
			t.Errorf("the error does not give the file: %v", err)
		}
	})
}

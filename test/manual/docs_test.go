package manual

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	clusterv1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	kjson "sigs.k8s.io/json"
	kustomize "sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/defaults"
	"github.com/capi-latchkey/latchkey/internal/schema"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestEveryYAMLExampleInTheManualIsValid(t *testing.T) {
	t.Chdir(root)
	found := 0
	for _, path := range glob(t, "README.md", "CONTRIBUTING.md", "docs/*.md", "examples/*.md") {
		page := read(t, path)
		for _, block := range Blocks(page, "ya?ml") {
			found++
			before, _, _ := strings.Cut(page, block)
			for document := range strings.SplitSeq(block, "\n---\n") {
				if err := validate(t.Context(), document); err != nil {
					t.Errorf("%s:%d: %v", path, 1+strings.Count(before, "\n"), err)
				}
			}
		}
	}
	if found == 0 {
		t.Error("found no example")
	}
}

func TestAWrongExampleIsNoticed(t *testing.T) {
	for _, document := range []string{
		"- {name: registryAuth, value: {pullSecret: []}}",
		"- {name: registryLogin, value: {}}",
		"- {name: acrPull, value: {identityID: not-an-arm-id}}",
		"workers: {machineDeployments: [{name: a, variables: {overrides: [{name: pullCheck, value: {mode: Maybe}}]}}]}",
		"workers: {machineDeployments: [{class: a, readinessGate: []}]}",
		"patches: [{name: latchkey, external: {generatePatchesExtension: generate-patches.latchkey}}]",
		"patches: [{name: latchkey, external: {settings: {defaults.pullCheck: 'mode: Warn'}}}]",
		"{apiVersion: v1, kind: Secret, stringdata: {}}",
		"a: b: c",
	} {
		if validate(t.Context(), document) == nil {
			t.Errorf("accepted %s", document)
		}
	}
}

func validate(ctx context.Context, document string) error {
	raw, err := yaml.YAMLToJSONStrict([]byte(document))
	if err != nil {
		return err
	}
	value := gjson.ParseBytes(raw)
	return errors.Join(checkShape(value), checkNames(ctx, value, value.IsArray()))
}

func fits[T any](raw string) error {
	var into T
	unknown, err := kjson.UnmarshalStrict([]byte(raw), &into)
	if err = errors.Join(append(unknown, err)...); err != nil {
		return fmt.Errorf("as %T: %w", into, err)
	}
	return nil
}

var (
	objects = map[string]func(string) error{
		"v1 Secret":                                        fits[corev1.Secret],
		"v1 ConfigMap":                                     fits[corev1.ConfigMap],
		"v1 Namespace":                                     fits[corev1.Namespace],
		"cluster.x-k8s.io/v1beta1 Cluster":                 fits[clusterv1beta1.Cluster],
		"cluster.x-k8s.io/v1beta2 Cluster":                 fits[clusterv1.Cluster],
		"cluster.x-k8s.io/v1beta1 ClusterClass":            fits[clusterv1beta1.ClusterClass],
		"cluster.x-k8s.io/v1beta2 ClusterClass":            fits[clusterv1.ClusterClass],
		"runtime.cluster.x-k8s.io/v1beta2 ExtensionConfig": fits[runtimev1.ExtensionConfig],
		"kustomize.config.k8s.io/v1beta1 Kustomization":    fits[kustomize.Kustomization],
	}
	fragments = []func(string) error{
		fits[[]clusterv1.ClusterVariable], fits[clusterv1.Cluster], fits[clusterv1.ClusterSpec], fits[clusterv1.Topology],
		fits[clusterv1.WorkersTopology], fits[[]clusterv1.MachineDeploymentTopology], fits[clusterv1.MachineDeploymentTopology],
		fits[clusterv1.ClusterClass], fits[clusterv1.ClusterClassSpec], fits[clusterv1.WorkersClass], fits[clusterv1beta1.ClusterClassSpec],
		fits[[]clusterv1.MachineDeploymentClass], fits[[]clusterv1.ClusterClassPatch],
		fits[runtimev1.ExtensionConfig], fits[kustomize.Kustomization],
	}
	// otherFiles are the top-level keys of clouds.yaml, clusterctl.yaml and registries.yaml.
	otherFiles = []string{"clouds", "providers", "configs", "mirrors"}
)

// checkShape holds an example against its API type. Of another project's kind or file it can check only the syntax.
func checkShape(value gjson.Result) error {
	if value.Get("kind").Exists() {
		if check := objects[value.Get("apiVersion").Str+" "+value.Get("kind").Str]; check != nil {
			return check(value.Raw)
		}
		return nil
	}
	if slices.ContainsFunc(otherFiles, func(key string) bool { return value.Get(key).Exists() }) ||
		slices.ContainsFunc(fragments, func(check func(string) error) bool { return check(value.Raw) == nil }) {
		return nil
	}
	return errors.New("it is not an object, a list of variables, or a part of a Cluster, a ClusterClass or a kustomization. Check its field names")
}

// checkNames validates Latchkey's variables and handler names wherever they are. A bare list of variables holds only Latchkey's.
func checkNames(ctx context.Context, value gjson.Result, bare bool) (err error) {
	if name := value.Get("name").Str; value.IsObject() && value.Get("value").Exists() && (bare || topology.IsVariable(name)) {
		return schema.Validate(ctx, name, []byte(value.Get("value").Raw))
	}
	for field, handler := range map[string]string{
		"discoverVariablesExtension": v1alpha1.DiscoverVariablesHandler,
		"generatePatchesExtension":   v1alpha1.GeneratePatchesHandler,
		"generateExtension":          v1alpha1.GeneratePatchesHandler,
		"validateExtension":          v1alpha1.ValidateTopologyHandler,
		"validateTopologyExtension":  v1alpha1.ValidateTopologyHandler,
	} {
		if name := value.Get(field); name.Exists() && !strings.HasPrefix(name.Str, handler+".") {
			return fmt.Errorf("%s must start with %s", field, handler)
		}
	}
	var settings map[string]string
	if json.Unmarshal([]byte(value.Get("external.settings").Raw), &settings) == nil {
		d, err := defaults.Of(settings)
		for _, name := range d.Names() {
			_, mergeErr := d.Merge(ctx, name, nil)
			err = errors.Join(err, mergeErr)
		}
		if err != nil {
			return err
		}
	}
	if value.Type == gjson.JSON {
		value.ForEach(func(_, child gjson.Result) bool {
			err = errors.Join(err, checkNames(ctx, child, bare && value.IsArray()))
			return true
		})
	}
	return err
}

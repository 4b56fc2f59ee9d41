package handlers

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/platforms/openstack"
)

var platforms = platform.List{azure.Platform{}, openstack.Platform{}}

// sketch is a file in testdata: what matters of a request, in a few lines.
type sketch struct {
	Variables      map[string]json.RawMessage
	Infrastructure template
	Pools          []struct {
		Kind, Name         string
		Overrides          map[string]json.RawMessage
		Machine, Bootstrap *template
	}
}

type template struct {
	APIVersion, Kind string
	Annotations      map[string]string
	Spec             json.RawMessage
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sketchNames(t testing.TB) []string {
	t.Helper()
	var names []string
	for _, path := range must(filepath.Glob("testdata/*.yaml")) {
		names = append(names, strings.TrimSuffix(filepath.Base(path), ".yaml"))
	}
	if len(names) == 0 {
		t.Fatal("testdata holds no request")
	}
	return names
}

func readSketch(t testing.TB, name string) *sketch {
	t.Helper()
	s := &sketch{}
	if err := yaml.UnmarshalStrict(must(os.ReadFile("testdata/"+name+".yaml")), s); err != nil {
		t.Fatal(err)
	}
	return s
}

// request gives each item a UID that says what it is.
func (s *sketch) request() *runtimehooksv1.GeneratePatchesRequest {
	req := &runtimehooksv1.GeneratePatchesRequest{
		Variables: variables(s.Variables, `{"cluster":{"name":"demo","namespace":"default","topology":{"version":"v1.34.1"}}}`),
	}
	add := func(uid string, t *template, kind, name, path string, variables []runtimehooksv1.Variable) {
		if t == nil {
			return
		}
		object := map[string]any{
			"apiVersion": t.APIVersion, "kind": t.Kind,
			"metadata": map[string]any{"name": strings.ReplaceAll(uid, "/", "-"), "annotations": t.Annotations},
		}
		if t.Spec != nil {
			object["spec"] = map[string]any{"template": map[string]any{"spec": t.Spec}}
		}
		req.Items = append(req.Items, runtimehooksv1.GeneratePatchesRequestItem{
			UID:             types.UID(uid),
			HolderReference: runtimehooksv1.HolderReference{Kind: kind, Namespace: "default", Name: name, FieldPath: path},
			Object:          runtime.RawExtension{Raw: must(json.Marshal(object))},
			Variables:       variables,
		})
	}
	add("infrastructure", &s.Infrastructure, "Cluster", "demo", "spec.infrastructureRef", nil)
	for _, p := range s.Pools {
		kind := cmp.Or(p.Kind, "MachineDeployment")
		v := variables(p.Overrides, `{"`+strings.ToLower(kind[:1])+kind[1:]+`":{"version":"v1.34.1","topologyName":"`+p.Name+`"}}`)
		if kind == "ControlPlane" {
			add("control-plane/bootstrap", p.Bootstrap, "Cluster", "demo", "spec.controlPlaneRef", v)
			add("control-plane/machine", p.Machine, strings.TrimSuffix(p.Bootstrap.Kind, "Template"), "demo-x", "spec.machineTemplate.spec.infrastructureRef", v)
			continue
		}
		add(p.Name+"/bootstrap", p.Bootstrap, kind, "demo-"+p.Name, "spec.template.spec.bootstrap.configRef", v)
		add(p.Name+"/machine", p.Machine, kind, "demo-"+p.Name, "spec.template.spec.infrastructureRef", v)
	}
	return req
}

func variables(values map[string]json.RawMessage, builtin string) []runtimehooksv1.Variable {
	list := []runtimehooksv1.Variable{{Name: runtimehooksv1.BuiltinsName, Value: apiextensionsv1.JSON{Raw: []byte(builtin)}}}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		list = append(list, runtimehooksv1.Variable{Name: name, Value: apiextensionsv1.JSON{Raw: values[name]}})
	}
	return list
}

func generate(t testing.TB, req *runtimehooksv1.GeneratePatchesRequest) *runtimehooksv1.GeneratePatchesResponse {
	t.Helper()
	resp := &runtimehooksv1.GeneratePatchesResponse{}
	New(Options{Platforms: platforms}).GeneratePatches(t.Context(), req, resp)
	return resp
}

// patchesByUID fails the test unless the request is accepted.
func patchesByUID(t testing.TB, req *runtimehooksv1.GeneratePatchesRequest) map[types.UID]json.RawMessage {
	t.Helper()
	resp := generate(t, req)
	if resp.Status != runtimehooksv1.ResponseStatusSuccess {
		t.Fatalf("refused: %s", resp.Message)
	}
	patches := map[types.UID]json.RawMessage{}
	for _, item := range resp.Items {
		patches[item.UID] = item.Patch
	}
	return patches
}

// patched returns what ValidateTopology gets when Latchkey's patch is the last, and the items by UID.
func patched(t testing.TB, req *runtimehooksv1.GeneratePatchesRequest) (*runtimehooksv1.ValidateTopologyRequest, map[types.UID]*runtime.RawExtension) {
	t.Helper()
	patches := patchesByUID(t, req)
	final, objects := &runtimehooksv1.ValidateTopologyRequest{Variables: req.Variables}, map[types.UID]*runtime.RawExtension{}
	for _, item := range req.Items {
		result := &runtimehooksv1.ValidateTopologyRequestItem{HolderReference: item.HolderReference, Object: item.Object, Variables: item.Variables}
		if patch, ok := patches[item.UID]; ok {
			result.Object.Raw = apply(string(patch), item.Object.Raw)
		}
		final.Items, objects[item.UID] = append(final.Items, result), &result.Object
	}
	return final, objects
}

func apply(patch string, object []byte) []byte {
	return must(must(jsonpatch.DecodePatch([]byte(patch))).Apply(object))
}

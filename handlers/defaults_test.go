package handlers

import (
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestADefaultGivesThePatchOfTheSameValueInTheCluster(t *testing.T) {
	moved := 0
	for _, name := range sketchNames(t) {
		req := readSketch(t, name).request()
		want := patchesByUID(t, req)
		req.Settings = map[string]string{}
		req.Variables = slices.DeleteFunc(req.Variables, func(v runtimehooksv1.Variable) bool {
			// An override would now be laid over the value that it replaced.
			overridden := slices.ContainsFunc(req.Items, func(item runtimehooksv1.GeneratePatchesRequestItem) bool {
				return slices.ContainsFunc(item.Variables, func(o runtimehooksv1.Variable) bool { return o.Name == v.Name })
			})
			if overridden || !topology.IsVariable(v.Name) {
				return false
			}
			req.Settings[v1alpha1.DefaultsPrefix+v.Name] = string(v.Value.Raw)
			return true
		})
		moved += len(req.Settings)
		if diff := cmp.Diff(want, patchesByUID(t, req)); diff != "" {
			t.Errorf("%s with %v:\n%s", name, slices.Collect(maps.Keys(req.Settings)), diff)
		}
	}
	if moved == 0 {
		t.Error("no variable was moved")
	}
}

func TestADefaultThatTheClassLacksIsTheExtensionConfigs(t *testing.T) {
	m := newManagement()
	req := &runtimehooksv1.GeneratePatchesRequest{Variables: variables(nil, `{"cluster":{"topology":{"classRef":{"namespace":"default","name":"class"}}}}`)}
	req.Settings = map[string]string{"defaults.registryAuth": "{}"}
	stale, resp := m.options(), &runtimehooksv1.GeneratePatchesResponse{}
	New(stale).GeneratePatches(t.Context(), req, resp)
	wantFailure(t, resp, "registryAuth comes from the ExtensionConfig", "ClusterClass default/class")

	m.class.Spec.Patches[0].External.Settings = req.Settings
	stale.APIReader = m.reader()
	if err := New(stale).confirmDefaults(t.Context(), req); err != nil {
		t.Errorf("with a cache that is behind: %v", err)
	}
}

func TestDefaultsHoldAClusterThatHasNoVariable(t *testing.T) {
	for _, c := range []struct{ key, text, before, after string }{
		{"defaults.registryAuth", "{}", "does not exist", ""},
		{"defaults.pullCheck", "mode: Warn", "images is required", "images is required"},
		{"defaults.pullcheck", "{}", "is not the default of a variable", "is not the default of a variable"},
	} {
		m := newManagement()
		m.breakSource()
		m.cluster.Spec.Topology.Variables = nil
		m.class.Spec.Patches[0].External.Settings = map[string]string{c.key: c.text}
		create, upgrade, after := holdsOf(t, m.options(), &m.cluster)
		wantHold(t, "BeforeClusterCreate", create, c.before)
		wantHold(t, "BeforeClusterUpgrade", upgrade, c.before)
		wantHold(t, "AfterClusterUpgrade", after, c.after)
	}
}

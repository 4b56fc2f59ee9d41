package handlers

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

var addGolden = flag.Bool("add-golden", false, "write the golden file of a request that has none")

// A difference here replaces every user's machines on upgrade. Other output needs a -v2 handler, so
// there is no flag that rewrites a golden file.
func TestTheV1PatchesNeverChange(t *testing.T) {
	for _, name := range sketchNames(t) {
		t.Run(name, func(t *testing.T) {
			got := string(must(json.MarshalIndent(patchesByUID(t, readSketch(t, name).request()), "", "  "))) + "\n"
			path := "testdata/" + name + ".golden.json"
			want, err := os.ReadFile(path)
			if os.IsNotExist(err) && *addGolden {
				want, err = []byte(got), os.WriteFile(path, []byte(got), 0o644)
			}
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(strings.ReplaceAll(string(want), "\r\n", "\n"), got); diff != "" {
				t.Errorf("(-pinned +got):\n%s", diff)
			}
		})
	}
}

func TestItemOrderAndUIDsDoNotChangeThePatches(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 9))
	for _, name := range sketchNames(t) {
		s := readSketch(t, name)
		want := patchesByUID(t, s.request())
		for range 20 {
			req, original := s.request(), map[types.UID]types.UID{}
			random.Shuffle(len(req.Items), func(i, j int) { req.Items[i], req.Items[j] = req.Items[j], req.Items[i] })
			random.Shuffle(len(req.Variables), func(i, j int) { req.Variables[i], req.Variables[j] = req.Variables[j], req.Variables[i] })
			for i := range req.Items {
				uid := types.UID(fmt.Sprint(random.Uint64()))
				original[uid], req.Items[i].UID = req.Items[i].UID, uid
			}
			got := map[types.UID]json.RawMessage{}
			for uid, patch := range patchesByUID(t, req) {
				got[original[uid]] = patch
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatalf("%s (-in order +shuffled):\n%s", name, diff)
			}
		}
	}
}

// holds reports whether after has all of before, with any additions at the ends of lists.
func holds(before, after any) bool {
	switch before := before.(type) {
	case nil:
		return true
	case map[string]any:
		fields, _ := after.(map[string]any)
		for name, value := range before {
			if !holds(value, fields[name]) {
				return false
			}
		}
		return true
	case []any:
		items, _ := after.([]any)
		return len(items) >= len(before) && slices.EqualFunc(before, items[:len(before)], holds)
	default:
		return before == after
	}
}

func TestPatchesKeepAllThatTheClassHas(t *testing.T) {
	for _, name := range sketchNames(t) {
		req := readSketch(t, name).request()
		_, objects := patched(t, req)
		for _, item := range req.Items {
			var before, after any
			if json.Unmarshal(item.Object.Raw, &before) != nil || json.Unmarshal(objects[item.UID].Raw, &after) != nil || !holds(before, after) {
				t.Errorf("%s: %s went from\n%s\nto\n%s", name, item.UID, item.Object.Raw, objects[item.UID].Raw)
			}
		}
	}
}

func TestWhatLivesInTheDerivedSecretDoesNotChangeThePatches(t *testing.T) {
	s := readSketch(t, "azure-kubeadm-v1beta2")
	want := patchesByUID(t, s.request())
	s.Variables[v1alpha1.RegistryAuthVariable] = []byte(`{"delivery":"Both","pullSecrets":[{"name":"a"},{"name":"b","nodes":"Windows"}],
		"mirrors":[{"registry":"docker.io","endpoints":[{"url":"https://mirror.example.com"}]}],
		"certificateAuthorities":[{"registry":"mirror.example.com","secret":{"name":"ca","key":"ca.crt"}}]}`)
	s.Variables[v1alpha1.PullCheckVariable] = []byte(`{"images":[{"image":"other.example.com/probe:2"}],"mode":"Warn","startupTaint":true}`)
	if diff := cmp.Diff(want, patchesByUID(t, s.request())); diff != "" {
		t.Error(diff)
	}
}

func TestNothingIsPatchedWithoutACause(t *testing.T) {
	for name, variables := range map[string]map[string]json.RawMessage{
		"no variable":         nil,
		"another's variable":  {"region": []byte(`"west"`)},
		"live delivery alone": {v1alpha1.RegistryAuthVariable: []byte(`{"pullSecrets":[{"name":"a"}],"delivery":"Live"}`)},
		"the pull check":      {v1alpha1.PullCheckVariable: []byte(`{"images":[{"image":"registry.example.com/probe:1"}]}`)},
		"cloud.conf alone":    {v1alpha1.CloudConfigVariable: []byte(`{}`)},
	} {
		s := readSketch(t, "openstack")
		s.Variables = variables
		if patches := patchesByUID(t, s.request()); len(patches) > 0 {
			t.Errorf("%s: got %s", name, patches)
		}
	}
}

func TestGeneratePatchesRefusesByName(t *testing.T) {
	for _, tc := range []struct {
		name, sketch string
		edit         func(*sketch)
		want         []string
	}{
		{
			"signs of the operating system that disagree", "azure-kubeadm-v1beta2",
			func(s *sketch) {
				s.Pools[1].Bootstrap.Annotations = map[string]string{v1alpha1.OSAnnotation: " Windows "}
			},
			[]string{`MachineDeployment "linux"`, "AzureMachineTemplate linux-machine", "KubeadmConfigTemplate linux-bootstrap"},
		},
		{
			"an operating system that does not exist", "openstack",
			func(s *sketch) { s.Pools[1].Machine.Annotations[v1alpha1.OSAnnotation] = "win" },
			[]string{`"win"`, "windows or linux"},
		},
		{
			"an override of a variable of the whole cluster", "openstack",
			func(s *sketch) {
				s.Pools[1].Overrides = map[string]json.RawMessage{v1alpha1.CloudConfigVariable: []byte("{}")}
			},
			[]string{`MachineDeployment "windows" overrides cloudConfig`},
		},
		{
			"an unknown bootstrap provider", "openstack",
			func(s *sketch) { s.Pools[2].Bootstrap.Kind = "TalosConfigTemplate" },
			[]string{`MachinePool "linux"`, "registryAuth", "TalosConfigTemplate"},
		},
		{
			"an unknown bootstrap provider under live delivery", "openstack",
			func(s *sketch) {
				s.Pools[2].Bootstrap.Kind = "TalosConfigTemplate"
				s.Variables[v1alpha1.RegistryAuthVariable] = []byte(`{"pullSecrets":[{"name":"a"}],"delivery":"Live"}`)
			},
			[]string{`MachinePool "linux"`, "TalosConfigTemplate"},
		},
		{
			"a file of the class at Latchkey's path", "openstack",
			func(s *sketch) {
				s.Pools[1].Bootstrap.Spec = []byte(`{"files":[{"path":"c:\\programdata\\latchkey\\install.ps1"}]}`)
			},
			[]string{"already writes C:/ProgramData/latchkey/install.ps1"},
		},
		{
			"OpenStack's cloudConfig on Azure", "azure-rke2",
			func(s *sketch) { s.Variables[v1alpha1.CloudConfigVariable] = []byte(`{"route": {}}`) },
			[]string{"cloudConfig.route works only on OpenStack", "default/demo"},
		},
		{
			"Azure's cloudConfig on OpenStack", "openstack",
			func(s *sketch) { s.Variables[v1alpha1.CloudConfigVariable] = []byte(`{"azure": {}}`) },
			[]string{"cloudConfig.azure works only on Azure"},
		},
		{
			"acrPull on OpenStack", "openstack",
			func(s *sketch) {
				s.Variables[v1alpha1.ACRPullVariable] = readSketch(t, "aks").Variables[v1alpha1.ACRPullVariable]
			},
			[]string{"acrPull works only on Azure"},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := readSketch(t, tc.sketch)
			tc.edit(s)
			resp := generate(t, s.request())
			if len(resp.Items) > 0 {
				t.Error("a refusal came with patches")
			}
			wantFailure(t, resp, tc.want...)
		})
	}
}

func wantFailure(t *testing.T, resp runtimehooksv1.ResponseObject, words ...string) {
	t.Helper()
	for _, word := range words {
		if resp.GetStatus() != runtimehooksv1.ResponseStatusFailure || !strings.Contains(resp.GetMessage(), word) {
			t.Errorf("got %s %q, want a Failure with %q", resp.GetStatus(), resp.GetMessage(), word)
		}
	}
}

func validate(t *testing.T, req *runtimehooksv1.ValidateTopologyRequest) *runtimehooksv1.ValidateTopologyResponse {
	t.Helper()
	resp := &runtimehooksv1.ValidateTopologyResponse{}
	New(Options{Platforms: platforms}).ValidateTopology(t.Context(), req, resp)
	return resp
}

func TestValidateTopologyAcceptsWhatWasPatched(t *testing.T) {
	for _, name := range sketchNames(t) {
		final, _ := patched(t, readSketch(t, name).request())
		if resp := validate(t, final); resp.Status != runtimehooksv1.ResponseStatusSuccess {
			t.Errorf("%s: %s", name, resp.Message)
		}
	}
}

func TestValidateTopologyNoticesALaterPatch(t *testing.T) {
	const spec = "/spec/template/spec"
	for _, tc := range []struct{ name, item, op, path, value, lost string }{
		{"that replaces the files", "windows/bootstrap", "replace", spec + "/files", `[{"path":"/theirs"}]`, "files"},
		{"that replaces the whole spec", "control-plane/bootstrap", "replace", spec, `{}`, "kubeadmConfigSpec.files"},
		{"that replaces the commands", "linux/bootstrap", "replace", spec + "/preKubeadmCommands", `["theirs"]`, "preKubeadmCommands"},
		{"that replaces the kubelet's flags", "linux/bootstrap", "replace", spec + "/joinConfiguration", `{}`, "kubeletExtraArgs"},
		{"that replaces the identities", "linux/machine", "replace", spec + "/userAssignedIdentities", `[]`, "userAssignedIdentities"},
		{"but not one that only adds", "linux/bootstrap", "add", spec + "/files/0", `{"path":"/theirs"}`, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			final, objects := patched(t, readSketch(t, "azure-kubeadm-v1beta2").request())
			// Cluster API sends only the last patch's variables.
			final.Variables = final.Variables[:1]
			object := objects[types.UID(tc.item)]
			object.Raw = apply(fmt.Sprintf(`[{"op":%q,"path":%q,"value":%s}]`, tc.op, tc.path, tc.value), object.Raw)
			if resp := validate(t, final); tc.lost != "" {
				wantFailure(t, resp, strings.ReplaceAll(tc.item, "/", "-"), tc.lost, "List the latchkey patch last")
			} else if resp.Status != runtimehooksv1.ResponseStatusSuccess {
				t.Error(resp.Message)
			}
		})
	}
}

func TestValidateTopologyRefusesWhatCannotWorkOnWindows(t *testing.T) {
	final, objects := patched(t, readSketch(t, "openstack").request())
	objects["windows/bootstrap"].Raw = apply(`[{"op":"add","path":"/spec/template/spec/format","value":"ignition"}]`, objects["windows/bootstrap"].Raw)
	wantFailure(t, validate(t, final), `MachineDeployment "windows"`, "gnition")
}

func TestDiscoverVariablesOffersEachVariableWithoutDefaults(t *testing.T) {
	resp := &runtimehooksv1.DiscoverVariablesResponse{}
	New(Options{}).DiscoverVariables(t.Context(), &runtimehooksv1.DiscoverVariablesRequest{}, resp)
	var names []string
	for _, v := range resp.Variables {
		names = append(names, v.Name)
		if *v.Required || v.Schema.OpenAPIV3Schema.Description == "" || strings.Contains(string(must(json.Marshal(v))), `"default":`) {
			t.Errorf("%s is required, lacks a description or has a default", v.Name)
		}
	}
	if want := []string{"acrPull", "cloudConfig", "pullCheck", "registryAuth", "windowsCalico", "windowsRuntime"}; !slices.Equal(names, want) {
		t.Errorf("got %v (%s)", names, resp.Message)
	}
}

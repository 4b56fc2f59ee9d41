package e2e

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/test/published"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/topology"
)

const acrControlPlaneID = acrIdentities + "control-plane"

var azureOnly = platform.List{azure.Platform{}}

// capzClass is one of CAPZ's published classes with its Cluster, and an edit to their text.
type capzClass struct {
	class, cluster published.Template
	old, new       string
}

// render adds the opt-in and, unless it is empty, acrPull.
func (c capzClass) render(t *testing.T, acrPull string) (*render.Result, error) {
	t.Helper()
	text, err := published.Read(nil, c.class, c.cluster)
	must(t, err)
	if !bytes.Contains(text, []byte(c.old)) {
		t.Fatalf("%s no longer has %q", c.class.Path, c.old)
	}
	text, err = published.OptIn(bytes.Replace(text, []byte(c.old), []byte(c.new), 1))
	must(t, err)
	if acrPull != "" {
		text, err = published.Apply(text, published.Variable("acrPull", acrPull))
		must(t, err)
	}
	return render.YAML(t.Context(), azureOnly, text)
}

func capzObject(t *testing.T, o runtime.Unstructured) (*topology.Object, []byte) {
	t.Helper()
	raw, err := json.Marshal(o.UnstructuredContent())
	must(t, err)
	return topology.NewObject(raw), raw
}

// withCAPZsDefaults fills the two required names that the published classes leave to CAPZ's
// defaulting webhook, which does not run in the sandbox.
func withCAPZsDefaults(t *testing.T, o *unstructured.Unstructured) *unstructured.Unstructured {
	t.Helper()
	o = o.DeepCopy()
	spec, _ := o.Object["spec"].(map[string]any)
	if o.GetKind() == "AzureManagedControlPlane" && spec["resourceGroupName"] == nil {
		spec["resourceGroupName"] = "default"
	}
	subnets, _, err := unstructured.NestedFieldNoCopy(spec, "networkSpec", "subnets")
	must(t, err)
	list, _ := subnets.([]any)
	for _, subnet := range list {
		if group, ok := subnet.(map[string]any)["securityGroup"].(map[string]any); ok {
			group["name"] = "default"
		}
	}
	return o
}

// passCAPZsCRDs has a real API server check each of CAPZ's objects, and refuse fields that it would drop.
func passCAPZsCRDs(t *testing.T, r *render.Result) {
	t.Helper()
	s := sandboxtest.Shared(t)
	checked := 0
	for _, o := range r.Objects {
		if strings.HasPrefix(o.GetKind(), "Azure") {
			checked++
			must(t, s.Client.Create(t.Context(), withCAPZsDefaults(t, o), client.DryRunAll, client.FieldValidation("Strict")))
		}
	}
	if checked < 3 {
		t.Errorf("only %d objects are CAPZ's", checked)
	}
}

func TestCAPZsClassesGiveWorkersTheIdentityAndLeaveTheControlPlaneAlone(t *testing.T) {
	t.Parallel()
	const workers = "      machineDeployments:\n"
	for name, c := range map[string]capzClass{
		"kubeadm": {
			class:   published.Template{Module: published.CAPZ, Path: "templates/cluster-template-clusterclass.yaml"},
			cluster: published.Template{Module: published.CAPZ, Path: "templates/cluster-template-topology.yaml"},
		},
		"Windows": {published.AzureClass, published.AzureCluster, workers, workers + "      - {class: demo-worker-win, name: win}\n"},
		"RKE2":    {class: published.AzureRKE2Class, cluster: published.AzureRKE2Cluster},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := c.render(t, "{identityID: "+acrIdentityID+"}"); err == nil || !strings.Contains(err.Error(), "acceptNodeIdentityChange") {
				t.Errorf("workers with no identity got one without consent: %v", err)
			}
			before, err := c.render(t, "")
			must(t, err)
			after, err := c.render(t, "{identityID: "+acrIdentityID+", acceptNodeIdentityChange: true}")
			must(t, err)

			for _, pair := range [][2]*unstructured.Unstructured{
				{before.ControlPlane, after.ControlPlane}, {before.Pools[0].Machine, after.Pools[0].Machine}, {before.Infrastructure, after.Infrastructure},
			} {
				_, was := capzObject(t, pair[0])
				if _, is := capzObject(t, pair[1]); !bytes.Equal(was, is) {
					t.Errorf("%s changed from\n%s\nto\n%s", pair[0].GetKind(), was, is)
				}
			}
			for _, p := range after.View.Pools[1:] {
				if got := p.Machine.Get("userAssignedIdentities", "0", "providerID").String(); got != acrIdentityID {
					t.Errorf("%s has the identity %q", p, got)
				}
				if _, ok := p.Bootstrap.KubeletArg("image-credential-provider-config"); !ok {
					t.Errorf("%s lacks the kubelet's flag", p)
				}
				if first := p.Bootstrap.Get("files", "0", "contentFrom", "secret", "key").String(); first != "worker-node-azure.json" {
					t.Errorf("the first file of %s is from %q, not CAPZ's azure.json", p, first)
				}
				file, err := after.File(t.Context(), "acr.json", p.Name)
				if err != nil || !bytes.Contains(file.Content, []byte(acrIdentityID)) {
					t.Errorf("%s: acr.json is %s: %v", p, file.Content, err)
				}
			}
			passCAPZsCRDs(t, after)
		})
	}
}

func TestCAPZsAKSClassesRenderOnceTheirControlPlaneHasAnIdentity(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		class capzClass
		field []string
	}{
		"managed": {
			capzClass{
				published.AKSClass, published.AKSCluster, "      location:",
				"      identity: {type: UserAssigned, userAssignedIdentityResourceID: " + acrControlPlaneID + "}\n      location:",
			},
			[]string{"kubeletUserAssignedIdentity"},
		},
		"ASO": {
			capzClass{
				published.AKSASOClass, published.AKSASOCluster, "type: SystemAssigned",
				"{type: UserAssigned, userAssignedIdentities: [{reference: {armId: " + acrControlPlaneID + "}}]}",
			},
			[]string{"resources", "0", "spec", "identityProfile", "kubeletidentity", "resourceReference", "armId"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			variable := "{identityID: " + acrIdentityID + "}"
			asPublished := capzClass{class: tc.class.class, cluster: tc.class.cluster}
			if _, err := asPublished.render(t, variable); err == nil || !strings.Contains(err.Error(), "no user-assigned control-plane identity") {
				t.Errorf("as published: %v", err)
			}
			r, err := tc.class.render(t, variable)
			must(t, err)
			if controlPlane, raw := capzObject(t, r.ControlPlane); controlPlane.Get(tc.field...).String() != acrIdentityID {
				t.Errorf("the kubelet identity is missing from %s", raw)
			}
			passCAPZsCRDs(t, r)
		})
	}
}

func TestTheAzureExamplesPassCAPZsCRDs(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"azure", "aks"} {
		t.Run(name, func(t *testing.T) {
			r, err := render.Paths(t.Context(), azureOnly, "../../examples/"+name)
			must(t, err)
			passCAPZsCRDs(t, r)
		})
	}
}

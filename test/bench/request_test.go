package bench

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/platforms/openstack"
	"github.com/capi-latchkey/latchkey/test/published"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	identity = "/subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/ids/providers/Microsoft.ManagedIdentity/userAssignedIdentities/pull"
	acrPull  = "{identityID: " + identity + ", acceptNodeIdentityChange: true}"

	registryAuth = `{pullSecrets: [{name: pull-secret}],
		mirrors: [{registry: docker.io, endpoints: [{url: "https://mirror.example.com/v2/hub", overridePath: true}]}],
		certificateAuthorities: [{registry: mirror.example.com, secret: {name: registry-ca, key: ca.crt}}]}`
)

var platforms = platform.List{azure.Platform{}, openstack.Platform{}}

// publishedStream returns CAPZ's class, and a Cluster whose pools are Linux and Windows in turn.
func publishedStream(t testing.TB, pools int, edits ...published.Edit) []byte {
	t.Helper()
	for i := 1; i < pools; i++ {
		edits = append(edits, published.Edit{
			Object: "Cluster", Path: "/spec/topology/workers/machineDeployments/-",
			Value: fmt.Sprintf("{name: md-%d, class: %s, replicas: 1}", i, []string{"demo-worker", "demo-worker-win"}[i%2]),
		})
	}
	stream, err := published.Read(nil, published.AzureClass, published.AzureCluster)
	must(t, err)
	stream, err = published.OptIn(stream)
	must(t, err)
	stream, err = published.Apply(stream, edits...)
	must(t, err)
	return stream
}

// renderPublished runs Cluster API's patch engine on a publishedStream.
func renderPublished(t testing.TB, pools int, edits ...published.Edit) *render.Result {
	t.Helper()
	r, err := render.YAML(t.Context(), platforms, publishedStream(t, pools, edits...))
	must(t, err)
	return r
}

// newRequest returns what GeneratePatches gets once the class's own patches have run.
func newRequest(t testing.TB, pools int) *runtimehooksv1.GeneratePatchesRequest {
	t.Helper()
	r := renderPublished(t, pools)
	cluster, version := r.Cluster, r.Cluster.Spec.Topology.Version
	req := &runtimehooksv1.GeneratePatchesRequest{Variables: []runtimehooksv1.Variable{
		variable(v1alpha1.RegistryAuthVariable, sure(yaml.YAMLToJSON([]byte(registryAuth)))),
		variable(v1alpha1.ACRPullVariable, sure(yaml.YAMLToJSON([]byte(acrPull)))),
		builtin(runtimehooksv1.Builtins{Cluster: &runtimehooksv1.ClusterBuiltins{
			Name: cluster.Name, Namespace: cluster.Namespace, UID: uuid.NewUUID(),
			Topology: &runtimehooksv1.ClusterTopologyBuiltins{Version: version, Class: r.Class.Name},
			Network:  &runtimehooksv1.ClusterNetworkBuiltins{Pods: cluster.Spec.ClusterNetwork.Pods.CIDRBlocks},
		}}),
	}}
	add := func(template, holder *unstructured.Unstructured, path string, variables ...runtimehooksv1.Variable) {
		req.Items = append(req.Items, runtimehooksv1.GeneratePatchesRequestItem{
			UID: uuid.NewUUID(), Object: runtime.RawExtension{Raw: sure(json.Marshal(template.Object))}, Variables: variables,
			HolderReference: runtimehooksv1.HolderReference{
				APIVersion: holder.GetAPIVersion(), Kind: holder.GetKind(), Namespace: holder.GetNamespace(), Name: holder.GetName(), FieldPath: path,
			},
		})
	}
	add(templateOf(r.Infrastructure), r.Objects[0], "spec.infrastructureRef")
	for _, p := range r.Pools {
		if p.Kind == topology.ControlPlane {
			facts := builtin(runtimehooksv1.Builtins{ControlPlane: &runtimehooksv1.ControlPlaneBuiltins{Name: p.Object.GetName(), Version: version}})
			add(templateOf(p.Object), r.Objects[0], "spec.controlPlaneRef", facts)
			add(p.Machine, p.Object, "spec.machineTemplate.infrastructureRef", facts)
			continue
		}
		facts := builtin(runtimehooksv1.Builtins{MachineDeployment: &runtimehooksv1.MachineDeploymentBuiltins{
			Name: p.Object.GetName(), TopologyName: p.Name, Class: "demo-worker", Version: version, Replicas: new(int64(1)),
			Metadata:          &runtimehooksv1.ObjectMeta{Labels: p.Object.GetLabels()},
			Bootstrap:         &runtimehooksv1.MachineBootstrapBuiltins{ConfigRef: &runtimehooksv1.MachineBootstrapConfigRefBuiltins{Name: p.Bootstrap.GetName()}},
			InfrastructureRef: &runtimehooksv1.MachineInfrastructureRefBuiltins{Name: p.Machine.GetName()},
		}})
		add(p.Bootstrap, p.Object, "spec.template.spec.bootstrap.configRef", facts)
		add(p.Machine, p.Object, "spec.template.spec.infrastructureRef", facts)
	}
	return req
}

// newDefaultedRequest is newRequest for a Cluster that has none of Latchkey's variables, because its class gives them.
func newDefaultedRequest(t testing.TB, pools int) *runtimehooksv1.GeneratePatchesRequest {
	t.Helper()
	req := newRequest(t, pools)
	req.Variables = slices.DeleteFunc(req.Variables, func(v runtimehooksv1.Variable) bool { return topology.IsVariable(v.Name) })
	req.Settings = map[string]string{
		v1alpha1.DefaultsPrefix + v1alpha1.RegistryAuthVariable: registryAuth,
		v1alpha1.DefaultsPrefix + v1alpha1.ACRPullVariable:      acrPull,
	}
	return req
}

// templateOf returns the patched template from which Cluster API made the object.
func templateOf(o *unstructured.Unstructured) *unstructured.Unstructured {
	template := o.DeepCopy()
	template.SetKind(o.GetKind() + "Template")
	for _, field := range []string{"version", "replicas", "machineTemplate"} {
		unstructured.RemoveNestedField(template.Object, "spec", field)
	}
	template.Object["spec"] = map[string]any{"template": map[string]any{"spec": template.Object["spec"]}}
	return template
}

func variable(name string, value []byte) runtimehooksv1.Variable {
	return runtimehooksv1.Variable{Name: name, Value: apiextensionsv1.JSON{Raw: value}}
}

func builtin(facts runtimehooksv1.Builtins) runtimehooksv1.Variable {
	return variable(runtimehooksv1.BuiltinsName, sure(json.Marshal(facts)))
}

package topology_test

import (
	"encoding/json"
	"fmt"

	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/topology"
)

// A platform reads a hook's request as pools, edits their templates, and gets the patches back.
func ExampleReadRequest() {
	req := &runtimehooksv1.GeneratePatchesRequest{}
	if err := yaml.Unmarshal([]byte(`
variables:
- {name: builtin, value: {cluster: {namespace: team, name: prod, topology: {version: v1.34.1}}}}
items:
- uid: infrastructure
  holderReference: {kind: Cluster, name: prod, fieldPath: spec.infrastructureRef}
  object: {kind: ExampleClusterTemplate}
- uid: control-plane
  holderReference: {kind: Cluster, name: prod, fieldPath: spec.controlPlaneRef}
  object: {kind: ExampleManagedControlPlaneTemplate}
- uid: bootstrap
  holderReference: {kind: MachineDeployment, name: prod-workers, fieldPath: spec.template.spec.bootstrap.configRef}
  variables: [{name: builtin, value: {machineDeployment: {topologyName: workers}}}]
  object:
    apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
    kind: KubeadmConfigTemplate
    metadata: {name: workers}
    spec: {template: {spec: {preKubeadmCommands: [echo first]}}}
- uid: machine
  holderReference: {kind: MachineDeployment, name: prod-workers, fieldPath: spec.template.spec.infrastructureRef}
  variables: [{name: builtin, value: {machineDeployment: {topologyName: workers}}}]
  object: {kind: ExampleMachineTemplate}
`), req); err != nil {
		panic(err)
	}
	r, err := topology.ReadRequest(req, func(*topology.Object) topology.Traits { return topology.Traits{} })
	if err != nil {
		panic(err)
	}
	for _, p := range r.Pools {
		if p.Kind == topology.MachineDeployment {
			fmt.Println(p, "runs", p.OS, "with", p.Provider)
			p.Bootstrap.RunBeforeJoin("echo second")
		}
	}

	patches, err := r.Patches()
	if err != nil {
		panic(err)
	}
	var operations []struct{ Op, Path string }
	if err := json.Unmarshal(patches[0].Patch, &operations); err != nil {
		panic(err)
	}
	fmt.Println(patches[0].UID, operations[0])
	// Output:
	// MachineDeployment "workers" runs linux with kubeadm
	// bootstrap {add /spec/template/spec/preKubeadmCommands/-}
}

// A template and the object that is made from it are read with the same path.
func ExampleObject_Get() {
	template := topology.NewObject([]byte(`{"kind": "ExampleMachineTemplate", "spec": {"template": {"spec": {"size": "large"}}}}`))
	machine := topology.NewObject([]byte(`{"kind": "ExampleMachine", "spec": {"size": "large"}}`))
	for _, o := range []*topology.Object{template, machine} {
		fmt.Println(o.Is("ExampleMachine"), o.Get("size").String(), o.Get("no", "such", "field").Exists())
	}
	// Output:
	// true large false
	// true large false
}

// An override replaces the Cluster's whole variable, and "enabled: false" takes the pool out.
func ExamplePool_Override() {
	c := &topology.Cluster{}
	if err := c.SetVariable("pullCheck", []byte(`{"images": [{"image": "registry.example.com/probe:1"}]}`)); err != nil {
		panic(err)
	}
	p := &topology.Pool{Kind: topology.MachineDeployment, Name: "workers", Variables: c.Variables}
	if err := p.Override("pullCheck", []byte(`{"enabled": false}`)); err != nil {
		panic(err)
	}
	fmt.Println(c.Uses("pullCheck"), p.Variables.PullCheck != nil)
	// Output: true false
}

package render

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/exp/topology/scope"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/wave"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// Result is what Cluster API would make of one Cluster. It is not safe for concurrent use.
type Result struct {
	// Cluster has its variables defaulted and its references set.
	Cluster *clusterv1.Cluster
	Class   *clusterv1.ClusterClass

	Infrastructure, ControlPlane *unstructured.Unstructured
	// Pools are in the topology's order, the control plane first. A control plane without machines is not a pool.
	Pools []*PoolObjects
	// Objects are all of them: the Cluster, the infrastructure cluster, and then pool by pool.
	// They have no owner references, since nothing has a UID yet.
	Objects []*unstructured.Unstructured

	// View is the Cluster as the controllers would see it. It is nil if the Cluster does not use Latchkey.
	View *topology.Cluster
	// Warnings are what the user should know although the input is valid.
	Warnings []string
	// Skipped are those of them that tell of another extension's patch.
	Skipped []string

	deriver derive.Deriver
	input   Input
	// object is the Cluster as it was written.
	object  *manifest.Object
	store   *store
	sources *source.Set
}

// PoolObjects are the objects of one pool.
type PoolObjects struct {
	Kind topology.PoolKind
	Name string
	// Object is the control plane, the MachineDeployment or the MachinePool.
	Object *unstructured.Unstructured
	// Machine and Bootstrap are templates, except in a MachinePool. The control plane is its own Bootstrap.
	Machine, Bootstrap *unstructured.Unstructured
}

// Pool returns the pool of that kind and name, or nil. A nil Result has no pools.
func (r *Result) Pool(kind topology.PoolKind, name string) *PoolObjects {
	if r == nil {
		return nil
	}
	for _, p := range r.Pools {
		if p.Kind == kind && p.Name == name {
			return p
		}
	}
	return nil
}

// YAML returns the objects as one stream.
func (r *Result) YAML() ([]byte, error) {
	var stream []byte
	for _, o := range r.Objects {
		document, err := yaml.Marshal(o.Object)
		if err != nil {
			return nil, fmt.Errorf("encoding %s %s: %w", o.GetKind(), o.GetName(), err)
		}
		stream = append(append(stream, "---\n"...), document...)
	}
	return stream, nil
}

func (r *Result) take(ctx context.Context, desired *scope.ClusterState) (err error) {
	add := func(o *unstructured.Unstructured) *unstructured.Unstructured {
		o.SetOwnerReferences(nil)
		delete(o.Object, "status")
		if len(o.GetAnnotations()) == 0 {
			o.SetAnnotations(nil)
		}
		r.Objects = append(r.Objects, o)
		r.store.put(o)
		return o
	}
	addTyped := func(o client.Object, kind string) *unstructured.Unstructured {
		converted, e := coreObject(o, kind)
		if e != nil {
			err = e
			return nil
		}
		return add(converted)
	}
	addHealthCheck := func(check *clusterv1.MachineHealthCheck) {
		if check != nil {
			addTyped(check, "MachineHealthCheck")
		}
	}

	r.Cluster = desired.Cluster
	addTyped(r.Cluster, clusterv1.ClusterKind)
	r.Infrastructure, r.ControlPlane = add(desired.InfrastructureCluster), add(desired.ControlPlane.Object)
	if machine := desired.ControlPlane.InfrastructureMachineTemplate; machine != nil {
		r.Pools = append(r.Pools, &PoolObjects{topology.ControlPlane, topology.ControlPlaneName, r.ControlPlane, add(machine), r.ControlPlane})
	}
	addHealthCheck(desired.ControlPlane.MachineHealthCheck)

	workers := &r.Cluster.Spec.Topology.Workers
	for i := range workers.MachineDeployments {
		kind, name := topology.MachineDeployment, workers.MachineDeployments[i].Name
		md := desired.MachineDeployments[name]
		r.Pools = append(r.Pools, &PoolObjects{kind, name, addTyped(md.Object, string(kind)), add(md.InfrastructureMachineTemplate), add(md.BootstrapTemplate)})
		addHealthCheck(md.MachineHealthCheck)
	}
	for i := range workers.MachinePools {
		kind, name := topology.MachinePool, workers.MachinePools[i].Name
		mp := desired.MachinePools[name]
		r.Pools = append(r.Pools, &PoolObjects{kind, name, addTyped(mp.Object, string(kind)), add(mp.InfrastructureMachinePoolObject), add(mp.BootstrapObject)})
	}
	if err != nil {
		return err
	}
	return r.loadView(ctx)
}

func (r *Result) loadView(ctx context.Context) error {
	r.store.putClass(r.Class)
	// The input may hold the live infrastructure cluster, whose status has the IDs that a cloud config needs.
	live, err := r.input.set.Find(r.Infrastructure.GroupVersionKind().GroupKind(), r.Cluster.Namespace, r.Infrastructure.GetName())
	if err != nil {
		return err
	}
	if live != nil && live.Object["status"] != nil {
		provisioned := r.Infrastructure.DeepCopy()
		provisioned.Object["status"] = live.Object["status"]
		r.store.put(provisioned)
	}
	loaded, err := cluster.Load(ctx, r.store, r.Cluster, r.deriver.Platforms)
	if err := cmp.Or(err, loaded.Problem()); err != nil {
		return err
	}
	if r.View = loaded.Topology; r.View != nil {
		r.Warnings = append(r.Warnings, r.deriver.Warnings(r.View)...)
		r.warnOfSources(ctx)
		r.Warnings = append(r.Warnings, wave.Warnings(ctx, loaded, r.Sources())...)
		for _, p := range r.View.Pools {
			for _, note := range registry.IdentityNotes(ctx, p, r.Sources()) {
				r.warn(note)
			}
		}
	}
	return nil
}

// ExpectsExternal reports whether the Cluster may have Windows nodes without a Machine. View must not be nil.
func (r *Result) ExpectsExternal() bool {
	return r.View.ExternalWindows().Provider == topology.RKE2 && r.deriver.Input(r.View).ExpectsWindows()
}

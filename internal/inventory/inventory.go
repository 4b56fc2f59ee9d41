// Package inventory builds the topology view of a Cluster from the objects that exist, where a
// topology hook builds it from a request.
package inventory

import (
	"context"
	"fmt"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// OptedIn reports whether the class has Latchkey's patch.
func OptedIn(class *clusterv1.ClusterClass) bool {
	return slices.ContainsFunc(class.Spec.Patches, func(patch clusterv1.ClusterClassPatch) bool {
		if patch.External == nil {
			return false
		}
		extension, ok := strings.CutPrefix(patch.External.GeneratePatchesExtension, v1alpha1.GeneratePatchesHandler+".")
		return ok && strings.Contains(extension, v1alpha1.ExtensionName)
	})
}

// NamesVariables reports whether the Cluster or a pool sets a variable with one of Latchkey's names.
// A Cluster that does not has no use for Latchkey, whatever its class says.
func NamesVariables(cluster *clusterv1.Cluster) bool {
	ours := func(variables []clusterv1.ClusterVariable) bool {
		return slices.ContainsFunc(variables, func(v clusterv1.ClusterVariable) bool { return topology.IsVariable(v.Name) })
	}
	return ours(cluster.Spec.Topology.Variables) ||
		slices.ContainsFunc(declaredPools(cluster), func(p declaredPool) bool { return ours(p.overrides) })
}

// Class returns the Cluster's class if it has Latchkey's patch, and otherwise nil. It belongs to the
// reader's cache and must not be changed.
func Class(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster) (*clusterv1.ClusterClass, error) {
	if !cluster.Spec.Topology.IsDefined() {
		return nil, nil
	}
	class := &clusterv1.ClusterClass{}
	if err := reader.Get(ctx, cluster.GetClassKey(), class, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("reading ClusterClass %s: %w", cluster.GetClassKey(), err)
	}
	if !OptedIn(class) {
		return nil, nil
	}
	return class, nil
}

// Load returns the view of a Cluster, or nil if it sets none of Latchkey's variables or its class lacks
// the patch. A pool whose objects have not been created has no OS, no Provider and no templates.
func Load(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster, inspect topology.Inspector) (*topology.Cluster, error) {
	if !NamesVariables(cluster) {
		return nil, nil
	}
	class, err := Class(ctx, reader, cluster)
	if class == nil {
		return nil, err
	}
	c, err := Variables(cluster)
	if err != nil {
		return nil, err
	}
	l := &loader{reader: reader, cluster: cluster, class: class, inspect: inspect}
	if err := l.load(ctx, c); err != nil {
		return nil, err
	}
	return c, nil
}

// Variables returns what the Cluster object alone says: the variables, and pools without templates.
// It lists a control plane even where that has no machines.
func Variables(cluster *clusterv1.Cluster) (*topology.Cluster, error) {
	network := cluster.Spec.ClusterNetwork
	c := &topology.Cluster{
		Namespace:      cluster.Namespace,
		Name:           cluster.Name,
		Version:        cluster.Spec.Topology.Version,
		CIDRs:          slices.Concat(network.Pods.CIDRBlocks, network.Services.CIDRBlocks),
		Infrastructure: &topology.Object{},
		ControlPlane:   &topology.Object{},
	}
	for _, v := range cluster.Spec.Topology.Variables {
		if err := c.SetVariable(v.Name, v.Value.Raw); err != nil {
			return nil, problem.Wrap(v1alpha1.TopologyInvalidReason, err)
		}
	}
	for _, declared := range declaredPools(cluster) {
		p := &topology.Pool{Kind: declared.kind, Name: declared.name, Version: c.Version, Variables: c.Variables}
		for _, v := range declared.overrides {
			if err := p.Override(v.Name, v.Value.Raw); err != nil {
				return nil, problem.Wrap(v1alpha1.TopologyInvalidReason, err)
			}
		}
		c.AddPool(p)
	}
	return c, nil
}

// PoolOf returns the pool that a Machine, a MachineSet, a MachineDeployment or a MachinePool belongs to,
// or nil if it is not part of the topology.
func PoolOf(c *topology.Cluster, labels map[string]string) *topology.Pool {
	if _, ok := labels[clusterv1.MachineControlPlaneLabel]; ok {
		return c.Pool(topology.ControlPlane, topology.ControlPlaneName)
	}
	if name, ok := labels[clusterv1.ClusterTopologyMachineDeploymentNameLabel]; ok {
		return c.Pool(topology.MachineDeployment, name)
	}
	return c.Pool(topology.MachinePool, labels[clusterv1.ClusterTopologyMachinePoolNameLabel])
}

type declaredPool struct {
	kind      topology.PoolKind
	name      string
	overrides []clusterv1.ClusterVariable
}

func declaredPools(cluster *clusterv1.Cluster) []declaredPool {
	t := &cluster.Spec.Topology
	pools := []declaredPool{{topology.ControlPlane, topology.ControlPlaneName, t.ControlPlane.Variables.Overrides}}
	for i := range t.Workers.MachineDeployments {
		md := &t.Workers.MachineDeployments[i]
		pools = append(pools, declaredPool{topology.MachineDeployment, md.Name, md.Variables.Overrides})
	}
	for i := range t.Workers.MachinePools {
		mp := &t.Workers.MachinePools[i]
		pools = append(pools, declaredPool{topology.MachinePool, mp.Name, mp.Variables.Overrides})
	}
	return pools
}

package cluster

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// AnyVariable stands for all of Latchkey's variables.
const AnyVariable = ""

// Declared is the one rule for whether a Cluster uses a variable. It returns nil unless the Cluster or
// a pool has the variable switched on, and the class has Latchkey's patch. For AnyVariable it is enough
// that one is named.
//
// The result is what the Cluster object alone says: that variable and no other, and pools without
// templates. Where one value cannot be used, it has the rest, and comes with a Problem.
func Declared(ctx context.Context, reader client.Reader, object *clusterv1.Cluster, variable string) (*topology.Cluster, error) {
	c, _, err := declared(ctx, reader, object, variable)
	return c, err
}

func declared(ctx context.Context, reader client.Reader, object *clusterv1.Cluster, variable string) (*topology.Cluster, *clusterv1.ClusterClass, error) {
	if !Names(object, variable) {
		return nil, nil, nil
	}
	// Another class may have a variable of the same name, with another schema.
	class, version, err := optedIn(ctx, reader, object)
	if version == 0 {
		return nil, nil, err
	}
	network := object.Spec.ClusterNetwork
	c := &topology.Cluster{
		Namespace:      object.Namespace,
		Name:           object.Name,
		Version:        object.Spec.Topology.Version,
		HandlerVersion: version,
		CIDRs:          slices.Concat(network.Pods.CIDRBlocks, network.Services.CIDRBlocks),
		Infrastructure: kindOf(class.Spec.Infrastructure.TemplateRef),
		ControlPlane:   kindOf(class.Spec.ControlPlane.TemplateRef),
	}
	set := func(variables []clusterv1.ClusterVariable, take func(string, []byte) error) {
		for _, v := range variables {
			if selects(variable, v) {
				err = cmp.Or(err, take(v.Name, v.Value.Raw))
			}
		}
	}
	set(object.Spec.Topology.Variables, c.SetVariable)
	for p, overrides := range Overrides(object) {
		p.Version, p.Variables = c.Version, c.Variables
		set(overrides, p.Override)
		c.AddPool(p)
	}
	if err == nil && variable != AnyVariable && !c.Uses(variable) {
		return nil, nil, nil
	}
	return c, class, problem.Wrap(v1alpha1.TopologyInvalidReason, err)
}

// Names reports whether the Cluster or a pool has a value for the variable, whatever its class says.
func Names(object *clusterv1.Cluster, variable string) bool {
	named := func(v clusterv1.ClusterVariable) bool { return selects(variable, v) }
	for _, overrides := range Overrides(object) {
		if slices.ContainsFunc(overrides, named) {
			return true
		}
	}
	return slices.ContainsFunc(object.Spec.Topology.Variables, named)
}

func selects(variable string, v clusterv1.ClusterVariable) bool {
	return v.Name == variable || variable == AnyVariable && topology.IsVariable(v.Name)
}

// Overrides yields each pool of the Cluster's topology, with only its kind and name, and its overrides.
// It yields a control plane even where that has no machines.
func Overrides(object *clusterv1.Cluster) iter.Seq2[*topology.Pool, []clusterv1.ClusterVariable] {
	return func(yield func(*topology.Pool, []clusterv1.ClusterVariable) bool) {
		t := &object.Spec.Topology
		more := yield(&topology.Pool{Kind: topology.ControlPlane, Name: topology.ControlPlaneName}, t.ControlPlane.Variables.Overrides)
		for i := range t.Workers.MachineDeployments {
			md := &t.Workers.MachineDeployments[i]
			more = more && yield(&topology.Pool{Kind: topology.MachineDeployment, Name: md.Name}, md.Variables.Overrides)
		}
		for i := range t.Workers.MachinePools {
			mp := &t.Workers.MachinePools[i]
			more = more && yield(&topology.Pool{Kind: topology.MachinePool, Name: mp.Name}, mp.Variables.Overrides)
		}
	}
}

// kindOf stands for the object that will be made from a template.
func kindOf(template clusterv1.ClusterClassTemplateReference) *topology.Object {
	return &topology.Object{APIVersion: template.APIVersion, Kind: strings.TrimSuffix(template.Kind, clusterv1.TemplateSuffix)}
}

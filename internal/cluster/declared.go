package cluster

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/defaults"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// AnyVariable stands for all of Latchkey's variables.
const AnyVariable = ""

// Declared is the one rule for whether a Cluster uses a variable. It returns nil unless the Cluster, a
// pool or a default has the variable switched on, and the class has Latchkey's patch. For AnyVariable it is
// enough that one is named.
//
// The result is what the Cluster and its class alone say: that variable and no other, and pools without
// templates. Where one value cannot be used, it has the rest, and comes with a Problem.
func Declared(ctx context.Context, reader client.Reader, object *clusterv1.Cluster, variable string) (*topology.Cluster, error) {
	c, _, err := declared(ctx, reader, object, variable)
	return c, err
}

func declared(ctx context.Context, reader client.Reader, object *clusterv1.Cluster, variable string) (*topology.Cluster, *clusterv1.ClusterClass, error) {
	if !object.Spec.Topology.IsDefined() {
		return nil, nil, nil
	}
	// Another class may have a variable of the same name, with another schema.
	class, version, err := optedIn(ctx, reader, object)
	if version == 0 {
		// A class that cannot be read may hold a default, but that must not stall a Cluster that was never Latchkey's.
		// A running Cluster that is restored before its class has no status to tell by.
		if isRestored := problem.As(err) != nil && object.Spec.ControlPlaneRef.IsDefined(); !isRestored && !HasUsed(object) {
			err = nil
		}
		return nil, nil, err
	}
	d, err := DefaultsOf(class)
	if !Names(object, variable) && err == nil && !slices.ContainsFunc(d.Names(), func(name string) bool { return selects(variable, name) }) {
		return nil, nil, nil
	}
	network := object.Spec.ClusterNetwork
	c := &topology.Cluster{
		Namespace:      object.Namespace,
		Name:           object.Name,
		Version:        object.Spec.Topology.Version,
		HandlerVersion: version,
		DefaultsDigest: d.Digest(),
		CIDRs:          slices.Concat(network.Pods.CIDRBlocks, network.Services.CIDRBlocks),
		Infrastructure: kindOf(class.Spec.Infrastructure.TemplateRef),
		ControlPlane:   kindOf(class.Spec.ControlPlane.TemplateRef),
	}
	set := func(variables []clusterv1.ClusterVariable, take func(string, []byte) error) {
		for _, v := range variables {
			if selects(variable, v.Name) {
				value, mergeErr := d.Merge(ctx, v.Name, v.Value.Raw)
				err = cmp.Or(err, mergeErr, take(v.Name, value))
			}
		}
	}
	set(WithDefaults(object.Spec.Topology.Variables, d), c.SetVariable)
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

// WithDefaults returns a Cluster's variables, and one with no value for each default that it does not name.
func WithDefaults(variables []clusterv1.ClusterVariable, d defaults.Defaults) []clusterv1.ClusterVariable {
	variables = slices.Clip(variables)
	for _, name := range d.Names() {
		if !slices.ContainsFunc(variables, func(v clusterv1.ClusterVariable) bool { return v.Name == name }) {
			variables = append(variables, clusterv1.ClusterVariable{Name: name})
		}
	}
	return variables
}

// HasUsed reports whether the Cluster shows by itself that it uses Latchkey: by a variable, or by the condition that a default gave it.
func HasUsed(object *clusterv1.Cluster) bool {
	return Names(object, AnyVariable) || conditions.Has(object, v1alpha1.NodeCredentialsReadyCondition)
}

// Names reports whether the Cluster or a pool has a value for the variable, whatever its class says.
func Names(object *clusterv1.Cluster, variable string) bool {
	named := func(v clusterv1.ClusterVariable) bool { return selects(variable, v.Name) }
	for _, overrides := range Overrides(object) {
		if slices.ContainsFunc(overrides, named) {
			return true
		}
	}
	return slices.ContainsFunc(object.Spec.Topology.Variables, named)
}

func selects(variable, name string) bool {
	return name == variable || variable == AnyVariable && topology.IsVariable(name)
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

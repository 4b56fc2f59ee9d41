package cluster

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// Unreferenced returns those of a derived Secret's keys that no machine can still ask for: no control
// plane, no pool's template and no Machine that waits for its bootstrap data names them.
func Unreferenced(ctx context.Context, reader client.Reader, object *clusterv1.Cluster, keys []string) ([]string, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	refs, err := bootstrapSettings(ctx, reader, object)
	if err != nil {
		return nil, err
	}
	unused := slices.Clone(keys)
	for ref := range refs {
		o := &topology.Object{}
		err := Fill(ctx, reader, object.Namespace, ref, o)
		if problem.As(err) != nil {
			// What is missing may come back, and may name any key.
			return nil, nil //nolint:nilerr
		}
		if err != nil {
			return nil, err
		}
		unused = slices.DeleteFunc(unused, o.Mentions)
	}
	return unused, nil
}

func bootstrapSettings(ctx context.Context, reader client.Reader, object *clusterv1.Cluster) (sets.Set[clusterv1.ContractVersionedObjectReference], error) {
	var (
		deployments clusterv1.MachineDeploymentList
		machineSets clusterv1.MachineSetList
		pools       clusterv1.MachinePoolList
		machines    clusterv1.MachineList
	)
	for _, into := range []client.ObjectList{&deployments, &machineSets, &pools, &machines} {
		if err := list(ctx, reader, object, into); err != nil {
			return nil, err
		}
	}

	refs := sets.New(object.Spec.ControlPlaneRef)
	for i := range deployments.Items {
		refs.Insert(deployments.Items[i].Spec.Template.Spec.Bootstrap.ConfigRef)
	}
	for i := range machineSets.Items {
		if set := &machineSets.Items[i]; ptr.Deref(set.Spec.Replicas, 1) > 0 {
			refs.Insert(set.Spec.Template.Spec.Bootstrap.ConfigRef)
		}
	}
	for i := range pools.Items {
		refs.Insert(pools.Items[i].Spec.Template.Spec.Bootstrap.ConfigRef)
	}
	for i := range machines.Items {
		if bootstrap := machines.Items[i].Spec.Bootstrap; bootstrap.DataSecretName == nil {
			refs.Insert(bootstrap.ConfigRef)
		}
	}
	return refs, nil
}

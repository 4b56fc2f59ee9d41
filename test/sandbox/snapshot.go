package sandbox

import (
	"context"
	"fmt"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"
)

// Snapshot lists a Cluster's Machines, and holds the spec of every template and of every other object
// that a topology patch decides. It goes by names, so it can be compared across "clusterctl move".
type Snapshot map[string]string

// Snapshot takes a snapshot. Take it of a Cluster that has settled.
func (c *Cluster) Snapshot(ctx context.Context) (Snapshot, error) {
	machines, err := c.Machines(ctx, "")
	if err != nil {
		return nil, err
	}
	snapshot := Snapshot{}
	for _, m := range machines {
		snapshot["Machine "+m.Name] = fmt.Sprintf("pool %s, deleting: %t", PoolOf(&m), !m.DeletionTimestamp.IsZero())
	}
	for _, kind := range templateKinds {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(kind)
		if err := c.list(ctx, list); err != nil {
			return nil, err
		}
		for _, o := range list.Items {
			// A Machine's own copy of a template says nothing new.
			if _, ok := o.GetLabels()[clusterv1.MachineSetNameLabel]; ok {
				continue
			}
			spec, err := yaml.Marshal(o.Object["spec"])
			if err != nil {
				return nil, err
			}
			snapshot[kind.Kind+" "+o.GetName()] = string(spec)
		}
	}
	return snapshot, nil
}

// Unchanged waits until Cluster API has applied the Cluster's current topology and the Cluster has settled.
// Then it returns an error that shows any difference from the snapshot.
func (c *Cluster) Unchanged(ctx context.Context, before Snapshot) error {
	if err := c.WaitSettled(ctx); err != nil {
		return err
	}
	now, err := c.Snapshot(ctx)
	if err != nil {
		return err
	}
	if diff := cmp.Diff(before, now); diff != "" {
		return fmt.Errorf("machines or templates have changed (-before +now):\n%s", diff)
	}
	return nil
}

// Repatch makes Cluster API call the topology hooks again, and waits until it has applied their answer.
// Use it before Unchanged when only a Secret was edited, which Cluster API does not notice.
func (c *Cluster) Repatch(ctx context.Context) error {
	// This field raises the generation of the Cluster and reaches no other object.
	err := c.Update(ctx, func(cluster *clusterv1.Cluster) {
		gate := clusterv1.ClusterAvailabilityGate{ConditionType: clusterv1.ClusterTopologyReconciledCondition}
		if len(cluster.Spec.AvailabilityGates) == 0 {
			cluster.Spec.AvailabilityGates = []clusterv1.ClusterAvailabilityGate{gate}
		} else {
			cluster.Spec.AvailabilityGates = nil
		}
	})
	if err != nil {
		return err
	}
	return c.WaitSettled(ctx)
}

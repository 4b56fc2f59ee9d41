package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/node"
)

// expect returns an error unless a condition has that status, at that generation, and the
// fragments in its reason or its message.
func expect(o metav1.Object, conditions []metav1.Condition, kind string, status metav1.ConditionStatus, fragments ...string) error {
	c := meta.FindStatusCondition(conditions, kind)
	if c == nil {
		return fmt.Errorf("%s has no condition %s", o.GetName(), kind)
	}
	ok := c.Status == status && c.ObservedGeneration == o.GetGeneration()
	for _, fragment := range fragments {
		ok = ok && strings.Contains(c.Reason+" "+c.Message, fragment)
	}
	if !ok {
		return fmt.Errorf("%s has %s=%s at generation %d of %d: %s: %s", o.GetName(), kind, c.Status, c.ObservedGeneration, o.GetGeneration(), c.Reason, c.Message)
	}
	return nil
}

func (s *Sandbox) waitForClass(ctx context.Context, key client.ObjectKey) error {
	return Wait(ctx, "the variables of ClusterClass "+key.String(), func() error {
		class := &clusterv1.ClusterClass{}
		if err := s.Client.Get(ctx, key, class); err != nil {
			return err
		}
		return expect(class, class.Status.Conditions, clusterv1.ClusterClassVariablesReadyCondition, metav1.ConditionTrue)
	})
}

// HasCondition returns the Cluster's condition of that type. It also returns an error unless that has the
// status, is about the Cluster's current generation, and has each fragment in its reason or its message.
func (c *Cluster) HasCondition(ctx context.Context, kind string, status metav1.ConditionStatus, fragments ...string) (metav1.Condition, error) {
	cluster, err := c.Get(ctx)
	if err != nil {
		return metav1.Condition{}, err
	}
	conditions := cluster.Status.Conditions
	return ptr.Deref(meta.FindStatusCondition(conditions, kind), metav1.Condition{}), expect(cluster, conditions, kind, status, fragments...)
}

// WaitCondition waits until HasCondition returns no error.
func (c *Cluster) WaitCondition(ctx context.Context, kind string, status metav1.ConditionStatus, fragments ...string) (metav1.Condition, error) {
	var condition metav1.Condition
	err := Wait(ctx, fmt.Sprintf("%s=%s with %q on Cluster %s", kind, status, fragments, c.Key()), func() (err error) {
		condition, err = c.HasCondition(ctx, kind, status, fragments...)
		return err
	})
	return condition, err
}

// WaitHeld waits until Cluster API reports that a lifecycle hook, such as "AfterClusterUpgrade", blocks
// the Cluster with each of the fragments in its message. It returns Cluster API's whole message.
func (c *Cluster) WaitHeld(ctx context.Context, hook string, fragments ...string) (string, error) {
	condition, err := c.WaitCondition(ctx, clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionFalse, append([]string{hook}, fragments...)...)
	return condition.Message, err
}

// WaitSettled waits until Settled returns nil. That ends a creation, a rollout or an upgrade.
func (c *Cluster) WaitSettled(ctx context.Context) error {
	settled := func() error { return c.Settled(ctx) }
	return Wait(ctx, "Cluster "+c.Key().String()+" to settle", func() error {
		if !c.upgrading.Load() {
			return settled()
		}
		// Cluster API v1.14 puts a hook that has passed back among the pending ones for a moment, and may call it again.
		err := Holds(ctx, "the upgrade has ended", 4*time.Second, settled)
		c.upgrading.Store(err != nil)
		return err
	})
}

// Settled returns nil if Cluster API has applied the Cluster's topology, no upgrade waits for a hook, and
// every pool has exactly its replicas, all of them available, up to date and at the Cluster's version.
func (c *Cluster) Settled(ctx context.Context) error {
	cluster, err := c.Get(ctx)
	if err != nil {
		return err
	}
	if err := expect(cluster, cluster.Status.Conditions, clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionTrue); err != nil {
		return err
	}
	if hooks := cluster.Annotations[runtimev1.PendingHooksAnnotation]; strings.Contains(hooks, "Upgrade") {
		return fmt.Errorf("the hooks %s are pending", hooks)
	}
	if err := c.controlPlaneSettled(ctx, cluster); err != nil {
		return err
	}
	if err := c.deploymentsSettled(ctx, cluster); err != nil {
		return err
	}
	if err := c.poolsSettled(ctx, cluster); err != nil {
		return err
	}
	return c.machinesSettled(ctx, cluster)
}

func (c *Cluster) controlPlaneSettled(ctx context.Context, cluster *clusterv1.Cluster) error {
	if !ptr.Deref(cluster.Status.Initialization.ControlPlaneInitialized, false) {
		return fmt.Errorf("the control plane of %s is not initialized", cluster.Name)
	}
	if cluster.Spec.ControlPlaneRef.Kind != kubeadmControlPlaneKind.Kind {
		return nil
	}
	kcp, machines, err := (&site{cluster: cluster}).controlPlane(ctx, c.sandbox.Client)
	if err != nil {
		return err
	}
	want := ptr.Deref(kcp.Spec.Replicas, 1)
	if kcp.Status.ObservedGeneration != kcp.Generation || len(machines) != int(want) || ptr.Deref(kcp.Status.UpToDateReplicas, 0) != want {
		return fmt.Errorf("the control plane is rolling out, with %d Machines", len(machines))
	}
	return nil
}

func (c *Cluster) deploymentsSettled(ctx context.Context, cluster *clusterv1.Cluster) error {
	var list clusterv1.MachineDeploymentList
	if err := c.list(ctx, &list); err != nil {
		return err
	}
	if want := len(cluster.Spec.Topology.Workers.MachineDeployments); len(list.Items) != want {
		return fmt.Errorf("there are %d MachineDeployments of %d", len(list.Items), want)
	}
	for _, md := range list.Items {
		want, have, upToDate := ptr.Deref(md.Spec.Replicas, 0), ptr.Deref(md.Status.Replicas, 0), ptr.Deref(md.Status.UpToDateReplicas, 0)
		if md.Status.ObservedGeneration != md.Generation || have != want || upToDate != want {
			return fmt.Errorf("MachineDeployment %s has %d Machines, %d of them up to date, and wants %d", md.Name, have, upToDate, want)
		}
	}
	return nil
}

func (c *Cluster) poolsSettled(ctx context.Context, cluster *clusterv1.Cluster) error {
	want := len(cluster.Spec.Topology.Workers.MachinePools)
	if want == 0 {
		return nil
	}
	var list clusterv1.MachinePoolList
	if err := c.list(ctx, &list); err != nil {
		return err
	}
	if len(list.Items) != want {
		return fmt.Errorf("there are %d MachinePools of %d", len(list.Items), want)
	}
	for _, pool := range list.Items {
		current := 0
		for _, ref := range pool.Status.NodeRefs {
			if n := c.Workload.Node(ref.Name); n != nil && n.Version == cluster.Spec.Topology.Version {
				current++
			}
		}
		if want := int(ptr.Deref(pool.Spec.Replicas, 0)); current != want || len(pool.Status.NodeRefs) != want {
			return fmt.Errorf("MachinePool %s has %d current Nodes, and wants %d", pool.Name, current, want)
		}
	}
	return nil
}

func (c *Cluster) machinesSettled(ctx context.Context, cluster *clusterv1.Cluster) error {
	machines, err := c.Machines(ctx, "")
	if err != nil {
		return err
	}
	for _, m := range machines {
		if m.Spec.Version != cluster.Spec.Topology.Version || !m.DeletionTimestamp.IsZero() || meta.IsStatusConditionFalse(m.Status.Conditions, clusterv1.MachineUpToDateCondition) {
			return fmt.Errorf("the Machine %s, at %s, is still to be replaced", m.Name, m.Spec.Version)
		}
		// Ready has the more telling message.
		for _, kind := range []string{clusterv1.MachineReadyCondition, clusterv1.MachineAvailableCondition} {
			if err := expect(&m, m.Status.Conditions, kind, metav1.ConditionTrue); err != nil {
				return err
			}
		}
	}
	return nil
}

// ChangeSources runs a change to the Secrets or the variables, and waits until the data of the nodes'
// derived Secret has followed. From then on, a new machine boots with the change.
func (c *Cluster) ChangeSources(ctx context.Context, change func() error) error {
	before, err := c.Secret(ctx, node.SecretName(c.Name))
	if err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	return Wait(ctx, "Secret "+before.Name+" to change", func() error {
		now, err := c.Secret(ctx, before.Name)
		if err == nil && maps.EqualFunc(served(before), served(now), bytes.Equal) {
			err = errors.New("its data is the same")
		}
		return err
	})
}

// served leaves out the record of revisions, which also changes for one that no machine gets.
func served(secret *corev1.Secret) map[string][]byte {
	data := maps.Clone(secret.Data)
	maps.DeleteFunc(data, func(key string, _ []byte) bool { return strings.HasPrefix(key, ledger.KeyPrefix) })
	return data
}

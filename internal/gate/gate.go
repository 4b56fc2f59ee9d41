// Package gate reads what package pullcheck judges from a management cluster. The hook, the controller
// and "latchkey status" share it, so that they cannot disagree. It writes nothing.
package gate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/inventory"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
	"github.com/capi-latchkey/latchkey/topology"
)

// StateKey is where the state Secret keeps a pullcheck.State.
const StateKey = "state"

// WarningMark starts each warning at the end of the Cluster's condition.
const WarningMark = "\nWarning: "

// AwaitingRelease tells of an upgrade that lacks nothing but the controller's release.
const AwaitingRelease = "Waiting for Latchkey's controller to confirm the nodes' proofs. If this lasts, check that Latchkey has a leader"

// StateSecret describes the Secret that holds the state of a Cluster's check.
func StateSecret(cluster *clusterv1.Cluster) controllers.Derived {
	return controllers.Derived{Name: cluster.Name + "-latchkey-proof", Purpose: "proof", Format: "1"}
}

// DecodeState returns the state in the Secret, or false if it holds none that can be used.
func DecodeState(secret *corev1.Secret) (pullcheck.State, bool) {
	var state pullcheck.State
	err := json.Unmarshal(secret.Data[StateKey], &state)
	return state, err == nil && len(state.Key) > 0
}

// ReadState returns the state of a Cluster's check, which is empty until the controller has written it,
// and the annotations that hold its release.
func ReadState(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster) (pullcheck.State, map[string]string, error) {
	key, secret := client.ObjectKey{Namespace: cluster.Namespace, Name: StateSecret(cluster).Name}, &corev1.Secret{}
	if err := reader.Get(ctx, key, secret); client.IgnoreNotFound(err) != nil {
		return pullcheck.State{}, nil, fmt.Errorf("reading Secret %s: %w", key, err)
	}
	state, _ := DecodeState(secret)
	return state, secret.Annotations, nil
}

// WithoutWarnings returns the message of the Cluster's condition up to its first warning.
func WithoutWarnings(message string) string {
	message, _, _ = strings.Cut(message, WarningMark)
	return message
}

// Declared returns what the Cluster object alone says, or nil if no check covers the Cluster.
func Declared(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster) (*topology.Cluster, error) {
	if !namesCheck(cluster) {
		return nil, nil
	}
	// Another class may have a variable of the same name, with another schema.
	if class, err := inventory.Class(ctx, reader, cluster); class == nil {
		return nil, err
	}
	c, err := inventory.Variables(cluster)
	if err != nil || !c.Uses(v1alpha1.PullCheckVariable) {
		return nil, err
	}
	return c, nil
}

func namesCheck(cluster *clusterv1.Cluster) bool {
	t := &cluster.Spec.Topology
	variables := slices.Concat(t.Variables, t.ControlPlane.Variables.Overrides)
	for i := range t.Workers.MachineDeployments {
		variables = append(variables, t.Workers.MachineDeployments[i].Variables.Overrides...)
	}
	for i := range t.Workers.MachinePools {
		variables = append(variables, t.Workers.MachinePools[i].Variables.Overrides...)
	}
	return slices.ContainsFunc(variables, func(v clusterv1.ClusterVariable) bool { return v.Name == v1alpha1.PullCheckVariable })
}

// Load returns the view of a Cluster. Its objects belong to the reader's cache and must not be changed.
//
// With an error it still returns a view, which is good only for View.Readiness: a template that cannot
// be read is no reason to keep back the Machines that need no check.
func Load(ctx context.Context, reader client.Reader, platforms platform.List, cluster *clusterv1.Cluster) (*pullcheck.View, error) {
	c, err := Declared(ctx, reader, cluster)
	if err != nil {
		return &pullcheck.View{Cluster: cluster}, err
	}
	if c != nil {
		var full *topology.Cluster
		if full, err = inventory.Load(ctx, reader, cluster, platforms.Inspect); full != nil {
			c = full
		}
	}
	v, viewErr := newView(ctx, reader, platforms, cluster, c)
	return v, cmp.Or(err, viewErr)
}

// LoadAny is Load for a caller that wants the pools even of a Cluster with no check.
func LoadAny(ctx context.Context, reader client.Reader, platforms platform.List, cluster *clusterv1.Cluster) (*pullcheck.View, error) {
	c, err := inventory.Load(ctx, reader, cluster, platforms.Inspect)
	if err != nil {
		return nil, err
	}
	return newView(ctx, reader, platforms, cluster, c)
}

func newView(ctx context.Context, reader client.Reader, platforms platform.List, cluster *clusterv1.Cluster, c *topology.Cluster) (*pullcheck.View, error) {
	v := &pullcheck.View{Cluster: cluster}
	if c != nil {
		v.Topology, v.External = c, &pullcheck.Pool{Pool: c.ExternalWindows()}
		v.Advisor, _ = platforms.For(c).(platform.PullAdvisor)
		for _, p := range c.Pools {
			v.Pools = append(v.Pools, &pullcheck.Pool{Pool: p, Replicas: 1})
		}
	}

	pools := map[*topology.Pool]*pullcheck.Pool{}
	for _, p := range v.Pools {
		pools[p.Pool] = p
	}
	poolOf := func(labels map[string]string) *pullcheck.Pool {
		if c == nil {
			return nil
		}
		return pools[inventory.PoolOf(c, labels)]
	}
	if err := loadMachines(ctx, reader, v, poolOf); err != nil || c == nil {
		return v, err
	}
	if err := loadPools(ctx, reader, v, poolOf); err != nil {
		return v, err
	}
	return v, LoadRevisions(ctx, reader, platforms, v)
}

type poolFinder func(labels map[string]string) *pullcheck.Pool

func loadMachines(ctx context.Context, reader client.Reader, v *pullcheck.View, poolOf poolFinder) error {
	machines := &clusterv1.MachineList{}
	if err := list(ctx, reader, v.Cluster, machines); err != nil {
		return err
	}
	for i := range machines.Items {
		m := &machines.Items[i]
		v.Machines = append(v.Machines, pullcheck.Machine{Machine: m, Pool: poolOf(m.Labels)})
	}
	slices.SortFunc(v.Machines, func(a, b pullcheck.Machine) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

func loadPools(ctx context.Context, reader client.Reader, v *pullcheck.View, poolOf poolFinder) error {
	deployments, machinePools := &clusterv1.MachineDeploymentList{}, &clusterv1.MachinePoolList{}
	for _, objects := range []client.ObjectList{deployments, machinePools} {
		if err := list(ctx, reader, v.Cluster, objects); err != nil {
			return err
		}
	}
	for i := range deployments.Items {
		md := &deployments.Items[i]
		if p := poolOf(md.Labels); p != nil && md.DeletionTimestamp.IsZero() {
			p.Deployment, p.Replicas = md, int(ptr.Deref(md.Spec.Replicas, 1))
		}
	}
	for i := range machinePools.Items {
		mp := &machinePools.Items[i]
		if p := poolOf(mp.Labels); p != nil && mp.DeletionTimestamp.IsZero() {
			p.MachinePool, p.Replicas = mp, int(ptr.Deref(mp.Spec.Replicas, 1))
		}
	}
	if p := poolOf(map[string]string{clusterv1.MachineControlPlaneLabel: ""}); p != nil {
		if replicas, err := strconv.Atoi(v.Topology.ControlPlane.Get("replicas").String()); err == nil {
			p.Replicas = replicas
		}
	}
	return nil
}

// LoadRevisions gives the view's pools the revisions that the reader finds on the derived Secret.
func LoadRevisions(ctx context.Context, reader client.Reader, platforms platform.List, v *pullcheck.View) error {
	revisions, err := controllers.ReadRevisions(ctx, reader, v.Cluster)
	if err != nil {
		return err
	}
	for _, p := range append(slices.Clip(v.Pools), v.External) {
		p.Revision, _ = revisions.Pull(platforms, v.Topology, p.Pool)
		if revision, ok := revisions.Registry(p.Pool); ok && p.Variables.RegistryAuth.Delivery.ToRunningNodes() {
			p.LiveRevision = revision.ID
		}
	}
	return nil
}

func list(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster, objects client.ObjectList) error {
	err := reader.List(ctx, objects, client.InNamespace(cluster.Namespace),
		client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return fmt.Errorf("listing the objects of Cluster %s/%s: %w", cluster.Namespace, cluster.Name, err)
	}
	return nil
}

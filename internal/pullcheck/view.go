package pullcheck

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// View is what the management cluster knows about one Cluster's check. Its objects may belong to a cache.
type View struct {
	Cluster *clusterv1.Cluster
	// Topology is nil if no check covers the Cluster.
	Topology *topology.Cluster
	// Advisor is nil on a platform without a registry of its own.
	Advisor platform.PullAdvisor

	// Pools are the topology's. External stands for the Windows nodes that belong to none of them.
	Pools    []*Pool
	External *Pool
	// Machines are sorted by name.
	Machines []Machine
}

// Pool is a pool with what its live objects add.
type Pool struct {
	*topology.Pool
	// Revision is the hash of its current credentials and settings. It is empty until they are derived.
	Revision string
	// LiveRevision is what live delivery is bringing to its nodes. It is empty if that is off.
	LiveRevision string
	Replicas     int

	// Deployment or MachinePool is the pool's object, once that exists.
	Deployment  *clusterv1.MachineDeployment
	MachinePool *clusterv1.MachinePool
}

// Machine is a Machine with its pool, which is nil if the topology has none for it.
type Machine struct {
	*clusterv1.Machine
	Pool *Pool
}

func (m Machine) deleting() bool { return !m.DeletionTimestamp.IsZero() }

func (m Machine) condition() *metav1.Condition {
	return meta.FindStatusCondition(m.Status.Conditions, v1alpha1.RegistryPullVerifiedCondition)
}

// Gated reports whether the readiness gates include Latchkey's.
func Gated(gates []clusterv1.MachineReadinessGate) bool {
	return slices.ContainsFunc(gates, func(g clusterv1.MachineReadinessGate) bool {
		return g.ConditionType == v1alpha1.RegistryPullVerifiedCondition
	})
}

// Upgrading reports whether Cluster API has begun an upgrade and has not been allowed to finish it.
func Upgrading(cluster *clusterv1.Cluster) bool {
	return slices.Contains(strings.Split(cluster.Annotations[runtimev1.PendingHooksAnnotation], ","), "AfterClusterUpgrade")
}

// NamesSkip reports whether the skip-checks annotation names the version that the Cluster asks for.
func NamesSkip(cluster *clusterv1.Cluster) bool {
	bare := func(version string) string { return strings.TrimLeft(strings.TrimSpace(version), "vV") }
	skip := bare(cluster.Annotations[v1alpha1.SkipChecksAnnotation])
	return skip != "" && skip == bare(cluster.Spec.Topology.Version)
}

// Skipping reports whether the skip-checks annotation is in force, which ends with its upgrade.
func Skipping(cluster *clusterv1.Cluster) bool { return NamesSkip(cluster) && Upgrading(cluster) }

// Settling reports whether the derived Secret has not been compared with the Cluster's current generation yet.
func (v *View) Settling() bool {
	ready := meta.FindStatusCondition(v.Cluster.Status.Conditions, v1alpha1.NodeCredentialsReadyCondition)
	return ready == nil || ready.ObservedGeneration != v.Cluster.Generation
}

// credentialsProblem says why the pools' revisions cannot be taken for the current ones, or is empty.
func (v *View) credentialsProblem() string {
	if v.Settling() {
		return "Waiting for the node credentials to catch up with the Cluster."
	}
	ready := meta.FindStatusCondition(v.Cluster.Status.Conditions, v1alpha1.NodeCredentialsReadyCondition)
	if ready.Status != metav1.ConditionTrue {
		return "The current credentials are not known. " + ready.Message
	}
	return ""
}

// reached reports whether every pool is at the Cluster's version. It never asks for more than Cluster
// API does before it calls AfterClusterUpgrade, or the gate could wait for something that never comes.
func (v *View) reached(rows []Row) bool {
	target := v.Cluster.Spec.Topology.Version
	if slices.ContainsFunc(v.Pools, func(p *Pool) bool { return p.OS == "" || p.Version != target }) {
		return false
	}
	// A control plane's Machines are left out, since its provider may spell their version in its own way.
	for _, m := range v.Machines {
		if m.Pool == nil || m.Pool.Kind != topology.MachineDeployment || m.deleting() {
			continue
		}
		info := m.Status.NodeInfo
		inPlace := info != nil && info.KubeletVersion != "" && info.KubeletVersion != target
		if m.Spec.Version != target || inPlace {
			return false
		}
	}
	for i := range rows {
		if r := &rows[i]; r.Node != nil && r.Node.Status.NodeInfo.KubeletVersion != target && r.Pool.lists(r.Node.Name) {
			return false
		}
	}
	return true
}

// lists reports whether a MachinePool's status names the node.
func (p *Pool) lists(node string) bool {
	if p.MachinePool == nil {
		return false
	}
	for i := range p.MachinePool.Status.NodeRefs {
		if p.MachinePool.Status.NodeRefs[i].Name == node {
			return true
		}
	}
	return false
}

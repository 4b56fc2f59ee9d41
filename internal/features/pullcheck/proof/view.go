package proof

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// View is a Cluster as the pull check sees it.
type View struct {
	*cluster.View
	// Advisor is nil on a platform without a registry of its own.
	Advisor platform.PullAdvisor
}

func conditionOf(m cluster.Machine) *metav1.Condition {
	return meta.FindStatusCondition(m.Status.Conditions, v1alpha1.RegistryPullVerifiedCondition)
}

// Gated reports whether the readiness gates include Latchkey's.
func Gated(gates []clusterv1.MachineReadinessGate) bool {
	return slices.ContainsFunc(gates, func(g clusterv1.MachineReadinessGate) bool {
		return g.ConditionType == v1alpha1.RegistryPullVerifiedCondition
	})
}

// Settling reports whether the derived Secret has not been compared with the Cluster's current generation yet.
func (v *View) Settling() bool {
	return cluster.Condition(v.Cluster, v1alpha1.NodeCredentialsReadyCondition) == nil
}

// credentialsProblem says why the pools' revisions cannot be taken for the current ones, or is empty.
func (v *View) credentialsProblem() string {
	if v.Settling() {
		return "Waiting for the node credentials to catch up with the Cluster."
	}
	ready := meta.FindStatusCondition(v.Cluster.Status.Conditions, v1alpha1.NodeCredentialsReadyCondition)
	// A revision that is held back leaves the ones that are served well known.
	if ready.Status != metav1.ConditionTrue && !AboutARevision(ready.Reason) {
		return "The current credentials are not known. " + ready.Message
	}
	return ""
}

// reached reports whether every pool is at the Cluster's version. It never asks for more than Cluster
// API does before it calls AfterClusterUpgrade, or the gate could wait for something that never comes.
func (v *View) reached(rows []Row) bool {
	target := v.Cluster.Spec.Topology.Version
	if slices.ContainsFunc(v.Pools, func(p *cluster.Pool) bool { return p.OS == "" || p.Version != target }) {
		return false
	}
	// A control plane's Machines are left out, since its provider may spell their version in its own way.
	for _, m := range v.Machines {
		if m.Pool == nil || m.Pool.Kind != topology.MachineDeployment || m.Deleting() {
			continue
		}
		info := m.Status.NodeInfo
		inPlace := info != nil && info.KubeletVersion != "" && info.KubeletVersion != target
		if m.Spec.Version != target || inPlace {
			return false
		}
	}
	for i := range rows {
		if r := &rows[i]; r.Node != nil && r.Node.Status.NodeInfo.KubeletVersion != target && lists(r.Pool, r.Node.Name) {
			return false
		}
	}
	return true
}

// lists reports whether a MachinePool's status names the node.
func lists(p *cluster.Pool, node string) bool {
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

// AboutARevision is true for the reasons of NodeCredentialsReady that hold the start of an upgrade, and not its end.
func AboutARevision(reason string) bool {
	return reason == v1alpha1.RevisionRejectedReason || reason == v1alpha1.RevisionFailingReason
}

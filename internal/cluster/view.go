package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

// View is what the management cluster knows about one Cluster. Its objects may belong to a cache, and must not be changed.
type View struct {
	Cluster *clusterv1.Cluster
	// Topology is nil, and there are no pools, if the Cluster does not use Latchkey.
	Topology *topology.Cluster
	// Class is the one that the topology was read with. Only Load sets it.
	Class *clusterv1.ClusterClass
	// Pools are the topology's. External stands for the Windows nodes that belong to none of them.
	Pools    []*Pool
	External *Pool
	// Machines are sorted by name.
	Machines []Machine
}

// Pool is a pool with what its live objects add.
type Pool struct {
	*topology.Pool
	Replicas int
	// Deployment or MachinePool is the pool's object, once that exists.
	Deployment  *clusterv1.MachineDeployment
	MachinePool *clusterv1.MachinePool
	// Problem says why the pool's templates cannot be used. The pool then has no OS, like one whose
	// objects do not exist yet, and whatever was derived for it must be left alone.
	Problem error
	// Revision is the hash of all that decides whether its nodes can pull. It is empty until that is derived.
	Revision string
	// LiveRevision is what live delivery is bringing to its nodes. It is empty if that is off.
	LiveRevision string
}

// Machine is a Machine with its pool, which is nil if the topology has none for it.
type Machine struct {
	*clusterv1.Machine
	Pool *Pool
}

// Deleting reports whether the Machine's deletion has begun.
func (m Machine) Deleting() bool { return !m.DeletionTimestamp.IsZero() }

// ClaimsPool reports whether the Machine's labels name a worker pool of the topology. If there is no such
// pool, either the Machine is about to go or it is newer than the Cluster that was read.
func (m Machine) ClaimsPool() bool {
	return cmp.Or(m.Labels[clusterv1.ClusterTopologyMachineDeploymentNameLabel], m.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel]) != ""
}

// AllPools returns the topology's pools and then the external one.
func (v *View) AllPools() []*Pool {
	if v.External == nil {
		return nil
	}
	return append(slices.Clip(v.Pools), v.External)
}

// Problem returns the first Problem of any pool, or nil.
func (v *View) Problem() error {
	for _, p := range v.Pools {
		if p.Problem != nil {
			return p.Problem
		}
	}
	return nil
}

// poolOf returns the pool that a Machine, a MachineDeployment or a MachinePool belongs to, or nil.
func (v *View) poolOf(labels map[string]string) *Pool {
	kind, name := topology.MachinePool, labels[clusterv1.ClusterTopologyMachinePoolNameLabel]
	if _, ok := labels[clusterv1.MachineControlPlaneLabel]; ok {
		kind, name = topology.ControlPlane, topology.ControlPlaneName
	} else if deployment, ok := labels[clusterv1.ClusterTopologyMachineDeploymentNameLabel]; ok {
		kind, name = topology.MachineDeployment, deployment
	}
	if at := slices.IndexFunc(v.Pools, func(p *Pool) bool { return p.Kind == kind && p.Name == name }); at >= 0 {
		return v.Pools[at]
	}
	return nil
}

// Upgrading reports whether Cluster API has begun an upgrade and has not been allowed to finish it.
func Upgrading(object *clusterv1.Cluster) bool {
	return slices.Contains(strings.Split(object.Annotations[runtimev1.PendingHooksAnnotation], ","), "AfterClusterUpgrade")
}

// NamesSkip reports whether the skip-checks annotation names the version that the Cluster asks for.
func NamesSkip(object *clusterv1.Cluster) bool {
	bare := func(version string) string { return strings.TrimLeft(strings.TrimSpace(version), "vV") }
	skip := bare(object.Annotations[v1alpha1.SkipChecksAnnotation])
	return skip != "" && skip == bare(object.Spec.Topology.Version)
}

// Skipping reports whether the skip-checks annotation is in force, which ends with its upgrade.
func Skipping(object *clusterv1.Cluster) bool { return NamesSkip(object) && Upgrading(object) }

// Condition returns the Cluster's condition of that type if it was judged on the Cluster's current generation, and otherwise nil.
func Condition(object *clusterv1.Cluster, conditionType string) *metav1.Condition {
	if c := meta.FindStatusCondition(object.Status.Conditions, conditionType); c != nil && c.ObservedGeneration == object.Generation {
		return c
	}
	return nil
}

// Edition changes with the Cluster's variables, be they its own or its class's defaults.
func (v *View) Edition() string {
	edition := strconv.FormatInt(v.Cluster.Generation, 10)
	if v.Topology != nil {
		edition += v.Topology.DefaultsDigest
	}
	return edition
}

// UncheckedMark starts each sentence of a condition that says what Latchkey has not checked.
const UncheckedMark = "Unchecked: "

// UpgradePending reports whether the Cluster asks for another version than its control plane has, and
// Cluster API has not begun that upgrade.
func (v *View) UpgradePending() bool {
	if v.Topology == nil || Upgrading(v.Cluster) {
		return false
	}
	version := v.Topology.ControlPlane.Get("version").String()
	return version != "" && version != v.Cluster.Spec.Topology.Version
}

// RolloutAdvice says how to replace the control plane's machines. Deleting one may cost etcd its quorum, or its only member.
func RolloutAdvice(object *clusterv1.Cluster) string {
	const after = `{"rollout":{"after":"'"$(date -u +%FT%TZ)"'"}}`
	target, spec := "cluster "+object.Name, `{"topology":{"controlPlane":`+after+`}}`
	// The topology has this field only from v1.13 on. Where it is set, it would undo an edit of the control plane.
	if ref := object.Spec.ControlPlaneRef; ref.Kind == "KubeadmControlPlane" && object.Spec.Topology.ControlPlane.Rollout.After.IsZero() {
		target, spec = "kubeadmcontrolplane "+ref.Name, after
	}
	return fmt.Sprintf(`To replace the control plane's machines safely, run: kubectl -n %s patch %s --type merge -p '{"spec":%s}'`, object.Namespace, target, spec)
}

package live

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/inventory"
	"github.com/capi-latchkey/latchkey/internal/updater"
	"github.com/capi-latchkey/latchkey/topology"
)

// pool is a pool whose running nodes get its registry settings.
type pool struct {
	*topology.Pool
	// name is that of its DaemonSet and its Secret.
	name string
	// target is the revision in the derived Secret. It is empty until that has been derived.
	target string
	// stable is the last revision that passed its trial, if any did.
	stable  string
	members []*member
}

// member is a node of a pool.
type member struct {
	pool *pool
	node *corev1.Node
	// pod is the node's updater, or nil while none is running.
	pod    *corev1.Pod
	report updater.Report
}

func (p *pool) mayRestart() bool {
	settings := p.Variables.RegistryAuth.Live
	return settings != nil && settings.RestartContainerd
}

func (m *member) revision() string { return m.node.Annotations[v1alpha1.NodeRevisionAnnotation] }

func (m *member) ready() bool { return m.pod != nil && noderefutil.IsNodeReady(m.node) }

func (m *member) assignment() updater.Assignment {
	if m.pod == nil {
		return updater.Assignment{}
	}
	return updater.ParseAssignment(m.pod.Annotations[updater.AssignmentAnnotation])
}

// result is how the node's current assignment ended. It is empty while that is not known.
func (m *member) result() updater.Result {
	if m.report.Assignment != m.assignment() {
		return ""
	}
	return m.report.Result
}

func (m *member) succeeded() bool {
	return m.result() == updater.Done || m.result() == updater.RestartPending
}

// livePools lists the pools in scope. Those that GeneratePatches refuses are left alone here too.
func livePools(c *topology.Cluster) []*pool {
	var pools []*pool
	for _, p := range append(slices.Clip(c.Pools), c.ExternalWindows()) {
		v := p.Variables.RegistryAuth
		if v != nil && v.Delivery.ToRunningNodes() && p.In(v.Nodes) && p.Provider != "" && p.ManagedBy == "" {
			pools = append(pools, &pool{Pool: p, name: updater.Name(p)})
		}
	}
	return pools
}

// owners tells which pool each node belongs to, from the management cluster's objects alone:
// a node's own labels and annotations are the node's to write.
type owners struct {
	// A nil pool stands for a Machine outside the topology.
	byName, byProviderID map[string]*topology.Pool
}

func newOwners(c *topology.Cluster, machines []clusterv1.Machine, machinePools []clusterv1.MachinePool) *owners {
	o := &owners{byName: map[string]*topology.Pool{}, byProviderID: map[string]*topology.Pool{}}
	for i := range machines {
		m := &machines[i]
		p := inventory.PoolOf(c, m.Labels)
		o.byName[m.Status.NodeRef.Name], o.byProviderID[m.Spec.ProviderID] = p, p
	}
	for i := range machinePools {
		mp := &machinePools[i]
		p := inventory.PoolOf(c, mp.Labels)
		for _, id := range mp.Spec.ProviderIDList {
			o.byProviderID[id] = p
		}
		for j := range mp.Status.NodeRefs {
			o.byName[mp.Status.NodeRefs[j].Name] = p
		}
	}
	delete(o.byProviderID, "")
	return o
}

// poolID returns the ID of the node's pool, or "" if it has none.
func (o *owners) poolID(c *topology.Cluster, node *corev1.Node) string {
	p, owned := o.byName[node.Name]
	if !owned {
		p, owned = o.byProviderID[node.Spec.ProviderID]
	}
	joining := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == clusterv1.NodeUninitializedTaint.Key })
	switch {
	case p != nil:
		return p.ID()
	case !owned && !joining && node.Labels[corev1.LabelOSStable] == string(topology.Windows):
		return c.ExternalWindows().ID()
	default:
		return ""
	}
}

// enlist gives the pools their members, sorted by name, and returns the nodes that are in none.
func enlist(c *topology.Cluster, pools []*pool, o *owners, nodes []corev1.Node, pods []corev1.Pod, reports map[string]string) (others []*corev1.Node) {
	byID := map[string]*pool{}
	for _, p := range pools {
		byID[p.ID()] = p
	}
	running := map[string]*corev1.Pod{}
	for i := range pods {
		if pod := &pods[i]; pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp.IsZero() {
			running[pod.Spec.NodeSelector[updater.PoolLabel]+"/"+pod.Spec.NodeName] = pod
		}
	}
	for i := range nodes {
		node := &nodes[i]
		p := byID[o.poolID(c, node)]
		if p == nil {
			others = append(others, node)
			continue
		}
		m := &member{pool: p, node: node, pod: running[p.name+"/"+node.Name]}
		if m.pod != nil {
			m.report = updater.ParseReport(reports[string(m.pod.UID)])
		}
		p.members = append(p.members, m)
	}
	for _, p := range pools {
		slices.SortFunc(p.members, func(a, b *member) int { return strings.Compare(a.node.Name, b.node.Name) })
	}
	return others
}

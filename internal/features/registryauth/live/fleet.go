package live

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
)

// pool is a pool whose running nodes get its registry settings.
type pool struct {
	*cluster.Pool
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

// key is where the derived Secret keeps the pool's bundle.
func (p *pool) key() string {
	part, _ := registry.Part(p.Pool.Pool, nil)
	return part.Key(p.Pool.Pool)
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
func livePools(view *cluster.View) []*pool {
	var pools []*pool
	for _, p := range view.AllPools() {
		v := p.Variables.RegistryAuth
		if v != nil && v.Delivery.ToRunningNodes() && p.In(v.Nodes) && p.Provider != "" && p.ManagedBy == "" {
			pools = append(pools, &pool{Pool: p, name: updater.Name(p.Pool)})
		}
	}
	return pools
}

// enlist gives the pools their members, sorted by name, and returns the nodes that live delivery does not serve.
func enlist(v *cluster.View, pools []*pool, nodes []corev1.Node, pods []corev1.Pod, reports map[string]string) (others []*corev1.Node) {
	running := map[string]*corev1.Pod{}
	for i := range pods {
		if pod := &pods[i]; pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp.IsZero() {
			running[pod.Spec.NodeSelector[updater.PoolLabel]+"/"+pod.Spec.NodeName] = pod
		}
	}
	for _, found := range v.Members(nodes) {
		at := slices.IndexFunc(pools, func(p *pool) bool { return p.Pool == found.Pool })
		switch {
		case found.Node == nil || found.Pool.Problem != nil:
		case at < 0 || !found.Served() || found.Pool == v.External && awaitsMachine(found.Node):
			others = append(others, found.Node)
		default:
			m := &member{pool: pools[at], node: found.Node, pod: running[pools[at].name+"/"+found.Node.Name]}
			if m.pod != nil {
				m.report = updater.ParseReport(reports[string(m.pod.UID)])
			}
			m.pool.members = append(m.pool.members, m)
		}
	}
	return others
}

// awaitsMachine is true for a node that Cluster API started and has not matched yet. It must not get the
// Cluster's own logins meanwhile, since its pool may have others.
func awaitsMachine(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == clusterv1.NodeUninitializedTaint.Key })
}

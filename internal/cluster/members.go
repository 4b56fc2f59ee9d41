package cluster

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/topology"
)

// Member is a node with its pool, or a Machine that will have a node.
type Member struct {
	Pool *Pool
	// Machine or Node may be nil, but not both.
	Machine *clusterv1.Machine
	Node    *corev1.Node
	// Unclaimed marks a node that is in the external pool only for now, since it may belong to a Machine that is still joining.
	Unclaimed bool
}

// Name is the node's name, or the Machine's until there is a node.
func (m *Member) Name() string {
	if m.Node != nil {
		return m.Node.Name
	}
	return m.Machine.Name
}

// Leaving reports whether the deletion of the Machine, or of a node without one, has begun.
func (m *Member) Leaving() bool {
	if m.Machine != nil {
		return !m.Machine.DeletionTimestamp.IsZero()
	}
	return !m.Node.DeletionTimestamp.IsZero()
}

// Served is false for a node that is in the external pool and does not run Windows. No variable covers it.
func (m *Member) Served() bool {
	return m.Pool.Kind != topology.External || OSOf(m.Node) == topology.Windows
}

// Members is the one match of nodes to pools. It goes by the management cluster's objects, because a
// node can write its own labels and annotations. The result is sorted by name. It leaves out the nodes of
// Machines whose pool has just come or gone.
func (v *View) Members(nodes []corev1.Node) []Member {
	var members []Member
	free, joining := newNodeIndex(nodes), false
	// Deleting Machines come last, in case a new one has taken over the host.
	for _, deleting := range []bool{false, true} {
		for _, m := range v.Machines {
			if m.Deleting() != deleting {
				continue
			}
			node := free.take(m.Status.NodeRef.Name, m.Spec.ProviderID)
			joining = joining || node == nil && !deleting && (m.Pool == nil || m.Pool.Kind != topology.ControlPlane)
			switch {
			case m.Pool != nil:
				members = append(members, Member{Pool: m.Pool, Machine: m.Machine, Node: node})
			case node != nil && !m.ClaimsPool():
				members = append(members, Member{Pool: v.External, Machine: m.Machine, Node: node})
			}
		}
	}
	for _, p := range v.Pools {
		if p.MachinePool != nil {
			members = append(members, p.instances(free)...)
			joining = joining || len(p.MachinePool.Status.NodeRefs) < p.Replicas
		}
	}
	for i := range nodes {
		if node := free.take(nodes[i].Name, ""); node != nil {
			members = append(members, Member{Pool: v.External, Node: node, Unclaimed: joining})
		}
	}
	slices.SortStableFunc(members, func(a, b Member) int { return strings.Compare(a.Name(), b.Name()) })
	return members
}

// instances claims the nodes that a MachinePool has no Machine for.
func (p *Pool) instances(free *nodeIndex) (members []Member) {
	claim := func(name, providerID string) {
		if node := free.take(name, providerID); node != nil {
			members = append(members, Member{Pool: p, Node: node})
		}
	}
	for _, id := range p.MachinePool.Spec.ProviderIDList {
		claim("", id)
	}
	for i := range p.MachinePool.Status.NodeRefs {
		claim(p.MachinePool.Status.NodeRefs[i].Name, "")
	}
	return members
}

// OSOf returns the operating system that a node says it runs.
func OSOf(node *corev1.Node) topology.OS {
	if node.Status.NodeInfo.OperatingSystem == string(topology.Windows) || node.Labels[corev1.LabelOSStable] == string(topology.Windows) {
		return topology.Windows
	}
	return topology.Linux
}

// nodeIndex holds the nodes that nothing has claimed yet.
type nodeIndex struct {
	byName       map[string]*corev1.Node
	byProviderID map[string]string
}

func newNodeIndex(nodes []corev1.Node) *nodeIndex {
	index := &nodeIndex{byName: make(map[string]*corev1.Node, len(nodes)), byProviderID: make(map[string]string, len(nodes))}
	for i := range nodes {
		index.byName[nodes[i].Name] = &nodes[i]
		if id := nodes[i].Spec.ProviderID; id != "" {
			index.byProviderID[id] = nodes[i].Name
		}
	}
	return index
}

// take claims a node by its name, unless that has passed to another instance, or else by its provider
// ID, which finds it before Cluster API has.
func (index *nodeIndex) take(name, providerID string) *corev1.Node {
	node := index.byName[name]
	if node == nil || providerID != "" && node.Spec.ProviderID != "" && node.Spec.ProviderID != providerID {
		node = index.byName[index.byProviderID[providerID]]
	}
	if node != nil {
		delete(index.byName, node.Name)
	}
	return node
}

// PullSecretsOf names, for a message, the Secret that holds a pool's logins.
func (v *View) PullSecretsOf(p *Pool) string {
	var names []string
	if auth := p.Variables.RegistryAuth; auth != nil && p.In(auth.Nodes) {
		for _, secret := range auth.PullSecrets {
			if p.In(secret.Nodes) {
				names = append(names, cmp.Or(secret.Namespace, v.Cluster.Namespace)+"/"+secret.Name)
			}
		}
	}
	if len(names) != 1 {
		return "a Secret in registryAuth.pullSecrets"
	}
	return "Secret " + names[0]
}

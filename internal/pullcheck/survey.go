package pullcheck

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

// Survey is a Cluster's nodes, each matched with its Machine and its pool, and judged.
type Survey struct {
	*View
	// Rows are the nodes in scope, sorted by name.
	Rows []Row
	// Deliverable counts the nodes that live delivery serves, and Delivered those with the current revision.
	Deliverable, Delivered int

	// exempt are the nodes that are known to be out of scope.
	exempt []*corev1.Node
}

// NewSurvey judges the nodes. The key is the one that seals their records.
func NewSurvey(v *View, nodes []corev1.Node, key []byte) *Survey {
	s := &Survey{View: v}
	free := newNodeIndex(nodes)
	joining := s.addMachines(free)
	for _, p := range v.Pools {
		joining = s.addMachinePool(p, free) || joining
	}
	for i := range nodes {
		if node := free.take(nodes[i].Name, ""); node != nil {
			s.add(Row{Pool: v.External, Node: node, unclaimed: joining})
		}
	}
	for i := range s.Rows {
		s.Rows[i].judge(v, key)
	}
	slices.SortStableFunc(s.Rows, func(a, b Row) int { return strings.Compare(a.Name(), b.Name()) })
	return s
}

// addMachines reports whether a worker Machine still awaits its node.
func (s *Survey) addMachines(free *nodeIndex) (joining bool) {
	for _, m := range s.Machines {
		if m.deleting() {
			continue
		}
		node := free.take(m.Status.NodeRef.Name, m.Spec.ProviderID)
		joining = joining || node == nil && (m.Pool == nil || m.Pool.Kind != topology.ControlPlane)
		switch {
		case m.Pool != nil:
			s.add(Row{Pool: m.Pool, Machine: m.Machine, Node: node})
		case node != nil && !m.claimsPool():
			s.add(Row{Pool: s.External, Machine: m.Machine, Node: node})
		}
	}
	// Deleting Machines come last, in case a new one has taken over the host.
	for _, m := range s.Machines {
		if m.deleting() {
			free.take(m.Status.NodeRef.Name, m.Spec.ProviderID)
		}
	}
	return joining
}

// addMachinePool adds the nodes that a MachinePool has no Machine for, and reports whether more will come.
func (s *Survey) addMachinePool(p *Pool, free *nodeIndex) (joining bool) {
	mp := p.MachinePool
	if mp == nil {
		return false
	}
	claim := func(name, providerID string) {
		if node := free.take(name, providerID); node != nil {
			s.add(Row{Pool: p, Node: node})
		}
	}
	for _, id := range mp.Spec.ProviderIDList {
		claim("", id)
	}
	for i := range mp.Status.NodeRefs {
		claim(mp.Status.NodeRefs[i].Name, "")
	}
	return len(mp.Status.NodeRefs) < p.Replicas
}

func (s *Survey) add(r Row) {
	external := r.Pool.Kind == topology.External
	if scaledToZero := !external && r.Pool.Replicas == 0; scaledToZero || r.Machine == nil && !r.Node.DeletionTimestamp.IsZero() {
		return
	}
	served := r.Node != nil && (!external || osOf(r.Node) == topology.Windows)
	if served && r.Pool.LiveRevision != "" {
		s.Deliverable++
		if r.Node.Annotations[v1alpha1.NodeRevisionAnnotation] == r.Pool.LiveRevision {
			s.Delivered++
		}
	}
	switch {
	case r.Node == nil:
		if mayBeInScope(r.Pool.Pool) {
			s.Rows = append(s.Rows, r)
		}
	case served && mayBeInScope(asRunning(r.Pool.Pool, r.Node)):
		s.Rows = append(s.Rows, r)
	case !r.unclaimed:
		s.exempt = append(s.exempt, r.Node)
	}
}

// ToUntaint lists the nodes that still have the start-up taint although nothing calls for it.
func (s *Survey) ToUntaint() []*corev1.Node {
	nodes := slices.Clone(s.exempt)
	skipping := Skipping(s.Cluster)
	for i := range s.Rows {
		r := &s.Rows[i]
		if r.Node != nil && !r.unclaimed && (r.Proven() || skipping || !enforces(r.Pool.Pool)) {
			nodes = append(nodes, r.Node)
		}
	}
	return slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return !slices.ContainsFunc(node.Spec.Taints, IsStartupTaint) })
}

// IsStartupTaint reports whether the taint is the one that waits for proof.
func IsStartupTaint(taint corev1.Taint) bool { return taint.Key == v1alpha1.UnverifiedTaint }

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

package proof

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/topology"
)

// Survey is a Cluster's nodes, each matched with its Machine and its pool, and judged.
type Survey struct {
	*View
	// Rows are the nodes in scope, sorted by name.
	Rows []Row

	// members are all the nodes that count, in scope or not.
	members []cluster.Member
	// exempt are the nodes that are known to be out of scope.
	exempt []*corev1.Node
}

// NewSurvey judges the nodes. The key is the one that signs their records.
func NewSurvey(v *View, nodes []corev1.Node, key []byte) *Survey {
	s := &Survey{View: v}
	for _, m := range v.Members(nodes) {
		if scaledToZero := m.Pool.Kind != topology.External && m.Pool.Replicas == 0; !scaledToZero && !m.Leaving() {
			s.members = append(s.members, m)
			s.add(Row{Member: m})
		}
	}
	for i := range s.Rows {
		s.Rows[i].judge(v, key)
	}
	return s
}

func (s *Survey) add(r Row) {
	served := r.Node != nil && r.Served()
	switch {
	case r.Node == nil:
		if mayBeInScope(r.Pool.Pool) {
			s.Rows = append(s.Rows, r)
		}
	case served && mayBeInScope(asRunning(r.Pool.Pool, r.Node)):
		s.Rows = append(s.Rows, r)
	case !r.Unclaimed:
		s.exempt = append(s.exempt, r.Node)
	}
}

// ToUntaint lists the nodes that still have the start-up taint although nothing calls for it.
func (s *Survey) ToUntaint() []*corev1.Node {
	nodes := slices.Clone(s.exempt)
	skipping := cluster.Skipping(s.Cluster)
	for i := range s.Rows {
		r := &s.Rows[i]
		if r.Node != nil && !r.Unclaimed && (r.Proven() || skipping || !Enforces(r.Pool.Pool)) {
			nodes = append(nodes, r.Node)
		}
	}
	return slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return !slices.ContainsFunc(node.Spec.Taints, IsStartupTaint) })
}

// IsStartupTaint reports whether the taint is the one that waits for proof.
func IsStartupTaint(taint corev1.Taint) bool { return taint.Key == v1alpha1.UnverifiedTaint }

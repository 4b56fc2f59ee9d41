package proof

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/gate"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
)

// retire removes what a check that is now off has left. The condition goes last, because it is what
// keeps the connection to the workload cluster.
func (p *pass) retire(ctx context.Context) error {
	gauges.forget(p.key)
	hasState, err := p.HasDerived(ctx, p.cluster, gate.StateSecret(p.cluster))
	if err != nil {
		return err
	}
	if !hasState && !conditions.Has(p.cluster, v1alpha1.RegistryPullVerifiedCondition) {
		p.disconnect()
		return nil
	}
	if err := p.loadState(ctx); err != nil && problem.As(err) == nil {
		return err
	}

	if p.state != nil && ptr.Deref(p.cluster.Status.Initialization.ControlPlaneInitialized, false) && !p.cleanWorkload(ctx) {
		p.requeue(lookAgain)
		return p.SetCondition(ctx, p.cluster, metav1.Condition{
			Type: v1alpha1.RegistryPullVerifiedCondition, Status: metav1.ConditionTrue, Reason: v1alpha1.NotRequiredReason,
			Message: "The pull check is off. This condition goes once Latchkey has cleaned up in the workload cluster.",
		})
	}
	p.disconnect()
	p.state, p.secret = nil, nil
	err = p.WriteDerived(ctx, p.cluster, gate.StateSecret(p.cluster), func(secret *corev1.Secret) error {
		secret.Data = nil
		return nil
	})
	if err != nil && problem.As(err) == nil {
		return err
	}
	return p.RemoveCondition(ctx, p.cluster, v1alpha1.RegistryPullVerifiedCondition)
}

// cleanWorkload reports whether nothing of the check is left in the workload cluster, or on its way there.
func (p *pass) cleanWorkload(ctx context.Context) bool {
	s, nodes, err := p.readNodes(ctx)
	if err != nil {
		return false
	}
	s.want(nil)
	marked := slices.DeleteFunc(nodes, func(node corev1.Node) bool {
		return !tainted(&node) && node.Annotations[v1alpha1.ProofAnnotation] == ""
	})
	// A Machine that is still booting will join with the taint.
	joining := p.state.Tainted && slices.ContainsFunc(p.view.Machines, func(m pullcheck.Machine) bool {
		return m.DeletionTimestamp.IsZero() && !m.Status.NodeRef.IsDefined()
	})
	return s.clean(marked) && !joining
}

// clean reports whether there is nothing to remove, and otherwise removes it in the background.
// The namespace stays: one that hangs in Terminating would refuse the probes of a check that is set again.
func (s *session) clean(nodes []corev1.Node) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.running) > 0 || s.littered || s.chores.Len() > 0 {
		return false
	}
	if s.cleaned && len(nodes) == 0 {
		return true
	}
	s.chore(cleaning, func(ctx context.Context) error {
		err := client.IgnoreNotFound(s.live.Delete(ctx, serviceAccount()))
		for i := range nodes {
			err = errors.Join(err, s.editNode(ctx, &nodes[i], new(""), true))
		}
		if err != nil {
			return workloadError("cleaning up", err)
		}
		s.preparing.Lock()
		s.prepared = false
		s.preparing.Unlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.cleaned = true
		return nil
	})
	return false
}

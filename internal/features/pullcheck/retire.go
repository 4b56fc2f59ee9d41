package pullcheck

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// retire removes what a check that is now off has left. The condition goes last, because it is the
// record that there is something to remove.
func (p *pass) retire(ctx context.Context) (reconcile.Outcome, error) {
	gauges.forget(p.Key)
	if stored, err := store.Proof.Metadata(ctx, p.Client, p.Cluster); err != nil || stored.ResourceVersion == "" && p.Have() == nil {
		p.disconnect()
		return reconcile.Outcome{}, err
	}
	if err := p.loadState(ctx); err != nil && problem.As(err) == nil {
		return reconcile.Outcome{}, err
	}
	if p.state != nil && ptr.Deref(p.Cluster.Status.Initialization.ControlPlaneInitialized, false) && !p.cleanWorkload(ctx) {
		p.Requeue(lookAgain)
		return reconcile.True(v1alpha1.NotRequiredReason, "The pull check is off. This condition goes once Latchkey has cleaned up in the workload cluster."), nil
	}
	p.disconnect()
	p.state, p.secret = nil, nil
	err := store.Proof.Write(ctx, p.Client, p.Cluster, func(secret *corev1.Secret) error {
		secret.Data = nil
		return nil
	})
	if err != nil && problem.As(err) == nil {
		return reconcile.Outcome{}, err
	}
	return reconcile.Absent, nil
}

// cleanWorkload reports whether nothing of the check is left in the workload cluster, or on its way there.
func (p *pass) cleanWorkload(ctx context.Context) bool {
	s, nodes, err := p.readNodes(ctx)
	if err != nil {
		return false
	}
	s.want(nil)
	marked := slices.DeleteFunc(nodes, func(node corev1.Node) bool {
		return !tainted(&node) && node.Annotations[v1alpha1.ProofAnnotation]+node.Annotations[v1alpha1.RehearsalAnnotation] == ""
	})
	// A Machine that is still booting will join with the taint.
	joining := p.state.Tainted && slices.ContainsFunc(p.view.Machines, func(m cluster.Machine) bool {
		return m.DeletionTimestamp.IsZero() && !m.Status.NodeRef.IsDefined()
	})
	return s.clean(marked) && !joining
}

// clean reports whether there is nothing to remove, and otherwise removes it in the background.
// The namespace stays: one that hangs in Terminating would refuse the probes of a check that is set again.
func (s *session) clean(nodes []corev1.Node) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.running) > 0 || s.orphans || s.busy.Len() > 0 {
		return false
	}
	if s.cleaned && len(nodes) == 0 {
		return true
	}
	s.task(cleaning, func(ctx context.Context) error {
		err := client.IgnoreNotFound(s.workload.Delete(ctx, serviceAccount()))
		for i := range nodes {
			err = errors.Join(err, s.editNode(ctx, &nodes[i], map[string]*string{v1alpha1.ProofAnnotation: nil, v1alpha1.RehearsalAnnotation: nil}, true))
		}
		if err != nil {
			return err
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

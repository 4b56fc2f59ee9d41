package cloudconfig

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// readers returns the running pods that use a delivered Secret, as names by UID.
func (w *workload) readers(ctx context.Context, id string) (map[string]string, error) {
	var pods corev1.PodList
	if err := w.client.List(ctx, &pods, client.InNamespace(objectKey(id).Namespace)); err != nil {
		return nil, err
	}
	names := map[string]string{}
	for i := range pods.Items {
		pod := &pods.Items[i]
		// One that has no node has read nothing.
		ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		if pod.Spec.NodeName != "" && !ended && usesSecret(&pod.Spec, objectKey(id).Name, w.store.Deliveries[id].Keys) {
			names[string(pod.UID)] = pod.Namespace + "/" + pod.Name
		}
	}
	return names, nil
}

// noteHolders records who may have read the old credential from Secrets that now hold the new login. It comes
// before the restarts, after which old pods and new ones could be told apart only by two clusters' clocks.
func (w *workload) noteHolders(ctx context.Context, ids []string) error {
	m := w.store.Minted
	for _, id := range ids {
		if m == nil || m.Holders == nil || m.Holders[id] != nil {
			continue
		}
		readers, err := w.readers(ctx, id)
		if err != nil {
			return err
		}
		m.Holders[id] = readers
	}
	return w.store.save(ctx)
}

// holders names those of the recorded pods that still run.
func (w *workload) holders(ctx context.Context) (names []string, err error) {
	for id, recorded := range w.store.Minted.Holders {
		readers, err := w.readers(ctx, id)
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(readers, func(uid, _ string) bool { return recorded[uid] == "" })
		names = slices.AppendSeq(names, maps.Values(readers))
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// revokeLeftovers follows a delivery that has left no earlier config behind. It returns a sentence if it must wait for pods.
func (r *reconciler) revokeLeftovers(ctx context.Context, w *workload) (waiting string, err error) {
	s := w.store
	m := s.Minted
	if m == nil || m.Pending != "" || !m.Leftovers && m.Current != nil {
		return "", nil
	}
	switch holders, err := w.holders(ctx); {
	case err != nil:
		return "", err
	case len(holders) > 0:
		return fmt.Sprintf("The old application credential is revoked once these pods, which may have read it, have been replaced: %s.", problem.List(holders)), nil
	}
	m.OldExpires = time.Time{}
	err = r.revoke(ctx, s, m.Current)
	return "", cmp.Or(s.save(ctx), err)
}

// revoke deletes all of the Cluster's credentials but one. If that is nil, it lets the Cluster go.
func (r *reconciler) revoke(ctx context.Context, s *stored, current *platform.Credential) (first error) {
	m, keep := s.Minted, cmp.Or(current, &platform.Credential{})
	missed := slices.Clone(m.Users)
	var abandoned error
	for i, locator := range m.Accounts {
		account, err := accountAt(ctx, s, locator)
		if err == nil {
			err = r.atCloud(ctx, s, account, "revoke "+keep.ID, func(ctx context.Context) error {
				user, err := account.Revoke(ctx, r.logins.dialer, m.prefix(s.pass.Cluster), keep.ID)
				missed = slices.DeleteFunc(missed, func(other string) bool { return other == user })
				return err
			})
		}
		// The user has moved on from that source, and may well have deleted it, or its cloud.
		if fault := problem.As(err); fault != nil && i < len(m.Accounts)-1 {
			if m.Stuck = cmp.Or(m.Stuck, s.pass.Now.UTC()); fault.Reason != v1alpha1.RevocationFailedReason || s.pass.Now.Sub(m.Stuck) >= giveUpAfter {
				abandoned, err = err, nil
			}
		}
		first = cmp.Or(first, err)
	}
	if first != nil {
		return first
	}
	if abandoned == nil && len(missed) > 0 {
		abandoned = problem.New(v1alpha1.RevocationFailedReason, "They belong to the user %s, and the source now logs in as another.", problem.List(missed))
	}
	if abandoned != nil {
		s.giveUp(abandoned)
	}
	if current == nil {
		return s.dropClaim(ctx)
	}
	m.Leftovers, m.Holders, m.Stuck = false, nil, time.Time{}
	m.Accounts, m.Users = m.Accounts[len(m.Accounts)-1:], []string{current.User}
	return s.saveClaim(ctx)
}

func accountAt(ctx context.Context, s *stored, locator string) (platform.Account, error) {
	for _, p := range s.pass.Deriver.Platforms {
		if minter, ok := p.(platform.Minter); ok {
			return minter.Account(ctx, s.pass.Cluster.Namespace, locator, s.pass.Client)
		}
	}
	return nil, problem.New(v1alpha1.TopologyInvalidReason, "This Latchkey knows no cloud that mints credentials.")
}

func (s *stored) giveUp(cause error) {
	s.pass.Event(s.pass.Cluster, corev1.EventTypeWarning, v1alpha1.RevocationFailedReason, "Revoke", fmt.Sprintf(
		"Latchkey leaves old application credentials whose names start with %s to expire. %v", s.Minted.prefix(s.pass.Cluster), cause))
}

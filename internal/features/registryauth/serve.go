package registryauth

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/live"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registrycheck"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/wave"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// server decides which revision the derived Secret serves. It runs within the credentials controller's write.
type server struct{ checker *registrycheck.Checker }

// serve replaces what the sources give with what has passed its checks.
func (s *server) serve(ctx context.Context, p *reconcile.Pass, v *cluster.View, secret *corev1.Secret, result *derive.Result) error {
	l, pools := ledger.Open(secret), ledger.Pools(p.Deriver, v)
	l.Retry(ledger.Attempt(p.Cluster), p.Now)
	waves, err := wave.Read(ctx, p, v, pools, l, result.Sources)
	if err != nil {
		return err
	}
	candidates, known := map[string]revision.Candidate{}, sets.KeySet(l.Revisions)
	for _, pool := range pools {
		// A source that cannot be used, or is too large, makes no revision.
		if result.Entries[ledger.Key(pool)] == nil {
			continue
		}
		k, err := registry.Logins(ctx, pool.Variables.RegistryAuth, pool.Pool, result.Sources)
		if err != nil {
			return err
		}
		candidates[pool.ID()] = revision.Candidate{ID: l.AddSettings(k, p.Now), Content: waves.Content(pool.ID())}
	}
	for _, pool := range pools {
		adopt(l, v, pool, secret)
	}
	latest := l.Admit(candidates, func(origin string) *revision.Wait { return waves.Lower(ctx, origin) })
	if result.Err = cmp.Or(result.Err, waveProblem(ctx, waves, l, p.Cluster)); waves.Err != nil {
		return waves.Err
	}

	findings, on := s.checker.Findings(p, v, l, latest)
	// Known pools come first, since a new one starts from where they stand.
	for _, isNew := range []bool{false, true} {
		for _, pool := range pools {
			record, id := l.Pools[pool.ID()], latest[pool.ID()]
			// A new revision is not even recorded until the registries have answered, unless the Cluster is new.
			if _, answered := findings[id]; on && !answered && !known.Has(id) && (record != nil || known.Len() > 0) {
				id = ""
			}
			if id == "" && record != nil {
				id = record.Latest
			}
			if id != "" && (record == nil || !record.Gone.IsZero()) == isNew {
				l.Offer(pool.ID(), traitsOf(v, pool), id)
			}
		}
	}
	removeGone(l, v, pools, p.Now)
	if on {
		l.Checked(findings)
	} else {
		l.NotChecked()
	}
	l.Advance(nil, p.Now)
	publish(l, v, pools, secret, result)
	result.Notes = append(result.Notes, waves.Publish(l, secret)...)
	return nil
}

// waveProblem is what holds a new Cluster's creation. One that has a revision to serve meanwhile has no Problem.
func waveProblem(ctx context.Context, waves *wave.Waves, l *ledger.Ledger, object *clusterv1.Cluster) error {
	if _, _, err := wave.Of(object); err != nil {
		return err
	}
	for _, pool := range slices.Sorted(maps.Keys(l.Waits)) {
		if wait := l.Waits[pool]; wait.Unserved {
			return problem.New(v1alpha1.WaveStoppedReason, "New machines of %s wait, having no earlier revision. %s", pool, wait.Cause)
		}
	}
	if len(l.Pools) == 0 && !object.Spec.ControlPlaneRef.IsDefined() {
		if wait := waves.Stopped(ctx); wait != nil {
			return problem.New(v1alpha1.WaveStoppedReason, "%s", wait.Cause)
		}
	}
	return nil
}

func traitsOf(v *cluster.View, p *cluster.Pool) revision.Traits {
	return revision.Traits{
		Title: p.String(), Sources: v.PullSecretsOf(p),
		Shape: registry.Shape(p.Pool), Live: live.Serves(p), Checked: len(proof.Images(p.Pool)) > 0,
	}
}

// adopt starts a pool that has no record from the bundle that it is served. The first release kept no records.
func adopt(l *ledger.Ledger, v *cluster.View, pool *cluster.Pool, secret *corev1.Secret) {
	key := ledger.Key(pool)
	if l.Pools[pool.ID()] != nil || secret.Data[key] == nil {
		return
	}
	// What does not unpack is no bundle either.
	content, _ := node.Unpack(key, secret.Data[key])
	stored := store.ReadRevisions(secret.Annotations)[key]
	if id := l.AddBundle(pool.Pool, content, cmp.Or(stored.LoginsSince, stored.Since, secret.CreationTimestamp.Time)); id != "" {
		l.Adopt(pool.ID(), traitsOf(v, pool), id, stored.Since.Sub(secret.CreationTimestamp.Time) > time.Minute)
	}
}

// removeGone keeps the record of a pool whose templates cannot be read just now.
func removeGone(l *ledger.Ledger, v *cluster.View, pools []*cluster.Pool, now time.Time) {
	if !v.Topology.Uses(v1alpha1.RegistryAuthVariable) {
		clear(l.Pools)
	}
	for id := range l.Pools {
		if !slices.ContainsFunc(v.AllPools(), func(p *cluster.Pool) bool { return p.ID() == id && (p.OS == "" || slices.Contains(pools, p)) }) {
			l.Remove(id, now)
		}
	}
}

func publish(l *ledger.Ledger, v *cluster.View, pools []*cluster.Pool, secret *corev1.Secret, result *derive.Result) {
	behind := false
	for _, pool := range pools {
		key, record := ledger.Key(pool), l.Pools[pool.ID()]
		result.Entries[key] = nil
		if record == nil || record.Withheld {
			continue
		}
		// The bootstrap provider waits for a missing key, so no machine gets a no-proxy list without the endpoint.
		if !v.Cluster.Spec.ControlPlaneEndpoint.IsValid() && l.Keyring(record.Served).UsesProxy() {
			result.Notes = append(result.Notes, "Machines wait until the Cluster has its control plane endpoint, which must not go through the proxy.")
			continue
		}
		if bundle, name := l.Render(record.Served, pool.Pool); bundle != nil {
			result.Entries[key] = &derive.Entry{Packed: node.Pack(key, bundle), Revision: store.Revision{ID: name, LoginsSince: l.Revisions[record.Served].LoginsSince}}
		}
		behind = behind || record.Served != record.Latest
		if wait, ok := l.Waits[pool.ID()]; ok {
			result.Notes = append(result.Notes, "New machines keep the old registry settings. "+wait.Cause)
		}
	}
	for _, key := range l.Save() {
		result.Entries[key] = &derive.Entry{Packed: secret.Data[key]}
	}
	result.Notes = slices.Compact(result.Notes)
	if reason, message := l.Hold(); reason != "" {
		result.Err = cmp.Or(result.Err, problem.New(reason, "%s", message))
	} else if behind {
		result.Notes = append(result.Notes, "New machines keep the old registry settings until the newest have passed their canary.")
	}
}

// holdUpgrade reads the sources itself, so that an upgrade that follows an edit at once waits for the verdict.
func holdUpgrade(ctx context.Context, reader client.Reader, d derive.Deriver, v *cluster.View) (string, error) {
	l, current, err := ledger.Read(ctx, reader, d, v)
	if err != nil {
		return "", err
	}
	for pool, id := range current {
		if !l.Knows(pool, id) {
			return "Waiting for Latchkey to check the registry settings, which have changed", nil
		}
	}
	_, message := l.Hold()
	return message, nil
}

package live

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// The first release kept its canaries and its rejections in the workload cluster, in this ConfigMap.
const (
	rolloutConfigMap = "rollout"
	rolloutKey       = "v1.json"
)

// rollout is format 1 of that state.
type rollout struct {
	Attempt string `json:"attempt"`
	// Trials are by operating system, a slash and the name of a bundle.
	Trials map[string]struct {
		Phase string `json:"phase"`
		Node  string `json:"node"`
		UID   string `json:"uid"`
		Cause string `json:"cause"`
	} `json:"trials"`
}

// restore takes what the ledger lacks from the workload cluster: a pool's stable revision, and the first
// release's trials. That is needed after an upgrade of Latchkey, and after the loss of the derived Secret.
func (d *delivery) restore(ctx context.Context) error {
	pools := slices.DeleteFunc(d.livePools(), func(p *cluster.Pool) bool { return d.ledger.Pools[p.ID()].Running != "" })
	if len(pools) == 0 {
		return nil
	}
	for _, p := range pools {
		secret := &corev1.Secret{ObjectMeta: updater.Meta(updater.Name(p.Pool))}
		if err := d.workload.Get(ctx, client.ObjectKeyFromObject(secret), secret); client.IgnoreNotFound(err) != nil {
			return err
		}
		if id := d.ledger.AddBundle(p.Pool, secret.Data[updater.BundleKey(secret.Annotations[stableAnnotation])], d.Now); id != "" {
			d.ledger.Restore(p.ID(), id)
		}
	}
	stored := &corev1.ConfigMap{ObjectMeta: updater.Meta(rolloutConfigMap)}
	if err := d.workload.Get(ctx, client.ObjectKeyFromObject(stored), stored); err != nil {
		return client.IgnoreNotFound(err)
	}
	restoreTrials(d.ledger, pools, stored, d.Now)
	return nil
}

// restoreTrials passes over what it cannot read. That starts a canary again, which is the safe side.
func restoreTrials(l *ledger.Ledger, pools []*cluster.Pool, stored *corev1.ConfigMap, now time.Time) {
	var old rollout
	if json.Unmarshal([]byte(stored.Data[rolloutKey]), &old) != nil || old.Attempt != l.Attempt {
		return
	}
	for _, p := range pools {
		record := l.Pools[p.ID()]
		name := l.Digest(l.Keyring(record.Latest).FirstReleaseBundle(p.Pool))
		switch t, r := old.Trials[string(p.OS)+"/"+name], l.Revisions[record.Latest]; {
		case record.Running == record.Latest || r.Rejection != nil:
		case t.Phase == "Rejected":
			l.RejectByCanary(p.ID(), record.Latest, t.Node, strings.TrimSuffix(problem.Scrub(t.Cause), "."))
		case t.Phase == "Trying" && r.Canary == nil:
			record.Next, r.Canary = record.Latest, &revision.Canary{Node: t.Node, UID: t.UID, Since: now}
		}
	}
}

// forgetRollout removes the first release's state, once each pool's has been restored and stored.
func (d *delivery) forgetRollout(ctx context.Context) error {
	stored := &corev1.ConfigMap{ObjectMeta: updater.Meta(rolloutConfigMap)}
	restored := d.livePools()
	if slices.ContainsFunc(d.view.AllPools(), func(p *cluster.Pool) bool { return p.OS == "" || Serves(p) && !slices.Contains(restored, p) }) {
		return nil
	}
	if err := d.workload.Cached.Get(ctx, client.ObjectKeyFromObject(stored), stored); err != nil {
		return client.IgnoreNotFound(err)
	}
	return d.delete(ctx, stored)
}

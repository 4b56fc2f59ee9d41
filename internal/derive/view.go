package derive

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/store"
	"github.com/capi-latchkey/latchkey/topology"
)

// Load is cluster.Load, and gives the pools their revisions.
func (d Deriver) Load(ctx context.Context, reader client.Reader, object *clusterv1.Cluster) (*cluster.View, error) {
	v, err := cluster.Load(ctx, reader, object, d.Platforms)
	if err != nil || v.Topology == nil {
		return v, err
	}
	return v, d.LoadRevisions(ctx, reader, v)
}

// LoadRevisions gives the view's pools the revisions that the reader finds on the derived Secret.
func (d Deriver) LoadRevisions(ctx context.Context, reader client.Reader, v *cluster.View) error {
	secret, err := store.Nodes.Metadata(ctx, reader, v.Cluster)
	if err != nil {
		return err
	}
	in, revisions := d.Input(v.Topology), store.ReadRevisions(secret.Annotations)
	for _, p := range v.AllPools() {
		p.Revision, p.LiveRevision = in.PullRevision(p.Pool, revisions), ""
		for _, part := range in.StoredParts(p.Pool) {
			if part.Live {
				p.LiveRevision = revisions[part.Key(p.Pool)].ID
			}
		}
	}
	return nil
}

// PullRevision returns a hash of all that decides whether the pool's nodes can pull, or "" if the
// derived Secret does not hold all of it yet. The installer is not part of it.
func (in Input) PullRevision(p *topology.Pool, revisions store.Revisions) string {
	if p.OS == "" {
		return ""
	}
	var inputs []string
	// A managed pool gets its identity without a bundle.
	if advisor := in.Advisor(); advisor != nil && advisor.PullIdentity(p) != "" {
		inputs = append(inputs, advisor.PullIdentity(p))
	}
	for _, part := range in.StoredParts(p) {
		if !part.AffectsPulls {
			continue
		}
		revision, ok := revisions[part.Key(p)]
		if !ok {
			return ""
		}
		inputs = append(inputs, revision.ID)
	}
	sum := sha256.Sum256([]byte(strings.Join(inputs, "\x00")))
	return hex.EncodeToString(sum[:6])
}

// HoldUpgrade returns why the upgrade of a Cluster that uses Latchkey must not start, or "".
func (d Deriver) HoldUpgrade(ctx context.Context, reader client.Reader, v *cluster.View) (string, error) {
	for _, f := range d.Features {
		if f.HoldUpgrade != nil && v.Topology.Uses(f.Variable) {
			if message, err := f.HoldUpgrade(ctx, reader, d, v); message != "" || err != nil {
				return message, err
			}
		}
	}
	return "", nil
}

// Warnings lists what the features and the platform have to say about a Cluster's variables.
func (d Deriver) Warnings(c *topology.Cluster) (warnings []string) {
	for _, f := range d.Features {
		if f.Warnings != nil && c.Uses(f.Variable) {
			warnings = append(warnings, f.Warnings(c)...)
		}
	}
	if advisor := d.Input(c).Advisor(); advisor != nil {
		warnings = append(warnings, advisor.Warnings(c)...)
	}
	return warnings
}

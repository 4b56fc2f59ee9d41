package ledger

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// Pools lists the pools that the derived Secret keeps registry settings for.
func Pools(d derive.Deriver, v *cluster.View) []*cluster.Pool {
	in := d.Input(v.Topology)
	return slices.DeleteFunc(slices.Clone(v.AllPools()), func(p *cluster.Pool) bool {
		return p.OS == "" || !slices.ContainsFunc(in.StoredParts(p.Pool), func(part node.Part) bool { return part.Name == registry.PartName })
	})
}

// Key is where the derived Secret keeps the bundle that one of those pools is served.
func Key(p *cluster.Pool) string {
	part, _ := registry.Part(p.Pool)
	return part.Key(p.Pool)
}

// Current is what the sources give now, by pool. The controllers may not have seen it yet.
type Current map[string]revision.ID

// Read returns a Cluster's ledger, and what its sources give. If one of those cannot be used, it returns
// the ledger and the other pools with a Problem.
func Read(ctx context.Context, reader client.Reader, d derive.Deriver, v *cluster.View) (*Ledger, Current, error) {
	pools := Pools(d, v)
	if len(pools) == 0 {
		return Open(&corev1.Secret{}), nil, nil
	}
	secret, err := store.Nodes.Read(ctx, reader, v.Cluster)
	if err != nil {
		return nil, nil, err
	}
	l, current, sources := Open(secret), Current{}, source.NewSet(reader, v.Cluster.Namespace)
	var first error
	for _, p := range pools {
		switch k, err := registry.Logins(ctx, p.Variables.RegistryAuth, p.Pool, sources); {
		case err == nil:
			current[p.ID()] = l.IDOf(k)
		case problem.As(err) == nil:
			return nil, nil, err
		default:
			first = cmp.Or(first, err)
		}
	}
	return l, current, first
}

// String names the revisions, so that a reader of a condition can tell which sources it is about.
func (c Current) String() string {
	ids := sets.New[string]()
	for _, id := range c {
		ids.Insert(string(id))
	}
	if ids.Len() == 1 {
		return sets.List(ids)[0]
	}
	return store.Digest(nil, []byte(strings.Join(sets.List(ids), " ")))
}

// Write stores a ledger that Read returned, if it has changed. It fails with a conflict if the Secret has meanwhile.
func (l *Ledger) Write(ctx context.Context, c client.Client) error {
	before := l.secret.Data[stateKey]
	if l.Save(); bytes.Equal(before, l.secret.Data[stateKey]) {
		return nil
	}
	return c.Update(ctx, l.secret)
}

// ServedSince returns when the pool's new machines began to get the bundle that they get now.
func (l *Ledger) ServedSince(p *cluster.Pool) time.Time {
	return store.ReadRevisions(l.secret.Annotations)[Key(p)].Since
}

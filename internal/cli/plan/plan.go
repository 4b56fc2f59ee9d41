// Package plan says which pools a change to a Cluster's files would replace and why, and what it brings to the nodes that stay.
//
// It renders the old input, renders the new one as an update to that, and applies the rules by which
// Cluster API's controllers decide that a Machine is out of date.
package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/capi-latchkey/latchkey/internal/cli/parallel"
	"github.com/capi-latchkey/latchkey/internal/cli/progress"
	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// Effect is what happens to a pool's machines.
type Effect string

// The effects.
const (
	Untouched Effect = "untouched"
	Replaced  Effect = "replaced"
	Added     Effect = "added"
	Removed   Effect = "removed"
)

// Plan is the effect of a change. Its JSON is what "latchkey plan -o json" prints.
type Plan struct {
	// Disruptive is true if any pool is replaced or removed.
	Disruptive bool      `json:"disruptive"`
	Clusters   []Cluster `json:"clusters"`
	Summary    Summary   `json:"summary"`
}

// Cluster is the effect on one Cluster.
type Cluster struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Pools     []Row  `json:"pools"`
	// Variables names those of Latchkey's that change, with the class's defaults merged in.
	Variables []string `json:"variables,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
}

// Row is the effect on one pool.
type Row struct {
	Kind   topology.PoolKind `json:"kind"`
	Name   string            `json:"name"`
	Effect Effect            `json:"verdict"`
	// Reasons are the fields that replace machines.
	Reasons []Change `json:"reasons,omitempty"`
	// InPlace are the fields that change and replace none.
	InPlace []Change `json:"inPlace,omitempty"`
	// Note qualifies the effect.
	Note string `json:"note,omitempty"`
	// Settings is nil if the pool's registry settings stay as they are.
	Settings *Settings `json:"registrySettings,omitempty"`
}

// Compare plans the change from some Clusters to others, on all cores. They are paired by namespace and name.
func Compare(ctx context.Context, platforms platform.List, before, after []render.Input, line *progress.Line) (*Plan, error) {
	pairs := pairUp(render.ShareNamespaces(before, after), render.ShareNamespaces(after, before))
	line.Expect(len(pairs))
	clusters, err := parallel.Map(pairs, func(p pair) (Cluster, error) {
		defer line.Advance()
		return p.plan(ctx, platforms)
	})
	if err != nil {
		return nil, err
	}
	p := &Plan{}
	for i := range clusters {
		p.append(clusters[i])
	}
	return p, nil
}

// pair is one Cluster's input on each side of the change. A side that lacks the Cluster is nil.
type pair struct{ before, after *render.Input }

// pairUp lists the Clusters in the order of the new input, and then those that it lacks.
func pairUp(before, after []render.Input) []pair {
	old := map[string]*render.Input{}
	for i, in := range before {
		old[in.String()] = &before[i]
	}
	var pairs []pair
	for i, in := range after {
		pairs = append(pairs, pair{old[in.String()], &after[i]})
		delete(old, in.String())
	}
	for i, in := range before {
		if old[in.String()] != nil {
			pairs = append(pairs, pair{before: &before[i]})
		}
	}
	return pairs
}

func (p pair) plan(ctx context.Context, platforms platform.List) (c Cluster, err error) {
	var from *render.Result
	if p.before != nil {
		if from, err = p.before.Render(ctx, platforms, nil); err != nil {
			return c, fmt.Errorf("before the change: %w", err)
		}
	}
	if p.after == nil {
		return Cluster{Namespace: p.before.Namespace, Name: p.before.Name, Pools: removedPools(from, nil)}, nil
	}
	to, err := p.after.Render(ctx, platforms, from)
	if err != nil {
		return c, fmt.Errorf("after the change: %w", err)
	}
	return compareResults(ctx, platforms, from, to)
}

func compareResults(ctx context.Context, platforms platform.List, from, to *render.Result) (Cluster, error) {
	c := Cluster{Namespace: to.Cluster.Namespace, Name: to.Cluster.Name, Pools: []Row{}}
	u := update{from: from, to: to, platforms: platforms, excess: to.CheckSize(ctx)}
	for _, pool := range to.Pools {
		planned := Row{Kind: pool.Kind, Name: pool.Name, Effect: Added}
		if old := from.Pool(pool.Kind, pool.Name); old != nil {
			var err error
			if planned, err = u.pool(ctx, old, pool); err != nil {
				return c, fmt.Errorf("comparing %s %s of Cluster %s/%s: %w", pool.Kind, pool.Name, c.Namespace, c.Name, err)
			}
			planned.Settings = u.settings(ctx, &planned)
		}
		c.Pools = append(c.Pools, planned)
	}
	if from != nil {
		c.Pools, c.Variables = append(c.Pools, removedPools(from, to)...), u.changedVariables()
		if external := (Row{Kind: topology.External, Effect: Untouched, Note: "if there are any"}); to.View != nil && to.ExpectsExternal() {
			external.Name = to.View.ExternalWindows().Name
			// Nothing else reaches nodes without a Machine.
			if external.Settings = u.settings(ctx, &external); external.Settings != nil && external.Settings.Live {
				c.Pools = append(c.Pools, external)
			}
		}
	}
	d, err := cluster.DefaultsOf(to.Class)
	if err != nil {
		return c, err
	}
	c.Warnings = slices.Concat(to.Warnings, droppedSettings(ctx, to.Cluster, d))
	for _, pool := range c.Pools {
		if pool.Settings != nil && pool.Settings.Fault != "" && !slices.ContainsFunc(c.Warnings, func(w string) bool { return strings.Contains(w, pool.Settings.Fault) }) {
			c.Warnings = append(c.Warnings, "By this input, "+pool.Settings.Fault)
		}
	}
	if from != nil && from.HasSecrets() && !to.HasSecrets() {
		c.Warnings = append(c.Warnings, "The old input has Secrets and the new one has none, so none is compared. If one is being deleted, nodes get no new settings without it")
	}
	if from != nil && len(to.Skipped) == 0 {
		c.Warnings = append(c.Warnings, from.Skipped...)
	}
	if from != nil && slices.ContainsFunc(c.Pools, func(pool Row) bool { return pool.Effect == Replaced }) {
		// It has been rendered, so it has no fault.
		if before, _ := cluster.DefaultsOf(from.Class); before.Digest() != d.Digest() {
			c.Warnings = append(c.Warnings, "The class's defaults change. Where that replaces machines, it does so in all of the class's Clusters at once")
		}
	}
	return c, nil
}

func removedPools(from, to *render.Result) []Row {
	pools := []Row{}
	for _, pool := range from.Pools {
		if to.Pool(pool.Kind, pool.Name) == nil {
			pools = append(pools, Row{Kind: pool.Kind, Name: pool.Name, Effect: Removed, Note: "its machines are deleted"})
		}
	}
	return pools
}

package live

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// rollout decides which node gets which revision. It is kept in the workload cluster, where it
// outlives Latchkey's process and "clusterctl move".
type rollout struct {
	// Attempt follows the Cluster's retry annotation.
	Attempt string `json:"attempt"`
	// Trials are by operating system and revision. Pools with the same settings share one.
	Trials map[string]trial `json:"trials"`
}

// trial is the first use of a revision on an operating system.
type trial struct {
	Phase phase     `json:"phase"`
	Node  string    `json:"node"`
	UID   types.UID `json:"uid"`
	// Cause says why the revision was rejected.
	Cause string `json:"cause,omitempty"`
}

type phase string

const (
	trying   phase = "Trying"
	passed   phase = "Passed"
	rejected phase = "Rejected"
)

func (p *pool) trialKey() string { return string(p.OS) + "/" + p.target }

// group is the nodes that one trial speaks for.
type group struct {
	key     string
	os      topology.OS
	members []*member
	// checked are the members that the pull check covers.
	checked []*member
}

func groupsOf(pools []*pool) []*group {
	groups := map[string]*group{}
	for _, p := range pools {
		if p.target == "" {
			continue
		}
		g := cmp.Or(groups[p.trialKey()], &group{key: p.trialKey(), os: p.OS})
		groups[g.key] = g
		for _, m := range p.members {
			g.members = append(g.members, m)
			if proof.Covers(p.Pool.Pool, m.node) {
				g.checked = append(g.checked, m)
			}
		}
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b *group) int { return cmp.Compare(a.key, b.key) })
}

// advance judges the running trials and starts those that may start.
func (r *rollout) advance(pools []*pool, attempt string) {
	groups, old := groupsOf(pools), r.Trials
	r.Trials = map[string]trial{}
	for _, g := range groups {
		if t, ok := old[g.key]; ok && (t.Phase == passed || attempt == r.Attempt) {
			r.judge(g, t)
		}
	}
	r.Attempt = attempt

	// A node that the pull check does not cover cannot tell a wrong password from a right one. So it
	// waits until every node that can has passed.
	checksPassed := !slices.ContainsFunc(groups, func(g *group) bool { return len(g.checked) > 0 && r.Trials[g.key].Phase != passed })
	for _, g := range groups {
		_, begun := r.Trials[g.key]
		busy := slices.ContainsFunc(groups, func(other *group) bool {
			t, ok := r.Trials[other.key]
			return ok && t.Phase != passed && other.os == g.os
		})
		if begun || busy || len(g.checked) == 0 && !checksPassed {
			continue
		}
		if first := g.first(); first != nil {
			r.Trials[g.key] = trial{Phase: trying, Node: first.node.Name, UID: first.node.UID}
		}
	}
}

// judge records how the trial stands. A trial whose node has gone starts again. One whose node has
// only fallen silent waits, because the revision may be what silenced it.
func (r *rollout) judge(g *group, t trial) {
	if t.Phase == trying {
		at := slices.IndexFunc(g.members, func(m *member) bool { return m.node.UID == t.UID })
		if at < 0 {
			return
		}
		t.Phase, t.Cause = verdict(g.members[at], r.order(g.members[at], g.members[at].pool.target, updater.Trial))
	}
	r.Trials[g.key] = t
}

func verdict(m *member, order updater.Assignment) (phase, string) {
	switch {
	case m.assignment() != order || m.result() == "":
		return trying, ""
	case m.result() == updater.Failed:
		return rejected, "the installer failed: " + problem.Scrub(m.report.Message)
	case m.revision() != order.Revision:
		// Until the Node shows the update, its proof is from before it.
		return trying, ""
	case !proof.Covers(m.pool.Pool.Pool, m.node):
		return passed, ""
	}
	switch proof.SinceLiveUpdate(m.node) {
	case proof.Verified:
		return passed, ""
	case proof.Failed:
		return rejected, "it could not pull the probe image"
	default:
		return trying, ""
	}
}

// first picks the node for a trial: one that is still on an earlier trial, else one that pulls today,
// and a worker before the control plane.
func (g *group) first() *member {
	candidates := g.checked
	if len(candidates) == 0 {
		candidates = g.members
	}
	var (
		best     *member
		bestRank = -1
	)
	for _, m := range candidates {
		rank := 0
		for _, merit := range []bool{
			m.assignment().Mode == updater.Trial,
			proof.SinceLiveUpdate(m.node) == proof.Verified,
			m.pool.Kind != topology.ControlPlane,
		} {
			if rank *= 2; merit {
				rank++
			}
		}
		if m.ready() && rank > bestRank {
			best, bestRank = m, rank
		}
	}
	return best
}

func (r *rollout) order(m *member, revision string, mode updater.Mode) updater.Assignment {
	return updater.Assignment{Revision: revision, Mode: mode, Restart: m.pool.mayRestart(), Attempt: r.Attempt}
}

// wanted returns what the node should be told. That may be what it has been told already.
func (r *rollout) wanted(m *member) updater.Assignment {
	p, t, current := m.pool, r.Trials[m.pool.trialKey()], m.assignment()
	switch {
	case t.Phase == passed:
		return r.order(m, p.target, updater.Final)
	case t.Phase == trying && t.UID == m.node.UID:
		return r.order(m, p.target, updater.Trial)
	case p.stable != "":
		return r.order(m, p.stable, updater.Final)
	case current.Mode == updater.Trial:
		return r.order(m, current.Revision, updater.Back)
	case t.Phase == rejected && t.UID == m.node.UID:
		return r.order(m, p.target, updater.Back)
	default:
		return current
	}
}

// orders returns the assignments that must change now.
//
// Where containerd may be restarted, nodes go one at a time, and one that fails stops the rest.
func (r *rollout) orders(pools []*pool) map[*member]updater.Assignment {
	restarting := false
	for _, p := range pools {
		restarting = restarting || slices.ContainsFunc(p.members, func(m *member) bool {
			return m.assignment().Restart && m.assignment() == r.wanted(m) && !m.succeeded()
		})
	}
	orders := map[*member]updater.Assignment{}
	for _, p := range pools {
		for _, m := range p.members {
			wanted := r.wanted(m)
			if m.pod == nil || wanted == m.assignment() {
				continue
			}
			// A trial and its undoing are one node each, and must not queue behind a stuck one.
			undoing := m.assignment().Mode == updater.Trial
			if wanted.Restart && wanted.Mode == updater.Final && !undoing {
				if restarting || !m.ready() {
					continue
				}
				restarting = true
			}
			orders[m] = wanted
		}
	}
	return orders
}

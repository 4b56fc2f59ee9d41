package revision

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// history is a world, and what the promises allow in it. It judges by the world's truth, not by the State.
type history struct {
	*world
	random *rand.Rand
	live   bool
	log    []string
	// allowed is how many nodes each bad revision may reach. One for which no promise holds is not in it.
	allowed map[ID]int
	// first holds the revisions with which a pool has started anew.
	first sets.Set[ID]
}

const unbounded = 1 << 20

// event does one thing that a user, a cloud or a fault might.
func (h *history) event() string {
	p, source := h.pools[1+h.random.IntN(len(h.pools)-1)], "main"
	n := h.nodes[h.random.IntN(len(h.nodes))]
	if canary := h.canary(); canary != nil && h.random.IntN(2) == 0 {
		n = canary
	}
	switch h.random.IntN(16) {
	case 0, 1:
		return "good edit " + string(h.edit(p.source, good))
	case 2, 3, 4:
		k, source := []kind{typo, nodeFault, silencing}[h.random.IntN(3)], p.source
		if k == silencing && !h.live {
			k = typo
		}
		id := h.edit(source, k)
		h.allowed[id] = 0
		if k != typo || !h.check || h.registryDown {
			h.allowed[id] = map[bool]int{true: 1, false: unbounded}[h.live]
		}
		return fmt.Sprint("bad edit ", id, " of kind ", k)
	case 5:
		h.registryDown = !h.registryDown
		return fmt.Sprint("registry down: ", h.registryDown)
	case 6:
		h.workloadDown = !h.workloadDown
		return fmt.Sprint("workload cluster down: ", h.workloadDown)
	case 7:
		n.hung, n.Silent = true, true
		return "hang " + n.Name
	case 8:
		h.leaves(n)
		h.remove(n)
		return "replace " + n.Name
	case 9:
		p.replicas = h.random.IntN(4)
		h.poolLeaves(p)
		return fmt.Sprint("scale ", p.name, " to ", p.replicas)
	case 10:
		p.gone = !p.gone
		h.poolLeaves(p)
		return fmt.Sprint(p.name, " gone: ", p.gone)
	case 11:
		h.restart()
		return "restart"
	case 12:
		h.attempt++
		for id := range h.allowed {
			h.allowed[id] += map[bool]int{true: 1, false: unbounded}[h.live]
		}
		return "retry"
	case 13:
		if id := h.Pools["control-plane"].Served; h.random.IntN(3) == 0 && id != h.sources[source] {
			h.revoked.Insert(id)
			return "revoke " + string(id)
		}
	case 14:
		h.now = h.now.Add(timeout)
		return "a long wait"
	}
	return "nothing"
}

// leaves allows another canary in place of one that goes while nothing is seen to be wrong with it.
func (h *history) leaves(n *worldNode) {
	for id, r := range h.Revisions {
		if _, bad := h.allowed[id]; bad && r.Rejection == nil && h.reached[id].Has(n.Name) {
			h.allowed[id]++
		}
	}
}

func (h *history) poolLeaves(p *worldPool) {
	for _, n := range h.nodes {
		if n.Pool == p.name {
			h.leaves(n)
		}
	}
}

// excuse lifts the bound where the third promise makes none: no node can be a canary, or the pool has nothing better.
func (h *history) excuse() {
	for _, p := range h.pools {
		record := h.Pools[p.name]
		if p.gone {
			continue
		}
		ids, checked := []ID{h.sources[p.source]}, false
		for _, other := range h.pools {
			checked = checked || other.source == p.source && other.Checked && !other.gone && other.replicas > 0
		}
		nothingBetter := record == nil && !slices.ContainsFunc(h.pools, func(other *worldPool) bool { return other.source == p.source && h.Pools[other.name] != nil })
		if record != nil {
			ids = append(ids, record.IDs()...)
			for _, id := range []ID{record.Served, record.Running} {
				nothingBetter = nothingBetter || h.kinds[id] != good || h.revoked.Has(id) || h.live && (id == "" || !h.Revisions[id].Pulled)
			}
		}
		for _, id := range ids {
			r := h.Revisions[id]
			rejected := r != nil && r.Rejection != nil && h.Attempt == strconv.Itoa(h.attempt)
			refused := h.kinds[id] == typo && h.check && !h.registryDown && record != nil
			if _, bad := h.allowed[id]; bad && (nothingBetter || !checked) && !refused && (!rejected || nothingBetter) {
				h.allowed[id] = unbounded
			}
		}
	}
}

// advance lets some of the controllers and nodes do their part, and returns a broken promise or "".
func (h *history) advance(all bool) string {
	does := func() bool { return all || h.random.IntN(3) > 0 }
	h.now = h.now.Add(time.Minute)
	h.excuse()
	// A pool that comes back with other settings starts as a new one does, with nothing better.
	for name, id := range h.current() {
		if record := h.Pools[name]; record != nil && !record.Gone.IsZero() && record.Latest != id {
			h.first.Insert(id)
		}
	}
	h.derive()
	h.scale()
	for _, n := range h.nodes {
		if does() {
			h.work(n)
		}
	}
	// With bootstrap alone, the first checked machine that is refused ends a revision's time.
	var refused []ID
	for _, n := range h.nodes {
		if p := h.Pools[n.Pool]; n.Pull >= PullDenied && p.Served == n.Holds && h.kinds[n.Holds] != good && p.Fallback != "" && n.Probed.After(h.Retried) {
			refused = append(refused, n.Holds)
		}
	}
	if h.watch(); !h.workloadDown {
		for _, id := range refused {
			if r := h.Revisions[id]; r != nil && r.Rejection == nil {
				return "a machine has been refused with " + string(id) + ", which is not rejected"
			}
		}
	}
	for name, p := range h.present() {
		if h.Revisions[p.Served].Rejection != nil && p.Fallback != "" {
			return "pool " + name + " is served a rejected revision, although it has another"
		}
		// Any number of machines may boot with it, and from now on excuse would find that the pool has nothing better.
		if allowed, bad := h.allowed[p.Served]; bad && allowed < unbounded && !p.Withheld && (name != "other" || !h.first.Has(p.Served)) {
			return fmt.Sprintf("pool %s is served %s, and %d nodes are allowed", name, p.Served, allowed)
		}
	}
	for id, allowed := range h.allowed {
		if h.reached[id].Len() > allowed {
			return fmt.Sprintf("%s has reached %v, and %d nodes are allowed", id, sets.List(h.reached[id]), allowed)
		}
	}
	if current := h.current(); h.Progress(current, h.facts()).Arrived {
		for _, n := range h.nodes {
			if wanted, _ := h.Wanted(&n.Node); n.Holds != current[n.Pool] || h.Pools[n.Pool].Served != n.Holds || h.live && wanted != n.Holds {
				return "it is reported as delivered, but node " + n.Name + " or its pool has something else"
			}
		}
	}
	return ""
}

// recover ends the faults and gives every Secret a good login, which must then reach all.
func (h *history) recover() string {
	h.registryDown, h.workloadDown = false, false
	for _, source := range []string{"main", "other"} {
		h.edit(source, good)
	}
	for range 40 {
		// Silent nodes are replaced, and so are the ones that nothing else would update.
		for _, n := range slices.Clone(h.nodes) {
			if n.Silent || !h.live && n.Holds != h.current()[n.Pool] {
				h.leaves(n)
				h.remove(n)
			}
		}
		if broken := h.advance(true); broken != "" {
			return broken
		}
		if reason, _ := h.Hold(); reason == "" && h.Progress(h.current(), h.facts()).Arrived {
			return ""
		}
	}
	hold, _ := json.Marshal(&h.State)
	return fmt.Sprintf("a good revision does not arrive: %+v %s", h.Progress(h.current(), h.facts()), hold)
}

func (h *history) run() string {
	for range 14 {
		h.log = append(h.log, h.event())
		if broken := h.advance(false); broken != "" {
			return broken
		}
	}
	return h.recover()
}

func TestNoHistoryBreaksAPromise(t *testing.T) {
	const shards = 4
	histories := uint64(10_000)
	if testing.Short() {
		histories /= 10
	}
	for shard := range uint64(shards) {
		t.Run(strconv.FormatUint(shard, 10), func(t *testing.T) {
			t.Parallel()
			var bounded uint64
			for seed := shard; seed < histories; seed += shards {
				h := &history{random: rand.New(rand.NewPCG(seed, 0)), allowed: map[ID]int{}, first: sets.New[ID]()}
				h.live = h.random.IntN(4) > 0
				h.world = newWorld(h.live, h.random.IntN(2) == 0)
				h.edit("other", good)
				h.pools = append(h.pools, &worldPool{
					name: "other", source: "other", replicas: 1, gone: h.random.IntN(2) == 0, Traits: Traits{Shape: "windows", Live: h.live, Checked: true},
				})
				for range 3 {
					h.step()
				}
				if broken := h.run(); broken != "" {
					t.Fatalf("seed %d, live %t, registry check %t: %s, after:\n%s", seed, h.live, h.check, broken, strings.Join(h.log, "\n"))
				}
				if slices.ContainsFunc(slices.Collect(maps.Values(h.allowed)), func(allowed int) bool { return allowed <= 1 }) {
					bounded++
				}
			}
			if bounded < histories/shards/4 {
				t.Errorf("only %d histories held a bad revision to one node or none, so the test proves little", bounded)
			}
		})
	}
}

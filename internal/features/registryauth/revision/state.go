// Package revision decides which version of a pool's registry settings each consumer gets.
//
//	sources -> wave -> latest -> registry check -> canary -> new machines, running nodes
//	                                  |               |
//	                                  +-- rejected <--+      (the stable revision keeps serving)
//
// It is pure: callers supply what they have seen and the time, and store the State.
package revision

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// ID identifies a set of logins, mirrors and CAs, whichever pools have it. The empty ID is none.
type ID string

// State is all that a Cluster must remember about its revisions. It holds no secret value, and nothing
// that "clusterctl move" changes. The zero value is that of a new Cluster.
type State struct {
	// Attempt follows the retry annotation, and Retried is when that last changed.
	Attempt string    `json:"attempt,omitempty"`
	Retried time.Time `json:"retried,omitzero"`
	// Pools are by topology.Pool.ID.
	Pools     map[string]*Pool `json:"pools,omitempty"`
	Revisions map[ID]*Revision `json:"revisions,omitempty"`
	// Accepted holds each Finding.Subject and Finding.Question that a registry has accepted from the management cluster.
	Accepted []string `json:"accepted,omitempty"`
	// Waits are by pool, for those whose sources have content that a lower wave lacks.
	Waits map[string]Wait `json:"waits,omitempty"`

	// checking says that the registry check is on. Checked sets it, and it is not stored.
	checking bool
}

// Traits are what the variables and the templates say about a pool.
type Traits struct {
	// Title and Sources are for messages: the pool, and the Secrets that hold its logins.
	Title   string `json:"title,omitempty"`
	Sources string `json:"sources,omitempty"`
	// Shape is equal for pools that get the same bundle from the same settings.
	Shape string `json:"shape"`
	// Live says that its running nodes follow changes, and Checked that a pull check covers it.
	Live    bool `json:"live,omitempty"`
	Checked bool `json:"checked,omitempty"`
}

// Pool says which revision each of a pool's consumers gets.
type Pool struct {
	Traits
	// Latest is what the sources last gave.
	Latest ID `json:"latest"`
	// Served is what new machines get. Fallback was served before it, and is kept until Served is proved.
	Served   ID `json:"served"`
	Fallback ID `json:"fallback,omitempty"`
	// Running is what running nodes get, and Next what is with its canaries.
	Running ID `json:"running,omitempty"`
	Next    ID `json:"next,omitempty"`
	// Withheld says that its machines get nothing yet: it is new, and its only revision has a change that is rejected.
	Withheld bool `json:"withheld,omitempty"`
	// Replaced says that Served is not the pool's first revision.
	Replaced bool `json:"replaced,omitempty"`
	// Promoted is when Running last changed.
	Promoted time.Time `json:"promoted,omitzero"`
	// Gone is when the pool left the topology. It is remembered for a while if its Latest was held back.
	Gone time.Time `json:"gone,omitzero"`
}

// Revision is what is known about one ID.
type Revision struct {
	// Items has a digest of each login, mirror and CA, which tells whether two revisions share a change.
	Items []string `json:"items,omitempty"`
	// Only is the one Shape that it can serve. It is set for a revision of which only a bundle is known.
	Only string `json:"only,omitempty"`
	// Bundles lists, by Shape, the hash of each bundle that it has been rendered as. The first is its name on nodes.
	Bundles map[string][]string `json:"bundles,omitempty"`
	// Logins is a digest of its logins alone, and LoginsSince is when those were first seen.
	Logins      string    `json:"logins,omitempty"`
	LoginsSince time.Time `json:"loginsSince,omitzero"`
	// Content is what it was last derived from. Blameless lists, by origin, each Finding.Question that a registry
	// was refusing before that origin's content came.
	Content   Content             `json:"content,omitempty"`
	Blameless map[string][]string `json:"blameless,omitempty"`

	// Asked says that the registry check has run. Unchecked lists the hosts that have not accepted its logins.
	Asked     bool     `json:"asked,omitempty"`
	Unchecked []string `json:"unchecked,omitempty"`
	// Doubted says that a registry refuses one of its logins, whether or not that counts.
	Doubted bool `json:"doubted,omitempty"`
	// Pulled says that a node has pulled with it.
	Pulled bool `json:"pulled,omitempty"`
	// Canary is the one that awaits its verdict, and Passed are those that have passed, by operating system.
	Canary *Canary           `json:"canary,omitempty"`
	Passed map[string]Canary `json:"passed,omitempty"`

	Rejection *Rejection `json:"rejection,omitempty"`
	// Refusal and WrongLogin say why it is known to fail: by a registry's word, and by that node's.
	Refusal    string `json:"refusal,omitempty"`
	WrongLogin string `json:"wrongLogin,omitempty"`

	// Waiting says what keeps it from its verdict. Advance sets it, and it is not stored.
	Waiting string `json:"-"`
}

// Judge is what rejected a revision.
type Judge string

// The values of Judge. They are stored.
const (
	ByRegistry Judge = "Registry"
	ByCanary   Judge = "Canary"
	// ByMachine is the first checked machine that booted with it.
	ByMachine Judge = "Machine"
	// ByRelative is the rejection of another pool's revision, which has the same change.
	ByRelative Judge = "Relative"
)

// Rejection lasts until the sources change or the user asks for another try.
type Rejection struct {
	By Judge `json:"by"`
	// Cause is whole sentences.
	Cause string `json:"cause"`
	// Changes are the Items that are under suspicion, and the Finding.Question that a registry has refused.
	Changes []string `json:"changes,omitempty"`
	// Refused is every Finding.Question that counts against it, if a registry has rejected it.
	Refused []string `json:"refused,omitempty"`
	// Attempt is the State's at the time.
	Attempt string `json:"attempt,omitempty"`
}

// goneFor is how long a pool that comes back finds its rejection, and the revision that it had before.
const goneFor = 30 * 24 * time.Hour

// Add makes a revision known, unless it is already.
func (s *State) Add(id ID, r *Revision) {
	if s.Revisions == nil {
		s.Revisions = map[ID]*Revision{}
	}
	s.Revisions[id] = cmp.Or(s.Revisions[id], r)
}

// Offer says what a pool's sources give now. The revision must have been added. Offer the pools that
// are known first, since a new one starts from where a pool with the same sources stands.
func (s *State) Offer(pool string, traits Traits, latest ID) {
	fits := func(id ID) bool { return id == "" || cmp.Or(s.Revisions[id].Only, traits.Shape) == traits.Shape }
	usable := func(p *Pool) bool { return p != nil && fits(p.Served) && fits(p.Fallback) && fits(p.Running) }
	p := s.Pools[pool]
	if !usable(p) || !p.Gone.IsZero() || p.Withheld {
		// Advance releases it, unless it finds a reason not to.
		p = &Pool{Served: latest, Withheld: true}
		for _, name := range slices.Sorted(maps.Keys(s.Pools)) {
			if other := s.Pools[name]; usable(other) && !other.Withheld && other.Latest == latest && (p.Latest == "" || other.Served != latest) {
				p = &Pool{Latest: latest, Served: other.Served, Fallback: other.Fallback, Running: other.Running}
			}
		}
	}
	if before, now := s.Revisions[p.Served], s.Revisions[latest]; before.Logins == now.Logins && before.LoginsSince.Before(now.LoginsSince) {
		now.LoginsSince = before.LoginsSince
	}
	if p.Traits, p.Latest = traits, latest; !p.Live {
		p.Running, p.Next = "", ""
	}
	put(&s.Pools, pool, p)
}

// Remove says that a pool has gone, or no longer gets registry settings.
func (s *State) Remove(pool string, now time.Time) {
	switch p := s.Pools[pool]; {
	case p.Latest == p.Served, !p.Gone.IsZero() && now.Sub(p.Gone) > goneFor:
		delete(s.Pools, pool)
	case p.Gone.IsZero():
		p.Gone, p.Next = now, ""
	}
}

// Retry takes the retry annotation's digest. A new one lifts the rejections that nodes made. One that a
// registry made lasts until that has been asked again.
func (s *State) Retry(attempt string, now time.Time) {
	if attempt == s.Attempt {
		return
	}
	if s.Attempt != "" {
		s.Retried = now
	}
	s.Attempt = attempt
	for _, r := range s.Revisions {
		if r.Canary = nil; r.Rejection != nil && r.Rejection.By != ByRegistry {
			r.Rejection = nil
		}
	}
}

// present yields the pools that have not gone, in a fixed order.
func (s *State) present() iter.Seq2[string, *Pool] {
	return func(yield func(string, *Pool) bool) {
		for _, name := range slices.Sorted(maps.Keys(s.Pools)) {
			if p := s.Pools[name]; p.Gone.IsZero() && !yield(name, p) {
				return
			}
		}
	}
}

// IDs lists the revisions that the pool refers to, from the newest to the oldest.
func (p *Pool) IDs() []ID {
	var ids []ID
	for _, id := range []ID{p.Latest, p.Next, p.Served, p.Running, p.Fallback} {
		if id != "" && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// prune forgets the revisions that no pool refers to, and the canaries that no pool waits for.
func (s *State) prune() {
	used, next := sets.New[ID](), sets.New[ID]()
	for _, p := range s.Pools {
		used.Insert(p.IDs()...)
		next.Insert(p.Next)
	}
	for id, r := range s.Revisions {
		if !next.Has(id) {
			r.Canary = nil
		}
		if !used.Has(id) {
			delete(s.Revisions, id)
		}
	}
}

// knownToFail says why the revision is, or is empty.
func (r *Revision) knownToFail() string {
	if r.Refusal == "" && r.WrongLogin != "" {
		return "The registry refuses the login that node " + r.WrongLogin + " holds."
	}
	return r.Refusal
}

// bad is true for a revision in whose favour no other is held back.
func (s *State) bad(id ID) bool {
	r := s.Revisions[id]
	return r != nil && (r.Rejection != nil || r.knownToFail() != "")
}

// changes lists what a revision has that the pool's stable one lacks.
func (s *State) changes(p *Pool, id ID) []string {
	items := slices.Clone(s.Revisions[id].Items)
	for _, before := range []ID{p.Running, p.Served, p.Fallback} {
		if before != "" && before != id {
			return slices.DeleteFunc(items, func(item string) bool { return slices.Contains(s.Revisions[before].Items, item) })
		}
	}
	if p.Live && p.Running == "" {
		return items
	}
	return nil
}

func shared(a, b []string) []string { return sets.List(sets.New(a...).Intersection(sets.New(b...))) }

// Adopt starts a pool from the revision that its machines have been getting.
func (s *State) Adopt(pool string, traits Traits, served ID, replaced bool) {
	put(&s.Pools, pool, &Pool{Traits: traits, Latest: served, Served: served, Replaced: replaced})
}

// Restore says that a pool's running nodes hold a revision that passed its canary before this State began.
// New machines go back to it, also in the pools that got the same bundle.
func (s *State) Restore(pool string, stable ID) {
	restored := *s.Pools[pool]
	for _, p := range s.present() {
		if p.Shape == restored.Shape && p.Served == restored.Served && p.Running == "" {
			p.Served, p.Fallback = stable, ""
		}
	}
	s.Pools[pool].Served, s.Pools[pool].Running = stable, stable
	s.Revisions[stable].Pulled = s.Revisions[stable].Pulled || restored.Checked
}

package revision

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Content has a digest for each origin: a Secret, a ConfigMap or a class's default, which other Clusters may use too.
type Content map[string]string

// Candidate is what a pool's sources give now.
type Candidate struct {
	ID      ID
	Content Content
}

// Standing is how far some content has come in a Cluster, as later waves see it.
type Standing string

// The values of Standing. They are stored.
const (
	// Passed is content in the stable revision, or in one that is rejected for another cause.
	Passed  Standing = "Passed"
	Pending Standing = "Pending"
	// Stopped is content that may be the cause of a rejection.
	Stopped Standing = "Stopped"
)

// Wait is why a Candidate is not offered yet.
type Wait struct {
	Revision ID `json:"revision"`
	// Stopped says that a lower wave has rejected its content.
	Stopped bool `json:"stopped,omitempty"`
	// Unserved says that the pool has no revision to serve meanwhile.
	Unserved bool `json:"unserved,omitempty"`
	// Cluster is the UID of the one that is waited for. Unlike a name, it tells a tenant nothing.
	Cluster string `json:"cluster,omitempty"`
	// Cause is whole sentences.
	Cause string `json:"cause"`
}

// Admit returns the revision to offer to each pool, which is empty for a pool that must wait with none. The
// candidates must have been added. Lower returns what the lower waves hold against an origin's content, or nil.
func (s *State) Admit(candidates map[string]Candidate, lower func(origin string) *Wait) map[string]ID {
	admitted, pools := map[string]ID{}, slices.Sorted(maps.Keys(candidates))
	s.Waits = map[string]Wait{}
	for _, name := range pools {
		c := candidates[name]
		// A new pool goes with one that has the same sources.
		p := s.Pools[name]
		for _, other := range pools {
			if (p == nil || p.Withheld || !p.Gone.IsZero()) && candidates[other].ID == c.ID && s.Pools[other] != nil {
				p = s.Pools[other]
			}
		}
		wait := s.waitFor(p, c, lower)
		if wait == nil {
			admitted[name] = c.ID
			s.derivedFrom(p, c)
			continue
		}
		s.Waits[name] = Wait{Revision: c.ID, Stopped: wait.Stopped, Unserved: p == nil, Cluster: wait.Cluster, Cause: wait.Cause}
		switch {
		case p == nil:
		case s.Revisions[p.Latest].Rejection != nil:
			// The sources have changed, which ends a rejection.
			admitted[name] = p.Served
		default:
			admitted[name] = p.Latest
		}
	}
	return admitted
}

// waitFor returns what the candidate waits for, or nil. A pool with no revision takes any that is not rejected.
func (s *State) waitFor(p *Pool, c Candidate, lower func(string) *Wait) (found *Wait) {
	var taken []ID
	if p != nil {
		taken = []ID{p.Latest, p.Next, p.Served, p.Running}
		if slices.Contains(taken, c.ID) || !p.Withheld && s.bad(p.Served) || s.bad(p.Running) {
			return nil
		}
	}
	for _, origin := range slices.Sorted(maps.Keys(c.Content)) {
		if slices.ContainsFunc(taken, func(id ID) bool { return s.has(id, origin, c.Content[origin]) }) {
			continue
		}
		if wait := lower(origin); wait != nil && wait.Stopped {
			return wait
		} else if found == nil && p != nil {
			found = wait
		}
	}
	return found
}

func (s *State) has(id ID, origin, digest string) bool {
	return s.Revisions[id] != nil && s.Revisions[id].Content[origin] == digest
}

// derivedFrom records a candidate's content, and which refusals are older than that content.
func (s *State) derivedFrom(p *Pool, c Candidate) {
	r := s.Revisions[c.ID]
	for origin, digest := range c.Content {
		switch old := r.Content[origin]; {
		case p == nil:
		case p.Latest == c.ID:
			// The change makes no difference to this pool, so it has come as far as the content before it.
			for _, id := range p.IDs() {
				if old != "" && s.has(id, origin, old) {
					s.Revisions[id].Content[origin] = digest
				}
			}
		case s.Revisions[p.Latest].Rejection != nil && s.standing(p, origin, s.Revisions[p.Latest].Content[origin]) == Passed:
			put(&r.Blameless, origin, s.Revisions[p.Latest].Rejection.Refused)
		}
		put(&r.Content, origin, digest)
	}
}

func put[M ~map[string]V, V any](m *M, key string, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}

// Standing says how far an origin's content has come in the pools that use it.
func (s *State) Standing(pools []string, origin, digest string) Standing {
	worst := Passed
	for _, name := range pools {
		if standing := s.standing(s.Pools[name], origin, digest); standing != Passed && worst != Stopped {
			worst = standing
		}
	}
	return worst
}

func (s *State) standing(p *Pool, origin, digest string) Standing {
	if p == nil {
		return Pending
	}
	stable := func(id ID) bool { return s.has(id, origin, digest) && s.Revisions[id].Rejection == nil }
	switch latest, served := s.Revisions[p.Latest], s.Revisions[p.Served]; {
	// A pool's first revision is served whatever the checks say, so that alone vouches for nothing.
	case !p.Replaced && p.Latest == p.Served && !served.Pulled && (s.checking && !served.Asked || served.Doubted || served.WrongLogin != ""):
		return Pending
	case !p.Withheld && stable(p.Served) && (!p.Live || stable(p.Running)):
		return Passed
	case latest.Rejection == nil || !s.has(p.Latest, origin, digest):
		return Pending
	case len(latest.Rejection.Refused) > 0 && sets.New(latest.Blameless[origin]...).HasAll(latest.Rejection.Refused...):
		return Passed
	}
	return Stopped
}

// Knows reports whether the revision has been offered to the pool, or waits for its wave.
func (s *State) Knows(pool string, id ID) bool {
	return s.Pools[pool] != nil && s.Pools[pool].Latest == id || s.Waits[pool].Revision == id
}

// Waiting returns what the current sources wait for, with a rejection first, or false.
func (s *State) Waiting(current map[string]ID) (found Wait, ok bool) {
	for _, pool := range slices.Sorted(maps.Keys(s.Waits)) {
		if wait := s.Waits[pool]; wait.Revision == current[pool] && (!ok || wait.Stopped && !found.Stopped) {
			found, ok = wait, true
		}
	}
	return found, ok
}

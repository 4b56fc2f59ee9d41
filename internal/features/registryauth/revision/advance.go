package revision

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Fleet is what has been seen of the nodes.
type Fleet struct {
	// Nodes are sorted by name.
	Nodes []Node
	// Gap says that they were not watched for a while before this.
	Gap bool
	// Rest is how long after a promotion no canary starts. It lets an upgrade end although revisions keep coming.
	Rest time.Duration
}

// Node is a node of a pool, or a machine that will be one.
type Node struct {
	Name, UID, Pool, OS string
	ControlPlane        bool
	// Checked says that the pull check covers it, and Advisory that its mode is Warn.
	Checked, Advisory bool
	// Silent is a node that is not ready, or has not joined. HasUpdater says that live delivery can reach it.
	Silent, HasUpdater bool
	// Leaving says that its deletion has begun, and Unhealthy that a health check has failed it.
	Leaving, Unhealthy bool
	// Timeout is how long it may take from an update to a verdict.
	Timeout time.Duration

	// Holds is empty if it holds no revision that is known.
	Holds ID
	// Pull is how the last pull with what it holds ended, and Probed is when.
	Pull   Pull
	Probed time.Time
	// Trial is its updater's answer to an order to try a revision.
	Trial Trial
}

// Pull is what a probe says about a node's settings.
type Pull int

// The values of Pull. From PullFailed on they are failures, each more telling than the last.
const (
	// NoVerdict is also an outage, a time-out, a rate limit or a DNS failure.
	NoVerdict Pull = iota
	Pulled
	PullFailed
	// PullMissing is an image that was not found, for which a mirror may be to blame.
	PullMissing
	// PullDenied is a failure that the settings are a likely cause of.
	PullDenied
	WrongLogin
)

// Advance moves every pool on as far as the evidence allows. The fleet is nil if the nodes are not known.
func (s *State) Advance(fleet *Fleet, now time.Time) {
	if fleet != nil {
		s.observe(fleet)
	}
	s.serve(now)
	if fleet != nil {
		s.runCanaries(fleet, now)
		s.serve(now)
	}
	s.prune()
}

// observe takes the word of the nodes that are not canaries.
func (s *State) observe(fleet *Fleet) {
	failing := map[ID]string{}
	for i := range fleet.Nodes {
		n := &fleet.Nodes[i]
		p, r := s.Pools[n.Pool], s.Revisions[n.Holds]
		if p == nil || r == nil || n.Leaving || r.isCanary(n) && p.Next == n.Holds && p.Served != n.Holds {
			continue
		}
		foundBefore := func(other Node) bool {
			return other.Pool == n.Pool && other.Holds == p.Fallback && other.Pull == Pulled
		}
		refused := n.Pull >= PullDenied || n.Pull == PullMissing && slices.ContainsFunc(fleet.Nodes, foundBefore)
		switch probation := p.Served == n.Holds && p.Fallback != "" && r.Rejection == nil; {
		case probation && n.Pull == Pulled:
			s.proved(n.Holds)
		case probation && refused && !r.Pulled && n.Probed.After(s.Retried):
			s.reject(p, n.Holds, ByMachine, "Node "+n.Name+" was the first to be checked with it, and could not pull the probe image.")
		case n.Pull == WrongLogin && !n.Advisory:
			failing[n.Holds] = cmp.Or(failing[n.Holds], n.Name)
		}
	}
	for id, r := range s.Revisions {
		r.WrongLogin = failing[id]
	}
}

// proved takes a pull with the revision, which clears the changes that it has.
func (s *State) proved(id ID) {
	s.Revisions[id].Pulled = true
	for _, r := range s.Revisions {
		if r.Rejection != nil && r.Rejection.By == ByRelative && sets.New(s.Revisions[id].Items...).HasAll(r.Rejection.Changes...) {
			r.Rejection = nil
		}
	}
}

func (s *State) reject(p *Pool, id ID, by Judge, cause string) {
	r := s.Revisions[id]
	r.Rejection, r.Canary, r.Passed = &Rejection{By: by, Cause: cause, Changes: s.changes(p, id), Attempt: s.Attempt}, nil, nil
}

// checked reports whether a pull check covers any pool whose sources give that revision.
func (s *State) checked(id ID) bool {
	for _, p := range s.present() {
		if p.Latest == id && p.Checked {
			return true
		}
	}
	return false
}

// rejectRelatives keeps a change that a node has failed with from the pools that have no check of their own.
func (s *State) rejectRelatives() {
	for name, found := range s.present() {
		rejection := s.Revisions[found.Latest].Rejection
		if rejection == nil || rejection.By != ByCanary && rejection.By != ByMachine {
			continue
		}
		for _, p := range s.present() {
			r := s.Revisions[p.Latest]
			if same := shared(rejection.Changes, s.changes(p, p.Latest)); len(same) > 0 && r.Rejection == nil && !r.Pulled && !s.checked(p.Latest) {
				r.Rejection = &Rejection{By: ByRelative, Changes: same, Cause: "It shares a change with the revision of " + cmp.Or(found.Title, name) + ". " + rejection.Cause}
			}
		}
	}
}

// serve decides what needs no canary.
func (s *State) serve(now time.Time) {
	s.rejectRelatives()
	for _, p := range s.present() {
		p.Withheld = p.Withheld && s.hasRejectedChange(p.Latest)
		if s.bad(p.Fallback) {
			p.Fallback = ""
		}
		switch served := s.Revisions[p.Served]; {
		case served.Rejection != nil && p.Fallback != "":
			p.Served, p.Fallback, p.Replaced = p.Fallback, "", true
		case served.Pulled && served.Rejection == nil, served.Asked && len(served.Unchecked) == 0 && !s.anyChecked():
			p.Fallback = ""
		}
		if p.Next != "" && (s.Revisions[p.Next].Rejection != nil || p.Latest == p.Running) {
			p.Next = ""
		}
		if running := s.Revisions[p.Running]; running != nil && running.Rejection != nil && !s.bad(p.Served) {
			p.Running, p.Promoted = p.Served, now
		}
		if s.bad(p.Running) && !s.bad(p.Latest) {
			p.Running, p.Next, p.Promoted = p.Latest, "", now
		}
	}
	for _, p := range s.present() {
		if s.Revisions[p.Latest].Rejection == nil && (s.bad(p.Served) || !s.awaitsCanary(p)) {
			s.setServed(p, p.Latest)
		}
	}
}

// hasRejectedChange reports whether a revision has a change for which another is rejected.
func (s *State) hasRejectedChange(id ID) bool {
	for _, p := range s.present() {
		if rejection := s.Revisions[p.Latest].Rejection; rejection != nil && !p.Withheld && len(shared(rejection.Changes, s.Revisions[id].Items)) > 0 {
			return true
		}
	}
	return false
}

func (s *State) anyChecked() bool {
	for _, p := range s.present() {
		if p.Checked {
			return true
		}
	}
	return false
}

func (s *State) setServed(p *Pool, id ID) {
	if p.Served == id {
		return
	}
	// A Fallback is there while Served is unproved, and a second typo must not fall back on the first.
	if !s.bad(p.Served) && p.Fallback == "" {
		p.Fallback = p.Served
	}
	if p.Served, p.Replaced = id, true; p.Fallback == id || s.Revisions[id].Pulled {
		p.Fallback = ""
	}
}

// awaitsCanary reports whether a canary, of this pool or of one with the same change, will judge the pool's Latest.
// A pool that has never had a revision pass has nothing better to serve meanwhile.
func (s *State) awaitsCanary(p *Pool) bool {
	for _, other := range s.present() {
		if other.Running == "" || other.Running == other.Latest || s.Revisions[other.Latest].Rejection != nil {
			continue
		}
		if other.Latest == p.Latest || len(shared(s.changes(p, p.Latest), s.changes(other, other.Latest))) > 0 {
			return true
		}
	}
	return false
}

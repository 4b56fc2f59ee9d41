package revision

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-latchkey/latchkey/topology"
)

// Canary is the one node that tries a revision.
type Canary struct {
	Node string `json:"node"`
	UID  string `json:"uid"`
	// Since is when it was chosen, and Silent when it was first seen not to be ready.
	Since  time.Time `json:"since"`
	Silent time.Time `json:"silent,omitzero"`
	// Pulled is false for one that has passed by installing the revision, because no check covers it.
	Pulled bool `json:"pulled,omitempty"`
	// Blind says that its pulls prove nothing until containerd restarts.
	Blind bool `json:"blind,omitempty"`
	// Resumes is set while it is put back for want of a verdict. The same node tries again then.
	Resumes time.Time `json:"resumes,omitzero"`
}

// Trial is an updater's answer to an order to try a revision. The zero value is no answer.
type Trial struct {
	Revision ID
	// Error is the installer's.
	Error string
	// Unchanged says that the node had the revision already.
	Unchanged bool
	// Unloaded lists the changes on the probe's way that containerd has not loaded, each as a Finding.Question.
	// Lost says that one of them takes a login away.
	Unloaded []string
	Lost     bool
}

// silenceLimit is longer than a restart of containerd and the kubelet takes.
const silenceLimit = 2 * time.Minute

// isCanary reports whether the node should hold the revision while others do not.
func (r *Revision) isCanary(n *Node) bool {
	return n.UID != "" && (r.Canary != nil && r.Canary.UID == n.UID && r.Canary.Resumes.IsZero() || r.Passed[n.OS].UID == n.UID)
}

// Wanted returns the revision that a running node should hold, and whether it holds that as a canary.
// It is empty if the node should keep what it had before any trial.
func (s *State) Wanted(n *Node) (id ID, canary bool) {
	switch p := s.Pools[n.Pool]; {
	case p == nil:
		return "", false
	case p.Next != "" && s.Revisions[p.Next].isCanary(n):
		return p.Next, true
	case p.Next != "" && p.Next == p.Served:
		// New machines get the newer one, and are not taken back to one that no node has pulled with.
		return "", false
	default:
		return p.Running, false
	}
}

// trial is a revision with its canaries, and the pools and the nodes that wait for it.
type trial struct {
	*Revision
	id      ID
	pools   []*Pool
	nodes   []*Node
	changes []string
}

// runCanaries judges the canaries, and then starts those that may start.
func (s *State) runCanaries(fleet *Fleet, now time.Time) {
	for _, t := range s.trials(fleet) {
		if t.Canary != nil {
			s.judgeCanary(t, fleet, now)
		}
	}
	s.serve(now)
	// A promotion makes room for the newest revision, or frees another pool's.
	for again := true; again; {
		again = false
		trials := s.trials(fleet)
		for _, t := range trials {
			if t.Canary == nil && s.startCanary(t, trials, fleet, now) {
				s.promote(t, now)
				again = true
				break
			}
		}
	}
}

// trials gives each pool its Next. A canary that has begun runs to its verdict, whatever has come since.
func (s *State) trials(fleet *Fleet) (trials []*trial) {
	byPool := map[string]*trial{}
	for name, p := range s.present() {
		if next := s.Revisions[p.Next]; next == nil || next.Canary == nil && len(next.Passed) == 0 && !s.follows(p) || next.Canary != nil && !next.Canary.Resumes.IsZero() {
			p.Next = p.Latest
		}
		if !p.Live || p.Withheld || p.Next == p.Running || s.Revisions[p.Next].Rejection != nil {
			p.Next = ""
			continue
		}
		at := slices.IndexFunc(trials, func(t *trial) bool { return t.id == p.Next })
		if at < 0 {
			at, trials = len(trials), append(trials, &trial{Revision: s.Revisions[p.Next], id: p.Next})
		}
		t := trials[at]
		t.pools, t.changes, byPool[name] = append(t.pools, p), append(t.changes, s.changes(p, p.Next)...), t
	}
	for i := range fleet.Nodes {
		if t := byPool[fleet.Nodes[i].Pool]; t != nil {
			t.nodes = append(t.nodes, &fleet.Nodes[i])
		}
	}
	return trials
}

func (s *State) judgeCanary(t *trial, fleet *Fleet, now time.Time) {
	c := t.Canary
	reject := func(cause string) {
		s.reject(t.pools[0], t.id, ByCanary, putBack(c.Node, cause))
	}
	at := slices.IndexFunc(t.nodes, func(n *Node) bool { return n.UID == c.UID })
	if at < 0 || t.nodes[at].Leaving {
		// A node that is scaled away or upgraded while it is healthy says nothing about the revision.
		if t.Canary = nil; c.Resumes.IsZero() && (!c.Silent.IsZero() || at < 0 && fleet.Gap || at >= 0 && t.nodes[at].Unhealthy) {
			s.reject(t.pools[0], t.id, ByCanary, "Node "+c.Node+" tried it first, and was then removed without a sign of health.")
		}
		return
	}
	n := t.nodes[at]
	if !c.Resumes.IsZero() {
		if t.Waiting = "Node " + c.Node + " gave no verdict in time and is put back. It will try again."; now.Before(c.Resumes) || n.Silent {
			return
		}
		c.Since, c.Resumes = now, time.Time{}
	}
	if !n.Silent && !n.Unhealthy {
		c.Silent = time.Time{}
	} else if c.Silent.IsZero() {
		c.Silent = now
	}

	t.Waiting = "Node " + c.Node + " is trying it first."
	answered := n.Trial.Revision == t.id
	installed := answered && n.Holds == t.id
	blind := installed && n.Checked && !sets.New(s.Accepted...).HasAll(n.Trial.Unloaded...)
	if c.Blind && !blind {
		c.Since = now
	}
	c.Blind = blind
	switch overdue := now.Sub(c.Since) > n.Timeout; {
	case answered && n.Trial.Error != "":
		reject("the installer failed: " + n.Trial.Error)
	case !c.Silent.IsZero():
		if now.Sub(c.Silent) >= min(silenceLimit, n.Timeout) {
			reject("it stopped being ready")
		}
	case installed && n.Checked && n.Pull >= PullFailed && !n.Trial.Unchanged && n.Probed.After(s.Retried):
		reject("it could not pull the probe image")
	case blind && n.Trial.Lost:
		reject("it has lost its login for the probe image, and pulls only until containerd restarts")
	case blind && (!overdue || !slices.ContainsFunc(t.pools, func(p *Pool) bool { return p.Latest != t.id })):
		t.Waiting += " Its containerd still has the old login or sandbox image, so a pull proves nothing, and no registry has vouched for the new one. " +
			"Restart containerd there, or set registryAuth.live.restartContainerd."
	case installed && !blind && (!n.Checked || n.Pull == Pulled):
		if t.Passed == nil {
			t.Passed = map[string]Canary{}
		}
		if c.Pulled = n.Checked; c.Pulled {
			s.proved(t.id)
		}
		t.Passed[n.OS], t.Canary = *c, nil
	case overdue:
		c.Resumes = now.Add(n.Timeout)
	}
}

// steps groups the nodes that still need a canary by operating system. Those that the pull check covers come
// first, since the others cannot tell a wrong password from a right one.
func (t *trial) steps() (steps [][]*Node) {
	covered := sets.New[string]()
	for _, checked := range []bool{true, false} {
		for _, os := range []string{string(topology.Windows), string(topology.Linux)} {
			nodes := slices.DeleteFunc(slices.Clone(t.nodes), func(n *Node) bool { return n.OS != os || n.Checked != checked || n.Leaving })
			if len(nodes) == 0 || covered.Has(os) {
				continue
			}
			covered.Insert(os)
			if passed, ok := t.Passed[os]; !ok || checked && !passed.Pulled {
				steps = append(steps, nodes)
			}
		}
	}
	return steps
}

// willCheck reports whether the pools of an earlier trial will go on to a change of t, and can prove it by a pull.
func (s *State) willCheck(earlier, t *trial) bool {
	comes := func(p *Pool) bool {
		return p.Latest != earlier.id && (p.Latest == t.id || len(shared(t.changes, s.changes(p, p.Latest))) > 0)
	}
	return slices.ContainsFunc(earlier.pools, comes) && slices.ContainsFunc(earlier.nodes, func(n *Node) bool { return n.Checked && !n.Leaving })
}

// follows reports whether a checked pool is trying, or has passed, all that an unchecked pool's Next changes. The
// pool then keeps that Next. It would never catch up with the checked one if it always took the newest.
func (s *State) follows(p *Pool) bool {
	changes := s.changes(p, p.Next)
	if len(changes) == 0 || s.bad(p.Next) || s.checked(p.Latest) {
		return false
	}
	for _, other := range s.present() {
		for _, id := range []ID{other.Next, other.Running} {
			if r := s.Revisions[id]; other.Checked && r != nil && r.Rejection == nil && (r.Pulled || r.Canary != nil && r.Canary.Resumes.IsZero()) && sets.New(r.Items...).HasAll(changes...) {
				return true
			}
		}
	}
	return false
}

// startCanary chooses the next canary. It returns true if none is needed any more.
func (s *State) startCanary(t *trial, all []*trial, fleet *Fleet, now time.Time) bool {
	steps := t.steps()
	checked := len(steps) > 0 && steps[0][0].Checked
	for _, other := range all {
		if left := other.steps(); !checked && other != t && len(left) > 0 && left[0][0].Checked && len(shared(t.changes, other.changes)) > 0 {
			t.Waiting = "It waits for the canary of pool " + left[0][0].Pool + ", which has the same change."
			return false
		}
		if !checked && other != t && !t.Pulled && s.willCheck(other, t) {
			t.Waiting = "It waits for the nodes with a pull check, which are still trying an earlier revision."
			return false
		}
	}
	resting := slices.ContainsFunc(t.pools, func(p *Pool) bool { return now.Before(p.Promoted.Add(fleet.Rest)) })
	if checked && len(t.Passed) == 0 && resting && !slices.ContainsFunc(t.nodes, func(n *Node) bool { return n.Pull >= PullFailed }) {
		t.Waiting = "It waits a moment, so that the upgrade can end on the revision before it."
		return false
	}

	for _, nodes := range steps {
		if n := choose(nodes); n != nil {
			t.Canary, t.Waiting = &Canary{Node: n.Name, UID: n.UID, Since: now}, "Node "+n.Name+" is trying it first."
			return false
		}
		if checked {
			break
		}
	}
	if len(steps) == 0 || !checked && len(t.Passed) > 0 {
		return true
	}
	t.Waiting = fmt.Sprintf("It waits for a canary, but no %s node that could be one is ready and has a running updater, such as %s. If that lasts, repair or remove it.", steps[0][0].OS, steps[0][0].Name)
	// The stable revision may be what keeps them from being ready, unless a node has pulled with it.
	for _, p := range t.pools {
		if p.Running != "" && !s.Revisions[p.Running].Pulled {
			s.setServed(p, t.id)
		}
	}
	return false
}

// choose prefers a node that is still on an earlier trial, then one that pulls today, and a worker to the control plane.
func choose(nodes []*Node) (best *Node) {
	bestRank := -1
	for _, n := range nodes {
		rank := 0
		for _, merit := range []bool{n.Trial.Revision != "", n.Pull == Pulled, !n.ControlPlane} {
			if rank *= 2; merit {
				rank++
			}
		}
		if n.HasUpdater && !n.Silent && !n.Unhealthy && rank > bestRank {
			best, bestRank = n, rank
		}
	}
	return best
}

// promote also serves the revision to the pools that have the same sources but no live delivery.
func (s *State) promote(t *trial, now time.Time) {
	for _, live := range t.pools {
		for _, p := range s.present() {
			if p.Latest == live.Latest {
				s.setServed(p, t.id)
			}
		}
		if live.Running != "" {
			live.Promoted = now
		}
		live.Running, live.Next = t.id, ""
	}
}

func putBack(node, cause string) string {
	return "Node " + node + " tried it first and is put back, because " + cause + "."
}

// RejectByCanary records a canary's verdict from before this State began.
func (s *State) RejectByCanary(pool string, id ID, node, cause string) {
	s.reject(s.Pools[pool], id, ByCanary, putBack(node, cause))
}

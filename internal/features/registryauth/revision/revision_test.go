package revision

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
)

func (w *world) wantHold(t *testing.T, reason, words string) {
	t.Helper()
	if got, message := w.Hold(); got != reason || !strings.Contains(message, words) {
		t.Errorf("got the hold %q: %s\nwant %q with %q", got, message, reason, words)
	}
}

func (w *world) wantAllHold(t *testing.T, id ID) {
	t.Helper()
	if w.holders(id) != len(w.nodes) {
		t.Errorf("%d of %d nodes hold %s: %+v", w.holders(id), len(w.nodes), id, w.Progress(w.current(), w.facts()))
	}
}

// begin edits the Secret, and returns when the canary has installed the revision.
func (w *world) begin(k kind) (ID, *worldNode) {
	id := w.edit("main", k)
	w.step()
	return id, w.canary()
}

const rejected, failing = v1alpha1.RevisionRejectedReason, v1alpha1.RevisionFailingReason

func TestWhichRefusalsCount(t *testing.T) {
	finding := func(host, question string, answer platform.Answer) Finding {
		return Finding{Host: host, Subject: host, Question: question, Answer: answer, Fault: "Refused."}
	}
	anonymous := func(f Finding) Finding { f.Anonymous = true; return f }
	const yes, no, silence = platform.Accepted, platform.Refused, platform.Unanswered
	for name, tc := range map[string]struct {
		old, new []Finding
		rejected bool
	}{
		"one from a host that has accepted a login":   {[]Finding{finding("a", "1", yes)}, []Finding{finding("a", "2", no)}, true},
		"one from a new host":                         {[]Finding{finding("a", "1", yes)}, []Finding{finding("a", "1", yes), finding("b", "2", no)}, true},
		"the loss of a login that is needed":          {[]Finding{finding("a", "1", yes)}, []Finding{anonymous(finding("a", "2", no))}, true},
		"not one from a host that has always refused": {[]Finding{finding("a", "1", no)}, []Finding{finding("a", "2", no)}, false},
		"not one of a login that has not changed":     {[]Finding{finding("a", "1", no), finding("b", "2", yes)}, []Finding{finding("a", "1", no), finding("b", "3", yes)}, false},
		"not one for want of a login that never was":  {nil, []Finding{anonymous(finding("a", "2", no))}, false},
		"not silence": {[]Finding{finding("a", "1", yes)}, []Finding{finding("a", "2", silence)}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := &State{}
			s.Add("old", &Revision{})
			s.Offer("pool", Traits{}, "old")
			s.Checked(map[ID][]Finding{"old": tc.old})
			s.Advance(nil, time.Time{})
			if reason, _ := s.Hold(); reason != "" {
				t.Errorf("with no stable revision, the hold is %s", reason)
			}
			s.Add("new", &Revision{})
			s.Offer("pool", Traits{}, "new")
			s.Checked(map[ID][]Finding{"old": tc.old, "new": tc.new})
			if s.Advance(nil, time.Time{}); (s.Pools["pool"].Served == "old") != tc.rejected {
				t.Errorf("%s is served", s.Pools["pool"].Served)
			}
		})
	}
}

func TestTheRegistryLiftsOnlyItsOwnRejectionAndNotBySilence(t *testing.T) {
	w := newWorld(true, true)
	id := w.edit("main", typo)
	w.settle()
	w.registryDown = true
	w.settle()
	w.wantHold(t, rejected, "Refused.")
	w.registryDown, w.kinds[id] = false, good
	w.settle()
	w.wantAllHold(t, id)

	id = w.edit("main", nodeFault)
	w.settle()
	w.kinds[id] = good
	w.settle()
	w.wantHold(t, rejected, "could not pull")
	w.attempt++
	w.settle()
	w.wantAllHold(t, id)
}

func TestAMissingImageRejectsARevisionOnlyIfOlderNodesFindIt(t *testing.T) {
	for others, want := range map[Pull]string{Pulled: rejected, PullMissing: ""} {
		w := newWorld(false, false)
		id := w.edit("main", good)
		w.windowsPool().replicas++
		w.derive()
		w.scale()
		for _, n := range w.nodes {
			if n.Pull, n.Probed = others, w.now; n.Holds == id {
				n.Pull = PullMissing
			}
		}
		w.watch()
		w.wantHold(t, want, "")
	}
}

func TestASecondTypoDoesNotFallBackOnTheFirst(t *testing.T) {
	w := newWorld(false, false)
	stable := w.sources["main"]
	for range 2 {
		w.edit("main", typo)
		w.settle()
	}
	w.windowsPool().replicas++
	w.settle()
	w.wantHold(t, rejected, "was the first to be checked")
	w.wantHold(t, rejected, "keep the old revision. Correct the Secret")
	if served := w.Pools["linux"].Served; served != stable {
		t.Errorf("%s is served", served)
	}
}

func TestANewPoolWithSettingsOfItsOwnWaitsWhileTheyShareARejectedChange(t *testing.T) {
	for _, live := range []bool{true, false} {
		w := newWorld(live, true)
		// An ID with a plus has both items.
		follow := func(id ID, k kind) ID {
			id += "+mirror"
			w.sources["own"], w.kinds[id], w.reached[id] = id, k, sets.New[string]()
			return id
		}
		bad := follow(w.edit("main", typo), typo)
		w.pools = append(w.pools, &worldPool{name: "late", source: "own", replicas: 2, Traits: Traits{Shape: "linux", Live: live}})
		w.settle()
		w.wantHold(t, rejected, "The machines of late wait")
		mended := follow(w.edit("main", good), good)
		if w.settle(); w.reached[bad].Len() > 0 || w.holders(mended) != 2 {
			t.Errorf("live %t: the typo has reached %v, and %d nodes hold its correction", live, w.reached[bad], w.holders(mended))
		}
	}
}

func TestAPoolThatIsAddedDuringATrialDoesNotPassTheNextRevisionUnchecked(t *testing.T) {
	w := newWorld(true, true)
	w.registryDown = true
	w.edit("main", good)
	w.step()
	bad := w.edit("main", nodeFault)
	w.pools = append(w.pools, &worldPool{name: "late", source: "main", replicas: 2, Traits: Traits{Shape: "linux", Live: true}})
	for range 4 {
		w.step()
	}
	w.registryDown = false
	w.settle()
	w.wantHold(t, rejected, "could not pull")
	if w.reached[bad].Len() != 1 {
		t.Errorf("it has reached %v", w.reached[bad])
	}
}

// newSplitWorld gives the checked pool an item of its own, beside the one that edit changes for all pools.
func newSplitWorld() (w *world, edit func(ID, kind)) {
	w = newWorld(true, false)
	w.windowsPool().source = "windows"
	edit = func(shared ID, k kind) {
		for source, id := range map[string]ID{"main": shared, "windows": shared + "+own"} {
			w.sources[source], w.kinds[id], w.reached[id] = id, k, sets.New[string]()
		}
	}
	edit("first", good)
	w.settle()
	w.settle()
	return w, edit
}

func TestAnUncheckedPoolWaitsForAChangeThatTheCheckedOneHasNotComeTo(t *testing.T) {
	w, edit := newSplitWorld()
	w.registryDown = true
	edit("second", good)
	w.step()
	edit("bad", nodeFault)
	for range 4 {
		w.step()
	}
	w.registryDown = false
	w.settle()
	w.wantHold(t, rejected, "could not pull")
	if w.reached["bad"].Len() != 0 || w.reached["bad+own"].Len() != 1 {
		t.Errorf("it has reached %v and %v", w.reached["bad"], w.reached["bad+own"])
	}
}

func TestAnUncheckedPoolFollowsTokensThatComeFasterThanTheCheckedOnesCanary(t *testing.T) {
	w, edit := newSplitWorld()
	for i := range 20 {
		edit(ID(fmt.Sprintf("token-%02d", i)), good)
		w.step()
	}
	for _, n := range w.nodes {
		if n.Holds < "token-10" {
			t.Errorf("%s still holds %s", n.Name, n.Holds)
		}
	}
}

func TestATypoThatWasServedDuringAnOutageIsTakenBack(t *testing.T) {
	w := newWorld(false, true)
	stable := w.sources["main"]
	w.registryDown = true
	id := w.edit("main", typo)
	if w.step(); w.Pools["linux"].Served != id || w.Unchecked() == "" {
		t.Fatalf("%s is served, and unchecked is %q", w.Pools["linux"].Served, w.Unchecked())
	}
	w.registryDown = false
	if w.step(); w.Pools["linux"].Served != stable {
		t.Errorf("%s is served", w.Pools["linux"].Served)
	}
}

func TestAnUntriedRevisionIsNotHeldBackForOneThatIsKnownToFail(t *testing.T) {
	for _, check := range []bool{true, false} {
		w := newWorld(true, check)
		w.revoked.Insert(w.sources["main"])
		w.settle()
		w.wantHold(t, failing, "known to fail")
		w.workloadDown = true
		id := w.edit("main", good)
		if w.step(); w.Pools["linux"].Served != id || w.Pools["linux"].Running != id {
			t.Errorf("got %+v", w.Pools["linux"])
		}
		w.wantHold(t, "", "")
	}
}

func TestACanaryWithoutAVerdictIsPutBackAndYieldsToANewerRevision(t *testing.T) {
	w := newWorld(true, false)
	stable := w.sources["main"]
	w.registryDown = true
	first, canary := w.begin(good)
	second := w.edit("main", good)
	if w.settle(); canary.Holds != first {
		t.Errorf("the canary holds %s before its verdict", canary.Holds)
	}
	w.now = w.now.Add(timeout)
	if w.settle(); w.holders(second) != 1 || w.holders(first) != 0 {
		t.Errorf("%d nodes hold the second revision, and %d the first", w.holders(second), w.holders(first))
	}
	w.now = w.now.Add(timeout)
	w.settle()
	w.wantAllHold(t, stable)
	w.wantHold(t, "", "")

	w.registryDown, w.now = false, w.now.Add(timeout)
	w.settle()
	w.wantAllHold(t, second)
}

func TestACanaryThatGoes(t *testing.T) {
	for name, tc := range map[string]struct {
		before   func(*world, *worldNode)
		rejected bool
	}{
		"while it is healthy says nothing":      {func(*world, *worldNode) {}, false},
		"after it fell silent is a rejection":   {func(w *world, n *worldNode) { n.Silent = true; w.watch() }, true},
		"by remediation is a rejection":         {func(w *world, n *worldNode) { n.Unhealthy, n.Leaving = true, true; w.watch() }, true},
		"while nobody was looking is rejection": {func(w *world, _ *worldNode) { w.restart() }, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(true, false)
			_, canary := w.begin(good)
			tc.before(w, canary)
			w.remove(canary)
			w.settle()
			if reason, _ := w.Hold(); (reason == rejected) != tc.rejected {
				t.Errorf("the hold is %q", reason)
			}
		})
	}
}

func TestAPullWithALoginThatContainerdHasNotLoadedProvesNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		vouched, lost bool
		reason        string
		passes        bool
	}{
		"so the revision waits for a restart":     {},
		"unless the registry has vouched for it":  {vouched: true, passes: true},
		"and a login that is lost is a rejection": {lost: true, reason: rejected},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(true, tc.vouched)
			id, canary := w.begin(good)
			canary.Pull, canary.Trial.Unloaded, canary.Trial.Lost = Pulled, []string{string(id)}, tc.lost
			w.now = w.now.Add(2 * timeout)
			w.watch()
			w.wantHold(t, tc.reason, "")
			if _, passed := w.Revisions[id].Passed["windows"]; passed != tc.passes {
				t.Errorf("passed is %t", passed)
			}
			if !tc.passes && !tc.lost {
				w.settle()
				w.wantAllHold(t, id)
			}
		})
	}
}

func TestAPoolWithoutACheckFollowsTheVerdictOnAChangeThatItShares(t *testing.T) {
	w := newWorld(true, false)
	w.windowsPool().source = "windows"
	set := func(shared, own string, k kind) {
		for source, id := range map[string]ID{"main": ID(shared), "windows": ID(shared + "+" + own)} {
			w.sources[source], w.kinds[id] = id, good
			w.reached[id] = sets.New[string]().Union(w.reached[id])
		}
		w.kinds[w.sources["windows"]] = k
		w.settle()
		w.settle()
	}
	set("a", "b", good)
	set("a2", "b2", nodeFault)
	if w.windowsPool().gone = true; w.reached["a2"].Len() > 0 {
		t.Errorf("the shared change has reached %v", w.reached["a2"])
	}
	w.settle()
	w.wantHold(t, rejected, "shares a change")

	w.windowsPool().gone = false
	w.settle()
	set("a2", "b3", good)
	if w.holders("a2") != 3 {
		t.Errorf("%d nodes hold the shared change after it has passed", w.holders("a2"))
	}
}

func TestACheckedNodeThatIsNotReadyIsNamedAsWhatTheOthersWaitFor(t *testing.T) {
	w := newWorld(true, false)
	for _, n := range w.nodes {
		n.Silent = n.Checked
	}
	id := w.edit("main", good)
	w.settle()
	if waiting := w.Progress(w.current(), w.facts()).Waiting; w.holders(id) > 0 || !strings.Contains(strings.Join(waiting, ""), "no windows node") {
		t.Errorf("%d nodes hold it, and it waits for %q", w.holders(id), waiting)
	}
}

func TestRevisionsThatKeepComingLeaveAnUpgradeTimeToEnd(t *testing.T) {
	w := newWorld(true, false)
	w.upgrading = true
	first, quiet := w.sources["main"], 0
	for range 30 {
		w.edit("main", good)
		w.step()
		if w.holders(first) == 0 && !slices.ContainsFunc(w.nodes, func(n *worldNode) bool { return n.Checked && n.Pull != Pulled }) && w.canary() == nil {
			quiet++
		}
	}
	if quiet < 5 {
		t.Errorf("every node had proof for %d minutes of 30", quiet)
	}
}

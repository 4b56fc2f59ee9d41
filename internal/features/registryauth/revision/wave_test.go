package revision

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

// waves are Clusters in the waves 0, 1 and 2. Each revision has one shared part and one of the Cluster's own.
type waves struct {
	worlds []*world
	shared ID
	own    []ID
	paused []bool
	kinds  map[ID]kind
}

func newWaves(live, check bool) *waves {
	f := &waves{kinds: map[ID]kind{}, paused: make([]bool, 3)}
	f.shared = f.part(good)
	for wave := range 3 {
		w := newWorld(live, check)
		w.lower = func(origin string) *Wait { return f.lower(wave, origin) }
		f.worlds, f.own = append(f.worlds, w), append(f.own, f.part(good))
	}
	f.settle()
	return f
}

func (f *waves) part(k kind) ID {
	id := ID("part" + strconv.Itoa(len(f.kinds)))
	f.kinds[id] = k
	return id
}

func (f *waves) lower(wave int, origin string) (found *Wait) {
	for i, w := range f.worlds[:wave] {
		standing := w.Standing(slices.Collect(maps.Keys(w.current())), origin, string(f.shared))
		if origin == "0" && !f.paused[i] && standing != Passed && (found == nil || standing == Stopped) {
			found = &Wait{Stopped: standing == Stopped, Cause: strconv.Itoa(i)}
		}
	}
	return found
}

func (f *waves) step(wave int) {
	w, id := f.worlds[wave], f.shared+"+"+f.own[wave]
	maps.Copy(w.kinds, f.kinds)
	if w.sources["main"], w.kinds[id] = id, max(f.kinds[f.shared], f.kinds[f.own[wave]]); w.reached[id] == nil {
		w.reached[id] = sets.New[string]()
	}
	if !f.paused[wave] {
		w.step()
	}
}

func (f *waves) settle() {
	for range 25 {
		for wave := range slices.Backward(f.worlds) {
			f.step(wave)
		}
	}
}

// pools counts the Cluster's pools in which the revision that the function picks has the shared part.
func (f *waves) pools(wave int, pick func(*Pool) ID) (count int) {
	for _, p := range f.worlds[wave].present() {
		if strings.HasPrefix(string(pick(p)), string(f.shared)+"+") {
			count++
		}
	}
	return count
}

func latest(p *Pool) ID { return p.Latest }
func served(p *Pool) ID { return p.Served }

// mayGoAhead judges by the worlds' truth whether a Cluster may take the shared part now.
func (f *waves) mayGoAhead(wave int) bool {
	for _, p := range f.worlds[wave].present() {
		if w := f.worlds[wave]; w.kinds[p.Served] != good || w.revoked.Has(p.Served) || w.kinds[p.Running] != good || w.revoked.Has(p.Running) {
			return true
		}
	}
	for i, w := range f.worlds[:wave] {
		stable := f.pools(i, served) == len(w.Pools) && (!w.pools[0].Live || f.pools(i, func(p *Pool) ID { return p.Running }) == len(w.Pools))
		ownFault := f.pools(i, latest) > 0 && slices.ContainsFunc(slices.Collect(maps.Values(w.Pools)), func(p *Pool) bool {
			_, own, _ := strings.Cut(string(p.Latest), "+")
			return f.kinds[ID(own)] == typo
		})
		if !f.paused[i] && !stable && (!ownFault || f.kinds[f.shared] == typo && !w.registryDown) {
			return false
		}
	}
	return true
}

func (f *waves) event(random *rand.Rand) string {
	wave := random.IntN(3)
	switch w := f.worlds[wave]; random.IntN(12) {
	case 0, 1, 2:
		f.shared = f.part([]kind{good, good, typo, nodeFault}[random.IntN(4)])
		return fmt.Sprint("shared edit of kind ", f.kinds[f.shared])
	case 3, 4:
		f.own[wave] = f.part([]kind{good, typo}[random.IntN(2)])
		return fmt.Sprint("own edit in ", wave, " of kind ", f.kinds[f.own[wave]])
	case 5:
		f.paused[wave] = !f.paused[wave]
		return fmt.Sprint(wave, " paused: ", f.paused[wave])
	case 6:
		w.workloadDown = !w.workloadDown
		return fmt.Sprint("workload cluster ", wave, " down: ", w.workloadDown)
	case 7:
		w.restart()
		return fmt.Sprint("restart in ", wave)
	case 8:
		w.revoked.Insert(w.Pools["windows"].Served)
		return fmt.Sprint("revoke in ", wave)
	case 9:
		w.pools[1].replicas = random.IntN(4)
		return fmt.Sprint("scale in ", wave)
	}
	return "nothing"
}

func TestNoHistoryTakesSharedContentOutOfTurn(t *testing.T) {
	t.Parallel()
	waited := 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		f, log := newWaves(random.IntN(3) > 0, random.IntN(3) > 0), []string{}
		for range 20 {
			log = append(log, f.event(random))
			for range 6 {
				wave := random.IntN(3)
				had, may := f.pools(wave, latest)+f.pools(wave, served) > 0, f.mayGoAhead(wave)
				if f.step(wave); !had && !may && f.pools(wave, latest) > 0 {
					t.Fatalf("seed %d: wave %d went ahead, after:\n%s", seed, wave, strings.Join(log, "\n"))
				}
				waited += min(len(f.worlds[wave].Waits), 1)
			}
		}
		f.shared = f.part(good)
		for wave, w := range f.worlds {
			f.own[wave], f.paused[wave], w.workloadDown = f.part(good), false, false
		}
		f.settle()
		for wave, w := range f.worlds {
			if f.pools(wave, served) != len(w.Pools) {
				t.Fatalf("seed %d: good content has not reached wave %d, after:\n%s", seed, wave, strings.Join(log, "\n"))
			}
		}
	}
	if waited < 1000 {
		t.Errorf("a Cluster waited in only %d steps, so the test proves little", waited)
	}
}

func TestWhatEndsAWaitForALowerWave(t *testing.T) {
	stop := func(f *waves) { f.shared = f.part(typo) }
	for name, c := range map[string]struct {
		edits []func(*waves)
		// taken says whether the last wave has been offered the shared part, and stopped that it is told of a rejection.
		taken, stopped bool
	}{
		"a good password":  {edits: []func(*waves){func(f *waves) { f.shared = f.part(good) }}, taken: true},
		"a wrong password": {edits: []func(*waves){stop}, stopped: true},
		"a fault that only a canary finds": {
			edits: []func(*waves){func(f *waves) { f.shared = f.part(nodeFault) }}, stopped: true,
		},
		"a lower wave that cannot be reached": {
			edits: []func(*waves){func(f *waves) { f.worlds[1].workloadDown, f.shared = true, f.part(good) }},
		},
		"a rejection that is older than the shared change": {
			edits: []func(*waves){func(f *waves) { f.own[0] = f.part(typo) }, func(f *waves) { f.shared = f.part(good) }, func(f *waves) { f.shared = f.part(good) }}, taken: true,
		},
		"that, and a wrong shared password": {
			edits: []func(*waves){func(f *waves) { f.own[0] = f.part(typo) }, stop}, stopped: true,
		},
		"the first wave is rebuilt with a wrong password": {
			edits: []func(*waves){stop, func(f *waves) { f.paused[1], f.worlds[0].State, f.worlds[0].nodes = true, State{}, nil }},
		},
		"its own login is revoked": {
			edits: []func(*waves){stop, func(f *waves) { f.worlds[2].revoked.Insert(f.worlds[2].Pools["windows"].Served) }}, taken: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newWaves(true, true)
			for _, edit := range c.edits {
				edit(f)
				f.settle()
			}
			wait, waits := f.worlds[2].Waiting(f.worlds[2].current())
			if taken := f.pools(2, latest) > 0; taken != c.taken || waits == c.taken || wait.Stopped != c.stopped {
				t.Errorf("taken is %t, and the wait is %+v", taken, wait)
			}
		})
	}
}

func TestContentThatChangesNothingForARejectedPoolHasPassed(t *testing.T) {
	f := newWaves(true, true)
	f.own[0] = f.part(nodeFault)
	f.settle()
	w := f.worlds[0]
	id := w.sources["main"]
	w.Admit(map[string]Candidate{"windows": {ID: id, Content: Content{"0": "masked"}}}, w.lower)
	if got := w.Standing([]string{"windows"}, "0", "masked"); w.Revisions[id].Rejection == nil || got != Passed {
		t.Errorf("the standing is %s, with the rejection %+v", got, w.Revisions[id].Rejection)
	}
}

func TestANewPoolInAStoppedWaveGetsTheStableRevisionOrWaits(t *testing.T) {
	f := newWaves(false, true)
	w := f.worlds[2]
	stable := w.Pools["linux"].Served
	f.shared = f.part(typo)
	f.settle()
	w.sources["other"] = f.shared + "+" + f.part(good)
	w.pools = append(w.pools,
		&worldPool{name: "added", source: "main", replicas: 1, Traits: Traits{Shape: "linux"}},
		&worldPool{name: "apart", source: "other", replicas: 1, Traits: Traits{Shape: "linux"}})
	f.settle()
	if p := w.Pools["added"]; p == nil || p.Served != stable || p.Withheld {
		t.Errorf("the pool with the same sources is %+v, want it served %s", p, stable)
	}
	if w.Pools["apart"] != nil || !w.Waits["apart"].Unserved {
		t.Errorf("the pool with sources of its own is %+v, and waits for %+v", w.Pools["apart"], w.Waits["apart"])
	}
}

func TestAFirstRevisionThatTheRegistryRefusesVouchesForNothing(t *testing.T) {
	f := newWaves(false, true)
	f.shared, f.worlds[0].State = f.part(typo), State{}
	f.settle()
	if taken := f.pools(1, latest); f.pools(0, served) == 0 || taken > 0 {
		t.Errorf("%d pools of the second wave have been offered it", taken)
	}
}

package proof

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
)

// world drives a fleet with random events, and keeps its own account of what is true. That account
// uses none of the code under test: a proof is a counter that must not have moved.
type world struct {
	*fleet
	random  *rand.Rand
	members map[string]*member
	// epoch moves with every change that voids all proofs.
	epoch int
	// reached is set by the first reconcile at which every pool has the version. required is by pool.
	reached  bool
	required map[*cluster.Pool]int
	inFlight []func()
	story    []string
}

type member struct {
	pool                          *cluster.Pool
	joined, ready, deleting, late bool
	// life moves with every change that voids this node's proof, and incarnation when its Node is replaced.
	life, incarnation int
	// proof is the epoch and the life at the start of the last probe, if that passed.
	proof  *[2]int
	failed bool
}

func (w *world) proven(m *member) bool {
	return m.joined && m.proof != nil && *m.proof == [2]int{w.epoch, m.life}
}

func (w *world) names() []string { return slices.Sorted(maps.Keys(w.members)) }

func (w *world) add(p *cluster.Pool) {
	name := fmt.Sprint(p.Name, "-", w.uid())
	m := &member{pool: p, late: w.reached}
	w.members[name] = m
	if p == w.windows {
		w.addMachine(p, name)
	} else {
		w.boot(name, m)
	}
}

func (w *world) boot(name string, m *member) {
	w.join(m.pool, name)
	m.joined, m.ready = true, true
}

func (w *world) probe(name string, m *member, failure v1alpha1.PullFailure) func() {
	end, began, incarnation := w.begin(name), [2]int{w.epoch, m.life}, m.incarnation
	// A time-out leaves the node as failed as it was when the probe began.
	failed := failure == v1alpha1.WrongLogin || failure == v1alpha1.TimedOut && m.failed
	return func() {
		if end(failure); m.incarnation != incarnation {
			return
		}
		if m.proof, m.failed = nil, failed; failure == "" {
			m.proof = &began
		}
	}
}

func (w *world) stepCluster() string {
	pool := []*cluster.Pool{w.windows, w.scaleSet}[w.random.IntN(2)]
	switch w.random.IntN(10) {
	case 0:
		w.epoch++
		w.rotate(fmt.Sprint("r", w.epoch+1))
		return "rotate"
	case 1:
		w.epoch++
		w.check.Images = []v1alpha1.ProbeImage{{Image: fmt.Sprint(testImage, w.epoch)}}
		w.edit()
		return "change the image"
	case 2:
		w.move()
		return "move"
	case 3:
		w.linux.Version = target
		return "the last pool gets the version"
	case 4, 5:
		pool.Replicas = w.random.IntN(4)
		return fmt.Sprint("scale ", pool.Name, " to ", pool.Replicas)
	case 6:
		w.add(w.External)
		return "add an external node"
	default:
		w.add(pool)
		return "add to " + pool.Name
	}
}

func (w *world) stepMember(name string, m *member) string {
	switch event := w.random.IntN(16); {
	case event == 0 || m.deleting:
		w.remove(name)
		delete(w.members, name)
		return "remove"
	case event == 1 && m.pool == w.windows:
		w.machine(name).DeletionTimestamp, m.deleting = &metav1.Time{Time: w.now}, true
		return "begin to delete"
	case !m.joined:
		w.boot(name, m)
		return "join"
	case event == 2:
		m.ready = !m.ready
		w.setReady(name, m.ready)
		return "flip readiness"
	case event == 3:
		w.updateLive(name, "r")
		m.life++
		return "update live"
	case event == 4:
		// A Machine stays what it was. A node without one is a newcomer.
		w.node(name).UID, m.failed, m.late = w.uid(), false, m.late || m.pool != w.windows && w.reached
		m.life++
		m.incarnation++
		return "register again"
	case w.row(name) == nil:
		return "nothing"
	case event < 8:
		failure := []v1alpha1.PullFailure{"", v1alpha1.WrongLogin, v1alpha1.TimedOut}[w.random.IntN(3)]
		w.inFlight = append(w.inFlight, w.probe(name, m, failure))
		return "begin a probe that gives " + string(failure)
	default:
		w.probe(name, m, "")()
		return "pass"
	}
}

func (w *world) step() {
	names := w.names()
	switch dice := w.random.IntN(10); {
	case dice < 2 || len(names) == 0:
		w.story = append(w.story, w.stepCluster())
	case dice < 4 && len(w.inFlight) > 0:
		at := w.random.IntN(len(w.inFlight))
		w.inFlight[at]()
		w.inFlight = slices.Delete(w.inFlight, at, at+1)
		w.story = append(w.story, fmt.Sprint("end probe ", at))
	default:
		name := names[w.random.IntN(len(names))]
		w.story = append(w.story, name+": "+w.stepMember(name, w.members[name]))
	}
	w.now = w.now.Add(time.Second)
}

// look reconciles, and fails unless the gate is open exactly when the world's own account allows it.
func (w *world) look(t *testing.T) bool {
	t.Helper()
	first := !w.reached && w.linux.Version == target
	w.reached = w.reached || first
	for _, p := range []*cluster.Pool{w.windows, w.scaleSet} {
		if !w.reached || first || p.Replicas < w.required[p] {
			w.required[p] = p.Replicas
		}
	}
	// The nodes of a pool that is scaled to zero are not seen, so they count as newcomers if it grows again.
	for _, m := range w.members {
		m.late = m.late || first && m.pool == w.scaleSet && m.pool.Replicas == 0
	}

	lacks, verified := "", map[*cluster.Pool]int{}
	for _, name := range w.names() {
		switch m := w.members[name]; {
		case m.deleting || m.pool != w.External && m.pool.Replicas == 0:
		case w.proven(m) && m.ready:
			verified[m.pool]++
		case !m.late || m.failed:
			lacks = name + " lacks proof"
		}
	}
	for p, required := range w.required {
		if verified[p] < required {
			lacks = p.Name + " is short"
		}
	}
	if _, d := w.reconcile(); d.Open != (lacks == "") {
		t.Fatalf("the decision is %+v, but the account says %q, after %q", d, lacks, w.story)
	}
	return lacks == ""
}

func (w *world) heal() {
	w.linux.Version = target
	for _, p := range []*cluster.Pool{w.windows, w.scaleSet} {
		for range p.Replicas {
			w.add(p)
		}
	}
	for _, name := range w.names() {
		m := w.members[name]
		if !m.joined {
			w.boot(name, m)
		}
		w.setReady(name, true)
		if m.ready = true; w.row(name) != nil {
			w.probe(name, m, "")()
		}
	}
}

func TestInAnyOrderOfEventsTheGateIsOpenExactlyWhenEveryNodeThatCountsHasProof(t *testing.T) {
	const seeds, steps = 200, 80
	var open, held int
	for seed := range uint64(seeds) {
		w := &world{fleet: newFleet(), random: rand.New(rand.NewPCG(seed, 6)), members: map[string]*member{}, required: map[*cluster.Pool]int{}}
		w.story, w.linux.Version = []string{fmt.Sprint("seed ", seed)}, "v1.33.0"
		admitted := map[string]bool{}
		for range steps {
			// Before the version is reached, the controller may miss any number of events.
			if w.step(); w.linux.Version != target && w.random.IntN(2) == 0 {
				continue
			}
			if w.look(t) {
				open++
			} else {
				held++
			}
			w.checkMachines(t, admitted)
		}
		if w.heal(); !w.look(t) {
			t.Fatalf("the gate stays shut although every node has proof, after %q", w.story)
		}
	}
	if min(open, held) < seeds*steps/20 {
		t.Errorf("the gate was open %d times and held %d times, which tests too little of one", open, held)
	}
}

// checkMachines fails unless a Machine turns ready when its node has pulled, and never turns back.
func (w *world) checkMachines(t *testing.T, admitted map[string]bool) {
	t.Helper()
	for _, machine := range w.Machines {
		m := w.members[machine.Name]
		admitted[machine.Name] = admitted[machine.Name] || w.proven(m) && m.pool.Replicas > 0
		ready := conditionOf(machine) != nil && conditionOf(machine).Status == metav1.ConditionTrue
		if !m.deleting && ready != admitted[machine.Name] {
			t.Fatalf("the condition of %s is %+v, after %q", machine.Name, conditionOf(machine), w.story)
		}
	}
}

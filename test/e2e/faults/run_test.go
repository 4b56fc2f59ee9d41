package faults

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

var (
	seed       = flag.Uint64("seed", 1, "The seed of the fault run. It decides the events and their pauses, but not how processes interleave.")
	eventCount = flag.Int("events", 0, "The number of events in the fault run. Default: each quick fault once.")
)

const (
	// leaseDuration is shorter than the shipped one, so that a run sees many leaders.
	leaseDuration = 4 * time.Second
	// roundLength is the number of events after which all faults end, and the Clusters must converge.
	roundLength = 80
)

// run is two replicas, and two Clusters that share a pull Secret. The first wave is healthy, has live delivery
// and mints its cloud credential. The second has bootstrap delivery and a copied cloud login, and is held in an
// upgrade by a Windows node that has a wrong password. A long run adds a healthy Cluster that is in no wave.
type run struct {
	t             *testing.T
	s             *sandbox.Sandbox
	replicas      []*sandbox.Latchkey
	serving, held *member
	members       []*member
	audit         *audit
	restarts      atomic.Int64
}

func TestASeededRunOfFaultsLosesNothingAndPassesNothingFalsely(t *testing.T) {
	t.Parallel()
	r := startRun(t)
	faults, start := r.faults(), time.Now()
	events := deal(faults, *seed, cmp.Or(*eventCount, len(faults)))
	t.Logf("seed %d, %d events", *seed, len(events))
	for round := range slices.Chunk(events, roundLength) {
		r.play(round)
		r.converge()
	}
	t.Logf("seed %d: the events led to %s", *seed, r.audit.describeEffects())
	r.replay(faults)

	for _, m := range r.members {
		if m != r.held {
			must(t, m.Repatch(t.Context()))
		}
		if now, err := m.Snapshot(t.Context()); err != nil || !maps.Equal(now, m.before) {
			t.Errorf("the machines or templates of %s have changed (%v):\nbefore: %v\nnow: %v", m.Name, err, m.before, now)
		}
	}
	for _, l := range r.replicas {
		if line := regexp.MustCompile(`(?m)^panic: .*|^fatal error: .*|Observed a panic.*|A handler panicked.*`).FindString(readLog(t, l)); line != "" {
			t.Errorf("%s has: %s", l.LogFile(), line)
		}
	}
	must(t, r.audit.err())
	t.Logf("seed %d: %d events in %s, with %d restarts, %d repairs and %d holds",
		*seed, len(events), time.Since(start).Round(time.Second), r.restarts.Load(), r.audit.repairs.Load(), r.audit.holds.Load())

	r.tripEveryCheck()
}

func startRun(t *testing.T) *run {
	t.Helper()
	ctx := t.Context()
	s := sandboxtest.Start(t, sandbox.Options{LatchkeyFlags: []string{
		"--allow-local-addresses", "--early-warning=true", "--leader-elect", "--leader-elect-lease-duration=" + leaseDuration.String(),
		"--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=500ms",
	}})
	second, err := s.StartLatchkey(ctx)
	must(t, err)
	r := &run{t: t, s: s, replicas: []*sandbox.Latchkey{s.Latchkey, second}, audit: newAudit(t)}
	for _, l := range r.replicas {
		// This is the kubelet's part. A start during an outage fails, and is tried again.
		repeat(t, 300*time.Millisecond, func(ctx context.Context) {
			if !l.Running() && l.Start(ctx) == nil {
				r.restarts.Add(1)
			}
		})
	}

	r.serving = r.newMember("serving", role{wave: "1", live: true, mints: true})
	// With the readiness gate, the rollout would stop before Cluster API came to ask the hook.
	r.held = r.newMember("held", role{wave: "2", follows: r.serving, ungated: true})
	if isLong() {
		r.newMember("plain", role{})
	}
	r.holdUpgrade()
	r.learn()
	for _, m := range r.members {
		r.audit.watchMember(s, m)
	}
	r.serving.minter.watch(r.replicas)
	r.audit.watchHold(s, r.held, r.replicas)
	r.converge()
	r.audit.forgetEffects()
	return r
}

func isLong() bool { return *eventCount > 0 }

func (r *run) logStep(name string) { r.t.Logf("%s %s", time.Now().Format(time.StampMilli), name) }

// learn takes the members through both good passwords of each source.
func (r *run) learn() {
	t, ctx := r.t, r.t.Context()
	r.logStep("learn the good outputs")
	// The password that the nodes booted with leaves the run. A node that cannot pull is evidence against
	// that revision, so Latchkey would reject a return to it.
	for _, m := range r.members {
		if m != r.held {
			must(t, m.WaitSettled(ctx))
			m.pull.passwords[0] = sandbox.Marker("after-boot")
			r.s.Registry.AddLogin(m.login.User, m.pull.password(), m.Namespace)
			must(t, m.pull.mend(ctx))
		}
	}
	for _, m := range r.members {
		m.learn(t)
	}
	for _, m := range r.members {
		for _, s := range m.rotating() {
			must(t, s.rotate(ctx))
		}
	}
	for _, m := range r.members {
		m.learn(t)
		var err error
		m.before, err = m.Snapshot(ctx)
		must(t, err)
	}
}

func (r *run) holdUpgrade() {
	ctx, m := r.t.Context(), r.held
	must(r.t, m.WaitSettled(ctx))
	m.held.Store(true)
	must(r.t, m.Upgrade(ctx, sandbox.NextVersion))
	_, err := m.WaitHeld(ctx, "AfterClusterUpgrade", "refused the node's login")
	must(r.t, err)
	sandboxtest.Eventually(r.t, "the old Machines to go", func() error {
		machines, err := m.Machines(ctx, "")
		if err == nil && len(machines) != 2 {
			err = fmt.Errorf("there are %d Machines", len(machines))
		}
		return err
	})
}

// play lets the events overlap, and ends them all.
func (r *run) play(events []event) {
	ctx, ending := r.t.Context(), map[int][]event{}
	for i, e := range events {
		r.logStep(e.name)
		must(r.t, e.begin(ctx, e.pick))
		if last := min(i+e.lasts, len(events)-1); e.end != nil {
			ending[last] = append(ending[last], e)
		}
		time.Sleep(e.pause)
		for _, over := range ending[i] {
			must(r.t, over.end(ctx))
		}
		must(r.t, r.audit.err())
	}
}

// converge touches nothing, so a repair that Latchkey has forgotten stays undone.
func (r *run) converge() {
	ctx, start := r.t.Context(), time.Now()
	converged := func() error {
		if leader(ctx, r.replicas...) == nil {
			return errors.New("there is no leader")
		}
		var errs []error
		for _, m := range r.members {
			errs = append(errs, m.converged(ctx))
		}
		return errors.Join(errs...)
	}
	// The conditions may be from before the last fault, so one look is not enough.
	sandboxtest.Eventually(r.t, "the Clusters to converge", func() error { return sandbox.Holds(ctx, "they have", 2*time.Second, converged) })
	must(r.t, r.audit.err())
	r.t.Logf("converged in %s", time.Since(start).Round(time.Second))
}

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

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

var (
	seed       = flag.Uint64("seed", 1, "The seed of the fault run. It decides the events and their pauses, but not how processes interleave.")
	eventCount = flag.Int("events", 0, "The number of events in the fault run. Default: each fault once.")
)

const (
	// leaseDuration is shorter than the shipped one, so that a run sees many leaders.
	leaseDuration = 4 * time.Second
	// roundLength is the number of events after which all faults end, and the Clusters must converge.
	roundLength = 80
)

// run is two replicas and two Clusters. One Cluster is healthy. The other is held in an upgrade, by a
// Windows node that has a wrong password.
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

	must(t, r.serving.Repatch(t.Context()))
	for _, m := range r.members {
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
		"--allow-local-addresses", "--leader-elect", "--leader-elect-lease-duration=" + leaseDuration.String(),
		"--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=500ms",
	}})
	second, err := s.StartLatchkey(ctx)
	must(t, err)
	r := &run{t: t, s: s, replicas: []*sandbox.Latchkey{s.Latchkey, second}, audit: &audit{t: t, found: map[breach]string{}}}
	for _, l := range r.replicas {
		// This is the kubelet's part. A start during an outage fails, and is tried again.
		repeat(t, 300*time.Millisecond, func(ctx context.Context) {
			if !l.Running() && l.Start(ctx) == nil {
				r.restarts.Add(1)
			}
		})
	}

	// With the readiness gate, the rollout would stop before Cluster API came to ask the hook.
	r.held = newMember(t, s, "held", sandbox.Spec{NoReadinessGate: true})
	r.serving = newMember(t, s, "serving", sandbox.Spec{})
	r.members = []*member{r.serving, r.held}
	r.holdUpgrade()
	r.held.leaveBootPassword(t, s)
	must(t, r.serving.WaitSettled(ctx))
	for _, m := range r.members {
		m.learn(t)
		r.audit.watchMachines(s, m)
		for _, o := range m.outputs() {
			r.audit.watchOutput(o)
		}
	}
	r.audit.watchHold(s, r.held, r.replicas)
	r.converge()
	return r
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
		r.t.Logf("%s %s", time.Now().Format(time.StampMilli), e.name)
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
		return errors.Join(r.serving.converged(ctx), r.held.converged(ctx))
	}
	// The conditions may be from before the last fault, so one look is not enough.
	sandboxtest.Eventually(r.t, "the Clusters to converge", func() error { return sandbox.Holds(ctx, "they have", 2*time.Second, converged) })
	must(r.t, r.audit.err())
	r.t.Logf("converged in %s", time.Since(start).Round(time.Second))
}

// tripEveryCheck makes each thing happen that the run must not see, and fails unless it is seen.
func (r *run) tripEveryCheck() {
	t, ctx := r.t, r.t.Context()
	expect := func(breaches ...breach) {
		for _, b := range breaches {
			sandboxtest.Eventually(t, fmt.Sprintf("the audit to report %q", b), func() error {
				if !r.audit.has(b) {
					return errors.New("it has not")
				}
				return nil
			})
		}
	}
	annotate := func(name, value string) {
		must(t, r.held.Update(ctx, func(c *clusterv1.Cluster) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, name, value) }))
	}

	// This also shows that the hold was the node's doing, and that the gate still opens.
	for _, n := range r.held.Nodes("windows") {
		n.SetLogin(r.held.login.Host, r.held.login.User, r.held.login.Password)
	}
	annotate(v1alpha1.RecheckAnnotation, "1")
	expect(machineVerified, clusterVerified, upgradeEnded)
	// The hook passes only until Cluster API has asked it, which the audit can miss.
	annotate(v1alpha1.SkipChecksAnnotation, sandbox.NextVersion)
	expect(hookPassed)

	m := r.serving
	must(t, m.PutSecret(ctx, m.pull.name, map[string]string{corev1.DockerConfigJsonKey: ""}))
	_, err := m.WaitCondition(ctx, v1alpha1.NodeCredentialsReadyCondition, metav1.ConditionFalse)
	must(t, err)
	must(t, r.s.Client.Delete(ctx, secretNamed(m.nodes.key)))
	expect(outputLost)
	if m.converged(ctx) == nil {
		t.Error("a Cluster with no bundle counts as converged")
	}

	machines, err := m.Machines(ctx, "windows")
	must(t, err)
	must(t, r.s.Client.Delete(ctx, &machines[0]))
	expect(machineReplaced)
}

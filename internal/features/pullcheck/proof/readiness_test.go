package proof

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestAMachinesCondition(t *testing.T) {
	fail := func(f *fleet) { f.begin("m")(v1alpha1.WrongLogin) }
	skip := func(f *fleet, version string) { f.Cluster.Annotations[v1alpha1.SkipChecksAnnotation] = version }
	restart := func(f *fleet) { f.state = NewState(&f.View, []byte("new")) }

	for name, tc := range map[string]struct {
		change func(*fleet)
		want   string
	}{
		"is not written while its probe is awaited":   {func(*fleet) {}, ""},
		"is true once its node has pulled":            {func(f *fleet) { f.pass("m") }, "True Verified"},
		"is false with the cause":                     {fail, "False WrongLogin"},
		"stays true after a later failure":            {func(f *fleet) { f.pass("m"); f.reconcile(); fail(f) }, "True Verified"},
		"stays true after a later failure and a move": {func(f *fleet) { f.pass("m"); f.reconcile(); fail(f); f.move() }, "True Verified"},
		"is true at once out of scope":                {func(f *fleet) { f.windows.Variables.PullCheck, f.nodes = nil, nil }, "True NotRequired"},
		"is true at once in a Cluster with no check":  {func(f *fleet) { f.Topology, f.Pools, f.Machines[0].Pool, f.nodes = nil, nil, nil, nil }, "True NotRequired"},
		"is true at once outside the topology":        {func(f *fleet) { f.Machines[0].Pool = nil }, "True NotRequired"},
		"is not written out of scope without the gate": {func(f *fleet) {
			f.windows.Variables.PullCheck, f.machine("m").Spec.ReadinessGates = nil, nil
		}, ""},
		"turns true without the gate when the check that it failed is removed": {func(f *fleet) {
			fail(f)
			f.reconcile()
			f.windows.Variables.PullCheck, f.machine("m").Spec.ReadinessGates = nil, nil
		}, "True NotRequired"},
		"is not written while its pool's operating system is not known": {func(f *fleet) { f.windows.OS, f.nodes = "", nil }, ""},
		"is not written for a pool that the Cluster does not list yet": {func(f *fleet) {
			f.Machines[0].Pool, f.machine("m").Labels[clusterv1.ClusterTopologyMachineDeploymentNameLabel] = nil, "new"
		}, ""},
		"is not written while it is being deleted":        {func(f *fleet) { fail(f); f.machine("m").DeletionTimestamp = &metav1.Time{Time: f.now} }, ""},
		"is true if it served before the Cluster's check": {restart, "True ServingBeforeCheck"},
		"is true if it served before its pool's check": {func(f *fleet) {
			f.windows.Variables.PullCheck, f.machine("m").Spec.ReadinessGates = nil, nil
			f.reconcile()
			f.windows.Variables.PullCheck = &f.check
		}, "True ServingBeforeCheck"},
		"is not true if it had no Node when the check was set": {func(f *fleet) {
			f.machine("m").Status.NodeRef.Name = ""
			restart(f)
			f.reconcile()
			f.machine("m").Status.NodeRef.Name = "m"
			fail(f)
		}, "False WrongLogin"},
		"is not true in a pool that was born while the controller was down": {func(f *fleet) {
			f.Machines[0].Pool = f.addPool(topology.MachineDeployment, "new", topology.Windows)
		}, ""},
		"is not true because the state was lost": {func(f *fleet) {
			f.Cluster.Status.Conditions = append(f.Cluster.Status.Conditions, metav1.Condition{Type: v1alpha1.RegistryPullVerifiedCondition})
			restart(f)
		}, ""},
		"is true at once in the mode Warn":       {func(f *fleet) { f.check.Mode, f.nodes = v1alpha1.PullCheckWarn, nil }, "True WarnOnly"},
		"is true while its upgrade is skipped":   {func(f *fleet) { fail(f); skip(f, " 1.34.0\n") }, "True Skipped"},
		"is false if another version is skipped": {func(f *fleet) { fail(f); skip(f, "v1.34.1") }, "False WrongLogin"},
		"is false once the skipped upgrade has ended": {func(f *fleet) {
			fail(f)
			skip(f, target)
			delete(f.Cluster.Annotations, runtimev1.PendingHooksAnnotation)
		}, "False WrongLogin"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet()
			f.grow(f.windows, "m")
			tc.change(f)
			s, _ := f.reconcile()
			got := ""
			if c := conditionOf(f.Machines[0]); c != nil {
				got = string(c.Status) + " " + c.Reason
			}
			if got != tc.want {
				t.Errorf("it is %q, want %q", got, tc.want)
			}
			if again := f.Readiness(&f.state, s); len(again) > 0 {
				t.Errorf("a second pass writes %+v", again)
			}
		})
	}
}

func TestTheStartupTaintIsRemoved(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*fleet)
		want   bool
	}{
		"not before the probe":     {func(*fleet) {}, false},
		"not after a failure":      {func(f *fleet) { f.begin("m")(v1alpha1.WrongLogin) }, false},
		"after a pass":             {func(f *fleet) { f.pass("m") }, true},
		"in the mode Warn":         {func(f *fleet) { f.check.Mode = v1alpha1.PullCheckWarn }, true},
		"while checks are skipped": {func(f *fleet) { f.Cluster.Annotations[v1alpha1.SkipChecksAnnotation] = target }, true},
		"once it is out of scope":  {func(f *fleet) { f.windows.Variables.PullCheck = nil }, true},
		"not while its Machine is not known": {func(f *fleet) {
			f.node("m").Status.NodeInfo.OperatingSystem, f.node("m").Spec.ProviderID, f.machine("m").Status.NodeRef.Name = "linux", "", ""
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet()
			f.grow(f.windows, "m")
			f.grow(f.linux, "untainted")
			f.node("m").Spec.Taints = []corev1.Taint{{Key: v1alpha1.UnverifiedTaint}}
			tc.change(f)
			if got := f.survey().ToUntaint(); !slices.Equal(got, map[bool][]*corev1.Node{true: {f.node("m")}}[tc.want]) {
				t.Errorf("%d nodes lose it", len(got))
			}
		})
	}
}

func TestTheNextProbeIsDue(t *testing.T) {
	const never = -1
	failures := func(failure v1alpha1.PullFailure, times int) func(*fleet) {
		return func(f *fleet) {
			for range times {
				f.begin("m")(failure)
			}
		}
	}
	for name, tc := range map[string]struct {
		change func(*fleet)
		want   time.Duration
	}{
		"at once for a new node":               {func(*fleet) {}, 0},
		"never while the node is not ready":    {func(f *fleet) { f.setReady("m", false) }, never},
		"never without credentials":            {func(f *fleet) { f.windows.Revision = "" }, never},
		"an hour after a pass":                 {failures("", 1), time.Hour},
		"at the interval that was asked for":   {func(f *fleet) { f.pass("m"); f.check.IntervalSeconds = 60 }, time.Minute},
		"soon after a failure":                 {failures(v1alpha1.WrongLogin, 1), 10 * time.Second},
		"later after each further failure":     {failures(v1alpha1.WrongLogin, 3), 40 * time.Second},
		"after five minutes at most":           {failures(v1alpha1.WrongLogin, 80), 5 * time.Minute},
		"later after a rate limit":             {failures(v1alpha1.RateLimited, 1), time.Minute},
		"at once when the credentials change":  {func(f *fleet) { failures(v1alpha1.WrongLogin, 9)(f); f.rotate("r2") }, 0},
		"at once when a recheck is asked for":  {func(f *fleet) { f.pass("m"); f.Cluster.Annotations[v1alpha1.RecheckAnnotation] = "x" }, 0},
		"when the kubelet's cache has expired": {func(f *fleet) { f.pass("m"); f.updateLive("m", "r2") }, 5*time.Minute + time.Second},
		"when a node has had time to find its Machine": {func(f *fleet) {
			f.node("m").Spec.ProviderID, f.machine("m").Status.NodeRef.Name, f.machine("m").Name = "", "", "z"
		}, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet()
			f.grow(f.windows, "m")
			tc.change(f)
			due, ok := f.row("m").Due(testTiming, f.now)
			if got := max(due.Sub(f.now), 0); ok != (tc.want != never) || ok && (got < tc.want || got > tc.want+tc.want/10) {
				t.Errorf("it is due in %s (%t), want %s", got, ok, tc.want)
			}
		})
	}
}

func TestOnlyAProbeFromAfterALiveUpdateSpeaksForIt(t *testing.T) {
	f := verifiedFleet()
	end := f.begin("win-1")
	f.updateLive("win-1", "r2")
	if end(""); SinceLiveUpdate(f.node("win-1")) != nil {
		t.Error("a probe from before the update counts")
	}
	if f.begin("win-1")(""); SinceLiveUpdate(f.node("win-1")) == nil {
		t.Error("a probe from after it does not")
	}
}

func TestAnUpdateInTheFutureDelaysNoProbe(t *testing.T) {
	f := newFleet()
	f.grow(f.windows, "m")
	metav1.SetMetaDataAnnotation(&f.node("m").ObjectMeta, v1alpha1.NodeUpdatedAnnotation, f.now.AddDate(1, 0, 0).Format(time.RFC3339))
	if due, ok := f.row("m").Due(testTiming, f.now); !ok || due.After(f.now) {
		t.Errorf("it is due at %s (%t)", due, ok)
	}
}

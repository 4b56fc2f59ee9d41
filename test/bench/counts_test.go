package bench

import (
	"testing"
	"time"
)

// The steps share one fleet and build on each other, so they run in order.
func TestASmallFleetMakesOnlyTheCallsThatItMust(t *testing.T) {
	t.Parallel()
	f, list := newFleet(t), members("member", 3)
	f.add(list...)
	outsiders := f.addOutsiders(3)
	f.start()
	f.awaitVerified(list...)
	work := f.settle(2 * still)
	if len(work.management.only(call.isWrite)) == 0 || len(work.workload.only(call.isWrite)) == 0 || len(f.sandbox.Registry.Requests()) == 0 {
		t.Fatalf("the counters missed the work of verifying the Clusters: %v", work)
	}

	t.Run("topology hooks call no API server", func(t *testing.T) {
		if calls := f.within(t).callTopologyHooks(3); len(calls) > 0 {
			t.Errorf("calls: %v", calls)
		}
	})
	t.Run("lifecycle hooks call no workload cluster and no registry", func(t *testing.T) {
		if calls := f.within(t).callLifecycleHooks(list[0], 3); len(calls) > 0 {
			t.Errorf("calls: %v", calls)
		}
	})
	t.Run("a rotation writes each derived Secret once", func(t *testing.T) {
		f := f.within(t)
		f.rotate(list, "second-password")
		if _, err := checkOneWriteEach(list, f.settle(2*still).management); err != nil {
			t.Error(err)
		}
	})
	t.Run("nothing is written at rest, nor when a restart looks at everything again", func(t *testing.T) {
		f := f.within(t)
		f.awaitVerified(list...)
		f.settle(still)
		f.latchkey.Kill()
		f.start()
		calls := f.settle(still + 12*time.Second)
		if len(calls.workload.only(call.isWork)) == 0 {
			t.Error("the new process did not read the workload clusters")
		}
		if writes := calls.writes(); len(writes) > 0 {
			t.Errorf("writes: %v", writes)
		}
	})
	t.Run("a Cluster that did not opt in gets no connection", func(t *testing.T) {
		if n := outsiders.Connections(); n > 0 {
			t.Errorf("%d connections", n)
		}
	})
}

// within returns the fleet for use in a subtest.
func (f *fleet) within(t testing.TB) *fleet {
	inner := *f
	inner.t = t
	return &inner
}

package bench

import (
	"context"
	"encoding/base64"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
)

// fullSize is the size that the targets are for.
const fullSize = 1000

var (
	size     = flag.Int("size", fullSize, "Clusters in the fleet, and nodes in the large cluster.")
	liveSize = flag.Int("live-size", fullSize, "Clusters in the fleet with live delivery.")
)

const (
	// still is how long Latchkey must make no call to count as having come to rest.
	still = 3 * time.Second
	// restPeriod is longer than every short interval at which a controller looks again.
	restPeriod = 35 * time.Second

	// unrelated has a length that three divides, so that its repeats look alike in base64 too.
	unrelated = "unrelated-secret-data"
)

func BenchmarkFleet(b *testing.B) {
	f, list := newFleet(b), members("member", *size)
	f.add(list...)
	outsiders := f.addOutsiders(30)
	f.each(10**size, func(ctx context.Context, i int) error {
		return f.sandbox.Client.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("unrelated-%d", i)},
			StringData: map[string]string{"value": strings.Repeat(unrelated, 500)[:10<<10]},
		})
	})

	start := time.Now()
	f.start()
	f.awaitVerified(list...)
	report(fmt.Sprintf("%d new Clusters derived and verified", len(list)), "%s", time.Since(start).Round(time.Second))
	f.settle(still)

	f.judgeRest(b, "fleet")

	// The names are in the cache, which shows that the search would find the data.
	if f.occurrences("unrelated-0") == 0 {
		b.Fatal("the search of Latchkey's memory does not find a Secret's name")
	}
	found := f.occurrences(unrelated, base64.StdEncoding.EncodeToString([]byte(unrelated)))
	judge(b, "unrelated Secrets' data in memory", "none", found == 0, "%d traces", found)

	var r rotation
	f.profileCPU("rotation", func() { r = f.recordRotation(list) })
	count, err := checkOneWriteEach(list, r.calls.management)
	if err != nil {
		b.Log(err)
	}
	judge(b, fmt.Sprintf("rotating a Secret that %d Clusters share", len(list)), "one write per derived Secret", err == nil, "%d writes, %s", count, r.derived.Round(time.Second))

	_, peak := f.resident()
	judgePeak(b, fmt.Sprintf("resident memory, %d Clusters and %d Secrets", len(list), 10**size), len(list), peak, 768)
	judge(b, "connections to Clusters that did not opt in", "0", outsiders.Connections() == 0, "%d", outsiders.Connections())

	f.latchkey.Kill()
	plain := f.replay(r)
	judge(b, "that rotation until all are verified again, against a plain client", "at most 2x", ratio(r.took, plain) <= 2,
		"%.2fx (%s against %s, for %d writes)", ratio(r.took, plain), r.took.Round(time.Second), plain.Round(time.Second), len(r.management)+len(r.workload))

	few, list := newFleet(b), members("member", max(*size/100, 1))
	few.add(list...)
	few.start()
	few.awaitVerified(list...)
	few.settle(still)
	fewer := few.recordRotation(list).logins
	judge(b, "registry requests with its new login", "no more than for a hundredth of the Clusters", r.logins > 0 && r.logins <= fewer, "%d against %d", r.logins, fewer)
}

// judgeRest watches a fleet that has nothing to do.
func (f *fleet) judgeRest(b *testing.B, name string) {
	b.Helper()
	cpu := f.gauge("process_cpu_seconds_total")
	time.Sleep(restPeriod)
	cpu = f.gauge("process_cpu_seconds_total") - cpu
	writes := f.take().writes()
	judge(b, name+": writes at rest", "0", len(writes) == 0, "%d in %s", writes.total(), restPeriod)
	report(name+": CPU at rest", "%.0f millicores", 1000*cpu/restPeriod.Seconds())
	resident, _ := f.resident()
	report(name+": resident memory at rest", "%.0f MiB", resident)
	f.profileMemory(name)
	report(name+": live heap, stacks and goroutines at rest", "%.0f MiB, %.0f MiB, %.0f",
		f.gauge("go_gc_heap_live_bytes")/(1<<20), f.gauge("go_memstats_stack_inuse_bytes")/(1<<20), f.gauge("go_goroutines"))
}

type verification struct {
	took   time.Duration
	writes int
	peak   float64
}

// verifyCluster times one Cluster from its creation until it and all its Machines have their condition.
func (f *fleet) verifyCluster(m member) verification {
	ctx := f.t.Context()
	must(f.t, f.prepare(ctx, m))
	f.start()
	f.settle(still)
	start := time.Now()
	must(f.t, f.launch(ctx, m))
	f.awaitVerified(m)
	f.awaitAdmitted(m)
	v := verification{took: time.Since(start), writes: f.settle(still).writes().total()}
	_, v.peak = f.resident()
	return v
}

func (f *fleet) awaitAdmitted(m member) {
	f.t.Helper()
	must(f.t, sandbox.Wait(f.t.Context(), "the Machines' conditions", func() error {
		machines := &clusterv1.MachineList{}
		ofPool := client.MatchingLabels{clusterv1.ClusterNameLabel: m.name, clusterv1.ClusterTopologyMachineDeploymentNameLabel: windowsPool}
		if err := f.sandbox.Client.List(f.t.Context(), machines, client.InNamespace(namespace), ofPool); err != nil {
			return err
		}
		admitted := 0
		for i := range machines.Items {
			if conditions.IsTrue(&machines.Items[i], v1alpha1.RegistryPullVerifiedCondition) {
				admitted++
			}
		}
		if admitted != m.nodes {
			return fmt.Errorf("%d of %d have passed", admitted, m.nodes)
		}
		return nil
	}))
}

func BenchmarkLargeCluster(b *testing.B) {
	var results []verification
	for _, nodes := range []int{*size / 10, *size} {
		b.Run(fmt.Sprintf("nodes=%d", nodes), func(b *testing.B) {
			results = append(results, newFleet(b).verifyCluster(member{name: "large", nodes: nodes}))
		})
	}
	if len(results) != 2 {
		return
	}
	small, large := results[0], results[1]
	name, perNode := fmt.Sprintf("%d Windows nodes: ", *size), float64(large.writes)/float64(*size)
	judge(b, name+"writes per node", "at most 6", perNode <= 6, "%.2f", perNode)
	judge(b, name+"time against a tenth of them", "at most 12x", ratio(large.took, small.took) <= 12,
		"%.1fx (%.1fs against %.1fs)", ratio(large.took, small.took), large.took.Seconds(), small.took.Seconds())
	judge(b, name+"memory against a tenth of them", "at most 12x", large.peak <= 12*small.peak,
		"%.1fx (%.0f MiB against %.0f)", large.peak/small.peak, large.peak, small.peak)
}

func BenchmarkHangingClusters(b *testing.B) {
	f, sick := newFleet(b), members("sick", *size/10)
	f.add(sick...)
	f.start()
	f.awaitVerified(sick...)
	f.settle(still)
	usual := f.timeNewcomers("before", 31, 300*time.Millisecond)

	f.take()
	// The recheck gives each of them a probe to hang in. A minute covers the health probes' failures, the
	// loss of the connections and the first tries to get them back.
	f.each(len(sick), func(ctx context.Context, i int) error {
		f.workloadFront.hang(sick[i].name)
		cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: sick[i].name}}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"1"}}}`, v1alpha1.RecheckAnnotation)
		return f.sandbox.Client.Patch(ctx, cluster, client.RawPatch(types.MergePatchType, patch))
	})
	during := f.timeNewcomers("during", 31, 2*time.Second)
	callers := map[string]bool{}
	for c := range f.take().workload.only(call.isWork) {
		callers[c.caller] = true
	}
	for _, m := range sick {
		if !callers[m.name] {
			b.Fatalf("no call hung on %s", m.name)
		}
	}
	// Blocked workers would spoil only the few samples that met them, so the slowest is judged.
	slowest, before := percentile(during, 100), percentile(usual, 100)
	judge(b, fmt.Sprintf("verifying a Cluster while %d hang", len(sick)), "at most 2x its usual time", ratio(slowest, before) <= 2,
		"%.2fx (slowest %s against %s; medians %s and %s)", ratio(slowest, before), slowest.Round(time.Millisecond), before.Round(time.Millisecond),
		percentile(during, 50).Round(time.Millisecond), percentile(usual, 50).Round(time.Millisecond))
}

// timeNewcomers adds healthy Clusters one by one, and returns the time from each one's creation until it is verified.
func (f *fleet) timeNewcomers(prefix string, count int, every time.Duration) (times []time.Duration) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for _, m := range members(prefix, count) {
		must(f.t, f.prepare(f.t.Context(), m))
		<-ticker.C
		start := time.Now()
		must(f.t, f.launch(f.t.Context(), m))
		f.awaitVerified(m)
		times = append(times, time.Since(start))
	}
	return times
}

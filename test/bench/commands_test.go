package bench

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cli"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/published"
)

// usage is what one run of a command took.
type usage struct {
	wall, cpu time.Duration
	peakMiB   float64
}

// runCommand fails unless the output has the text that many times.
func runCommand(t testing.TB, text string, times int, args ...string) (u usage) {
	t.Helper()
	binary, err := programs.Latchkey()
	must(t, err)
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), binary, args...)
	// An empty environment leaves the garbage collector at its defaults.
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, &stdout, &stderr
	start, exited := time.Now(), make(chan error)
	must(t, cmd.Start())
	go func() { exited <- cmd.Wait() }()
	for {
		select {
		// The peak that Wait reports would include this process's own, from before the exec.
		case <-time.After(10 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			var kib float64
			_, rest, _ := strings.Cut(string(status), "VmHWM:")
			_, _ = fmt.Sscan(rest, &kib)
			u.peakMiB = max(u.peakMiB, kib/1024)
		case err := <-exited:
			if got := strings.Count(stdout.String(), text); err != nil || got != times {
				t.Fatalf("%s: %v, with %q %d times and not %d\n%.2000s", cmd, err, text, got, times, &stderr)
			}
			u.wall, u.cpu = time.Since(start).Round(time.Millisecond), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
			return u
		}
	}
}

func tempFile(t testing.TB, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input.yaml")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

// commandInput returns CAPZ's class and one Cluster that sets two of Latchkey's variables.
func commandInput(t testing.TB, pools int, edits ...published.Edit) []byte {
	t.Helper()
	return publishedStream(t, pools, append(edits,
		published.Variable(v1alpha1.RegistryAuthVariable, registryAuth), published.Variable(v1alpha1.ACRPullVariable, acrPull))...)
}

// modelCluster returns the documents of a commandInput apart: the Cluster, whose name is the placeholder, and the others.
func modelCluster(t testing.TB, edits ...published.Edit) (cluster string, others []byte) {
	t.Helper()
	stream := commandInput(t, 2, append(edits, published.Edit{Object: "Cluster", Path: "/metadata/name", Value: placeholder})...)
	for document := range strings.SplitSeq("\n"+string(stream), "\n---") {
		if strings.Contains(document, "\nkind: Cluster\n") {
			cluster = "\n---" + document
		} else {
			others = append(others, "\n---"+document...)
		}
	}
	return cluster, others
}

func BenchmarkPlanCommand(b *testing.B) {
	before, class := modelCluster(b)
	after, _ := modelCluster(b, published.Edit{Object: "Cluster", Path: "/spec/topology/version", Value: "v1.34.0"})
	plan := func(clusters int) usage {
		side := func(model string) string {
			stream := bytes.Clone(class)
			for _, m := range members("member", clusters) {
				stream = append(stream, strings.ReplaceAll(model, placeholder, m.name)...)
			}
			return tempFile(b, stream)
		}
		return runCommand(b, " replaced   ", 3*clusters, "plan", "-f", side(before), "--to", side(after))
	}
	small, large := plan(*size/10), plan(*size)
	judge(b, fmt.Sprintf("plan, %d Clusters against %d", *size, *size/10), "at most 12x", ratio(large.wall, small.wall) <= 12,
		"%.1fx (%s against %s)", ratio(large.wall, small.wall), large.wall, small.wall)
	report("the same in CPU time", "%.1fx (%.1fs against %.1fs)", ratio(large.cpu, small.cpu), large.cpu.Seconds(), small.cpu.Seconds())
	report("cores that plan keeps busy", "%.1f of %d", ratio(large.cpu, large.wall), runtime.GOMAXPROCS(0))
}

func BenchmarkRenderCommand(b *testing.B) {
	few, many := *size/5, *size
	inputs := map[int][]byte{few: commandInput(b, few), many: commandInput(b, many)}
	run := func(pools int) time.Duration {
		return runCommand(b, "\nkind: MachineDeployment\n", pools, "render", "-f", tempFile(b, inputs[pools])).wall
	}
	small, large := run(few), run(many)
	measured := fmt.Sprintf("%.1fx (%s against %s)", ratio(large, small), large, small)
	met := ratio(large, small) <= 7
	if !met {
		// The engine is the cause if the target would be met, had the engine's time grown only as the pools did.
		smallEngine, smallRest := profileRender(b, few, inputs[few])
		largeEngine, largeRest := profileRender(b, many, inputs[many])
		ifLinear := ratio(5*smallEngine+largeRest, smallEngine+smallRest)
		met = ifLinear <= 7
		measured += fmt.Sprintf("; %.1fx with a linear engine", ifLinear)
		report("CPU time of render in Cluster API's engine", "%.1fx (%s against %s)", ratio(largeEngine, smallEngine), largeEngine, smallEngine)
		report("and outside it", "%.1fx (%s against %s)", ratio(largeRest, smallRest), largeRest, smallRest)
	}
	judge(b, fmt.Sprintf("render, %d pools against %d", many, few), "at most 7x, or the engine is the cause", met, "%s", measured)
}

// profileRender renders in this process, and leaves the profile in bin/bench. It returns the CPU time in Cluster API's
// patch engine and in the rest of the command, which includes Latchkey's handlers.
func profileRender(t testing.TB, pools int, input []byte) (engine, rest time.Duration) {
	t.Helper()
	var recorded bytes.Buffer
	args := []string{"render", "-f", tempFile(t, input)}
	must(t, pprof.StartCPUProfile(&recorded))
	code := cli.Main(args, nil, io.Discard, io.Discard)
	pprof.StopCPUProfile()
	if code != 0 {
		t.Fatalf("render exited with %d", code)
	}
	saveProfile(t, fmt.Sprintf("render-%d-cpu", pools), recorded.Bytes())

	for _, sample := range sure(profile.Parse(&recorded)).Sample {
		var stack string
		for _, location := range sample.Location {
			for _, line := range location.Line {
				stack += line.Function.Name + "\n"
			}
		}
		switch spent := time.Duration(sample.Value[1]); {
		case strings.Contains(stack, "/patches.(*engine).Apply\n") && !strings.Contains(stack, "latchkey/handlers."):
			engine += spent
		// The collector's own goroutines work for both.
		case strings.Contains(stack, "latchkey/internal/cli"):
			rest += spent
		}
	}
	return engine, rest
}

// profilePeakHeap runs a command in this process, and returns the profile of its largest live heap.
func profilePeakHeap(t testing.TB, args []string) []byte {
	t.Helper()
	exited := make(chan int)
	go func() { exited <- cli.Main(args, nil, io.Discard, io.Discard) }()
	var (
		recorded bytes.Buffer
		peak     uint64
	)
	for live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}; ; {
		select {
		case code := <-exited:
			if code != 0 {
				t.Fatalf("%s exited with %d", args[0], code)
			}
			return recorded.Bytes()
		case <-time.After(100 * time.Millisecond):
			if metrics.Read(live); live[0].Value.Uint64() > peak {
				peak = live[0].Value.Uint64()
				recorded.Reset()
				must(t, pprof.WriteHeapProfile(&recorded))
			}
		}
	}
}

func BenchmarkListMemory(b *testing.B) {
	if runtime.GOOS != "linux" {
		b.Skip("needs /proc")
	}
	cluster, class := modelCluster(b)
	item := string(sure(yaml.JSONToYAML(fmt.Appendf(nil, "[%s]", sure(yaml.YAMLToJSON([]byte(cluster)))))))
	list := []byte("apiVersion: v1\nitems:\n")
	for i := 0; len(list) < *size*(60<<20)/fullSize; i++ {
		list = append(list, strings.ReplaceAll(item, placeholder, fmt.Sprint("member-", i))...)
	}
	list = append(list, "kind: List\nmetadata:\n  resourceVersion: \"\"\n"...)
	args := []string{"render", "-f", tempFile(b, class), tempFile(b, list), "--cluster", "member-0"}
	u := runCommand(b, "\nkind: Cluster\n", 1, args...)
	const limit = 600
	if u.peakMiB > limit {
		saveProfile(b, "list-heap", profilePeakHeap(b, args))
	}
	judgePeak(b, fmt.Sprintf("memory for a YAML List of %d MiB", len(list)>>20), *size, u.peakMiB, limit)
}

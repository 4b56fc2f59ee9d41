package bench

import (
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"
)

func TestMain(m *testing.M) {
	if os.Getenv(baselineVariable) != "" {
		fmt.Fprintln(os.Stderr, serveBaseline())
		os.Exit(1)
	}
	code := m.Run()
	printFigures(os.Stdout)
	os.Exit(code)
}

type figure struct{ name, measured, target, verdict string }

// figures is what the benchmarks have measured so far. They run one at a time.
var figures []figure

// report records a figure that has no target.
func report(name, format string, args ...any) {
	record(figure{name: name, measured: fmt.Sprintf(format, args...)})
}

// record also prints the figure at once, because the table comes many minutes later.
func record(f figure) {
	fmt.Printf("    %s: %s\n", f.name, f.measured)
	figures = append(figures, f)
}

// judge records a figure beside its target, and fails the benchmark if that is missed.
func judge(b *testing.B, name, target string, met bool, format string, args ...any) {
	b.Helper()
	f := figure{name, fmt.Sprintf(format, args...), target, "ok"}
	if !met {
		f.verdict = "MISSED"
		b.Errorf("%s: %s, but the target is %s", f.name, f.measured, f.target)
	}
	record(f)
}

// judgePeak judges memory, in MiB. A run below the full size can miss such a target, but cannot show that it holds.
func judgePeak(b *testing.B, name string, size int, peak, limit float64) {
	b.Helper()
	met := peak > 0 && peak <= limit
	judge(b, name, fmt.Sprintf("at most %.0f MiB at full size", limit), met, "%.0f MiB at its peak", peak)
	if met && size < fullSize {
		figures[len(figures)-1].verdict = "UNCHECKED"
	}
}

func printFigures(out io.Writer) {
	if len(figures) == 0 {
		return
	}
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(w, "\nFIGURE\tMEASURED\tTARGET\t")
	for _, f := range figures {
		_, _ = fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", f.name, f.measured, f.target, f.verdict)
	}
	_ = w.Flush()
}

// percentile returns the sample below which that many hundredths of them lie.
func percentile(samples []time.Duration, hundredths int) time.Duration {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[min(len(sorted)*hundredths/100, len(sorted)-1)]
}

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sure is for a call that only a mistake in this package can make fail.
func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

package progress

import (
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// work takes a little over half a second for each Cluster.
func work(l *Line, clusters int) {
	defer l.Stop()
	l.Expect(clusters)
	for range clusters {
		time.Sleep(600 * time.Millisecond)
		l.Advance()
	}
}

func TestOnlyALongStepIsShownAndThenErased(t *testing.T) {
	for clusters, want := range map[int]string{
		1: "",
		4: "\rPlanning: 1 of 4 Clusters (1 s)\rPlanning: 3 of 4 Clusters (2 s)\r" + strings.Repeat(" ", 31) + "\r",
	} {
		synctest.Test(t, func(t *testing.T) {
			var terminal strings.Builder
			if work(show(&terminal, "Planning"), clusters); terminal.String() != want {
				t.Errorf("%d Clusters: got %q, want %q", clusters, terminal.String(), want)
			}
		})
	}
}

func TestAPipeGetsNothing(t *testing.T) {
	output, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = output.Close() }()
	synctest.Test(t, func(*testing.T) { work(Start(pipe, "Planning"), 4) })
	_ = pipe.Close()
	if got, err := io.ReadAll(output); len(got) > 0 || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
}

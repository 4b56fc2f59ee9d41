package parallel_test

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/capi-latchkey/latchkey/internal/cli/parallel"
)

func TestTheOutcomeIsThatOfALoopWhicheverItemEndsFirst(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int32
		// An item takes that many seconds, and fails if they are odd.
		double := func(n int) (int, error) {
			begun.Add(1)
			if time.Sleep(time.Duration(n) * time.Second); n%2 == 1 {
				return 0, fmt.Errorf("%d is odd", n)
			}
			return 2 * n, nil
		}
		start := time.Now()
		if got, err := parallel.Map([]int{8, 6, 4, 2}, double); err != nil || !slices.Equal(got, []int{16, 12, 8, 4}) || time.Since(start) != 8*time.Second {
			t.Errorf("got %v and %v after %s, want all four at once", got, err, time.Since(start))
		}

		begun.Store(0)
		got, err := parallel.Map(append([]int{8, 7, 1}, slices.Repeat([]int{2}, 100)...), double)
		if fmt.Sprint(got, err) != "[16] 7 is odd" || begun.Load() > 5 {
			t.Errorf("got %v and %v, and %d items were begun", got, err, begun.Load())
		}
	})
}

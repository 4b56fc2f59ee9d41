// Package heap sets the garbage collector's pace by the size of the heap.
//
// Go lets a heap double between collections. A small one is then collected every few hook calls, and a
// fleet's, which is nearly all caches, takes twice the memory that it needs.
package heap

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// headroom is how much garbage may gather between two collections.
	headroom = 20 << 20

	// Below minPercent, the collector's share of the CPU would grow with the fleet.
	minPercent = 10
	maxPercent = 400
)

// Pace adjusts the collector until the context ends. It leaves it alone if GOGC is set.
func Pace(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	// The collector's percentage is of both.
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	for current := 100; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(samples)
		if wanted := percentFor(samples[0].Value.Uint64() + samples[1].Value.Uint64()); wanted != current {
			current = wanted
			debug.SetGCPercent(wanted)
		}
	}
}

func percentFor(live uint64) int {
	return int(min(max(100*headroom/max(live, 1), minPercent), maxPercent))
}

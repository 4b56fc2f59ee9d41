// Package parallel spreads work over all cores, with the outcome that a plain loop would have.
package parallel

import (
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Map returns what do makes of each item, in the items' order. If it fails for some, Map returns the error of the
// first of them, with the results before it.
func Map[In, Out any](items []In, do func(In) (Out, error)) ([]Out, error) {
	var (
		results = make([]Out, len(items))
		errs    = make([]error, len(items))
		failed  atomic.Bool
		group   errgroup.Group
	)
	group.SetLimit(runtime.GOMAXPROCS(0))
	// Work that has begun is not canceled, since an earlier item may yet fail.
	for i := 0; i < len(items) && !failed.Load(); i++ {
		group.Go(func() error {
			if results[i], errs[i] = do(items[i]); errs[i] != nil {
				failed.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait()
	for i, err := range errs {
		if err != nil {
			return results[:i], err
		}
	}
	return results, nil
}

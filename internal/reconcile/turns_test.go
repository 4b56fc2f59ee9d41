package reconcile

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAStallOutsideCostsAPassItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one := make(turns, 1)
		wantFree := func(when string, want bool) {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			_, giveBack, err := one.take(ctx)
			if err == nil {
				giveBack()
			}
			if free := err == nil; free != want {
				t.Errorf("%s, the turn is free: %t", when, free)
			}
		}
		ctx, end, err := one.take(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		wantFree("during a long pass", false)

		done := Outside(ctx)
		time.Sleep(stallAfter / 2)
		done()
		wantFree("after a short wait outside", false)

		done = Outside(ctx)
		wantFree("during a stall", true)
		done()

		if _, _, err := one.take(t.Context()); err != nil {
			t.Fatal(err)
		}
		end()
		wantFree("when the stalled pass ends during another", false)
	})
}

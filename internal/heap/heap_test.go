package heap

import "testing"

func TestTheHeadroomIsFixedBetweenASmallHeapAndALargeOne(t *testing.T) {
	for live, want := range map[uint64]int{0: 400, 4 << 20: 400, 20 << 20: 100, 80 << 20: 25, 1 << 30: 10} {
		if got := percentFor(live); got != want {
			t.Errorf("%d live bytes: %d percent, want %d", live, got, want)
		}
	}
}

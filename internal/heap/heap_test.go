package heap

import "testing"

func TestTheHeadroomIsFixedBetweenASmallHeapAndALargeOne(t *testing.T) {
	for live, want := range map[uint64]int{0: 400, 4 << 20: 400, 32 << 20: 100, 128 << 20: 25, 1 << 30: 20} {
		if got := percentFor(live); got != want {
			t.Errorf("%d live bytes: %d percent, want %d", live, got, want)
		}
	}
}

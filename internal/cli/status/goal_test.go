package status

import (
	"testing"

	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
)

func TestWhatEachGoalWaitsFor(t *testing.T) {
	const met, waits, hopeless = "met", "waits", "hopeless"
	for name, tc := range map[string]struct {
		report Report
		want   map[Goal]string
	}{
		"all is well":                         {Report{Verified: true, Delivered: true}, map[Goal]string{Open: met, Settled: met, Verified: met, Delivered: met, Upgraded: met}},
		"within an upgrade":                   {Report{Verified: true, Upgrading: true}, map[Goal]string{Open: met, Settled: waits, Verified: waits, Upgraded: waits}},
		"just after an edit":                  {Report{Verified: true, unseen: true}, map[Goal]string{Delivered: waits, Upgraded: waits}},
		"held":                                {Report{Held: true, Delivered: true, Message: "Why."}, map[Goal]string{Open: waits, Settled: waits, Verified: waits, Delivered: met}},
		"failing under Warn":                  {Report{Message: "Why."}, map[Goal]string{Settled: met, Verified: waits}},
		"with no variables":                   {Report{noCheck: true, noLogins: true}, map[Goal]string{Settled: met, Verified: hopeless, Delivered: hopeless}},
		"with no node in scope":               {Report{Verified: true, Message: proof.NoneInScope}, map[Goal]string{Settled: met, Verified: hopeless}},
		"with no Secrets, just after an edit": {Report{Restricted: true, unread: true}, map[Goal]string{Open: met, Settled: waits}},
		"with no Secrets":                     {Report{Verified: true, Restricted: true}, map[Goal]string{Verified: met, Delivered: hopeless}},
	} {
		for goal, want := range tc.want {
			got := met
			if missing, never := tc.report.Missing(goal); never {
				got = hopeless
			} else if missing != "" {
				got = waits
			}
			if got != want {
				t.Errorf("%s, for %q: got %s, want %s", name, goal, got, want)
			}
		}
	}
}

package updater

import (
	"strings"
	"testing"
)

// An order is compared with its echo in a report, so reading one must not change what it says.
func FuzzAssignment(f *testing.F) {
	for _, seed := range []string{"a1.trial.keep.e3b0c4", "a1.final.restart.e3b0c4-b2", "a1.back.keep.--", "a1.final.keep", "...", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, word string) {
		order := ParseAssignment(word)
		if again := ParseAssignment(order.String()); again != order {
			t.Errorf("%#v comes back as %#v", order, again)
		}
	})
}

// A node writes its own report. It counts as a success, or as having changed nothing, only if it says just that.
func FuzzReport(f *testing.F) {
	for _, seed := range []string{"a1.trial.keep.e3 done changed ", "a1.final.keep.e3-b2 pending same ", "a1.back.keep.e3 failed same no space left", "a1 DONE  x", "done", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		report := ParseReport(line)
		word, rest, _ := strings.Cut(line, " ")
		switch {
		case report == Report{}:
		case report.Assignment != ParseAssignment(word), !strings.HasSuffix(rest, " "+report.Message):
			t.Errorf("%+v is not what the line says", report)
		case report.Result != Failed && !strings.HasPrefix(rest, "done ") && !strings.HasPrefix(rest, "pending "):
			t.Errorf("it has the result %q", report.Result)
		case !report.Changed && !strings.HasSuffix(rest, " same "+report.Message):
			t.Error("it counts as unchanged")
		}
	})
}

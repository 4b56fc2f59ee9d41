package realnode

import (
	"strings"
	"testing"
)

func TestAHostThatCannotRunANodeIsToldWhy(t *testing.T) {
	disk := t.TempDir()
	for want, err := range map[string]error{
		"needs Linux": whyNoNode("darwin", 0, disk),
		"needs root":  whyNoNode("linux", 1000, disk),
		"on Debian":   whyNoNode("linux", 0, disk+"/absent"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := whyNoNode("linux", 0, disk); err != nil {
		t.Error(err)
	}
}

package windows_test

import (
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/released"
)

func TestWhatTheFirstReleaseInstalledCanBeTakenOutAgain(t *testing.T) {
	t.Parallel()
	m, then := newMachine(t, "1.7.30", imageConfig), released.Object[released.NodeFiles](t, "files-windows.json")
	for name, content := range then.After {
		m.write(name, strings.ReplaceAll(content, released.Root, m.root))
	}
	m.bootstrap(&node.Bundle{Name: "registry"})

	now := m.files()
	delete(now, programPath)
	then.WantRestored(t, now)
}

package windows_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/released"
)

func TestWhatTheFirstReleaseInstalledIsTakenOverAndCanBeTakenOutAgain(t *testing.T) {
	t.Parallel()
	m, then := newMachine(t, "1.7.30", imageConfig), released.Object[released.NodeFiles](t, "files-windows.json")
	for name, content := range then.After {
		m.write(name, strings.ReplaceAll(content, released.Root, m.root))
	}
	// That run ended with a restart.
	must(t, errors.Join(m.stop("containerd", true), m.start("containerd")))
	t.Log("Its own bundle restarts nothing, and one of today takes its place.")
	old, err := node.ParseBundle([]byte(then.After[node.WindowsDir+"/registry.bundle"]))
	must(t, err)
	m.wantEnd(m.install("-Live -RestartContainerd", old), done)
	m.wantChanges()
	m.bootstrap(registryBundle(t, everything(newCA(t))))
	equal(t, "the old folder for CAs is left", false, m.has(hostsFolder+"/_latchkey"))
	m.bootstrap(&node.Bundle{Name: "registry"})

	now := m.files()
	delete(now, programPath)
	then.WantRestored(t, now)
}

package linux_test

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/released"
)

func TestWhatTheFirstReleaseInstalledIsTakenOverAndCanBeTakenOutAgain(t *testing.T) {
	t.Parallel()
	s, then := newPlainNode(t), released.Object[released.NodeFiles](t, "files-linux.json")
	for name, content := range then.After {
		// A marker is named after the hash of its file's whole path.
		if marker, suffix, ok := strings.Cut(name, ".path"); ok {
			sum := sha256.Sum256([]byte(strings.Replace(strings.Fields(then.After[marker+".path"])[1], released.Root, s.root, 1)))
			name = fmt.Sprintf("%s/%x.path%s", filepath.Dir(name), sum[:16], suffix)
		}
		s.write(name, strings.ReplaceAll(content, released.Root, s.root))
	}
	t.Log("Its own bundle restarts nothing, and one of today takes its place.")
	s.install([]byte(then.After["/etc/latchkey/registry.bundle"]))
	s.equal("restarts", 0, len(s.restarts()))
	s.install(everything().Bundle(t))
	s.equal("what containerd loads", everythingLoaded(s), s.load(configFile))
	s.equal("the old folder for CAs is left", false, s.has(hostsDir+"/_latchkey"))
	s.install((&node.Bundle{Name: "registry"}).Encode())

	now := map[string]string{}
	s.walk(func(name string, _ fs.FileInfo) { now[name] = s.read(name) })
	delete(now, "/etc/latchkey/registry.bundle")
	then.WantRestored(t, now)
}

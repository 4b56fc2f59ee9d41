//go:build linux

package linux_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// dialect is a release line of containerd with a version of its config.
type dialect struct{ containerd, version, cri string }

var dialects = []dialect{{containerd1, "2", criV2}, {containerd2, "2", criV2}, {containerd2, "3", criV3}, {containerd2, "4", criV3}}

func (d dialect) String() string { return d.containerd + " with version " + d.version }

func (d dialect) fill(config string) string {
	return strings.NewReplacer("VERSION", d.version, "CRI", d.cri).Replace(config)
}

const plainConfig = "version = VERSION\n\n# The image's own.\n[CRI]\n  max_concurrent_downloads = 7\n"

func everythingLoaded(s *scratch) loaded {
	l := loaded{
		Logins:     map[string]string{private: "ann:" + marker, "registry-1.docker.io": "hub:" + marker, "mirror.example.com": "mia:" + marker},
		ConfigPath: s.root + hostsDir,
		Sandbox:    pause,
		Streams:    7,
	}
	// It takes the mirror's login from hosts.toml.
	if strings.Contains(s.containerd, containerd2) {
		delete(l.Logins, "mirror.example.com")
	}
	return l
}

func TestAConfigInReadOnlyUsrIsCopied(t *testing.T) {
	t.Parallel()
	const (
		vendor = "/usr/share/containerd/config.toml"
		copied = "/etc/containerd/latchkey.toml"
		dropIn = "/etc/systemd/system/containerd.service.d/zz-latchkey.conf"
	)
	unit := func(config string) string {
		return "ExecStart={ path=/usr/bin/containerd ; argv[]=/usr/bin/containerd --config " + config + " -l info ; ignore_errors=no }\n" +
			"Environment=A=b CONTAINERD_CONFIG=" + vendor + "\n"
	}
	for _, word := range []string{vendor, "${CONTAINERD_CONFIG}"} {
		t.Run(word, func(t *testing.T) {
			t.Parallel()
			s := newScratch(t, containerd1)
			s.write(vendor, dialects[0].fill(plainConfig))
			s.setState("unit", unit(word))
			bundle := everything().Bundle(t)
			s.install(bundle)
			s.equal("what containerd loads", everythingLoaded(s), s.load(copied))
			s.equal("the vendor's file", dialects[0].fill(plainConfig), s.read(vendor))
			s.equal("the drop-in", "[Service]\nExecStart=\nExecStart=/usr/bin/containerd --config "+s.root+copied+" -l info\n", s.read(dropIn))
			s.must(os.Remove(filepath.Join(s.outside, "reloaded")))

			s.setState("unit", unit(s.root+copied))
			s.install(bundle)
			s.equal("restarts", 1, len(s.restarts()))
			s.install(emptyBundle)
			s.equal("the copy or the drop-in is left", false, s.has(copied) || s.has(dropIn))
			s.equal("restarts", 2, len(s.restarts()))
		})
	}
}

func TestALinkedConfigStaysALink(t *testing.T) {
	t.Parallel()
	s := newScratch(t, containerd2)
	s.write("/etc/containerd/real.toml", dialects[2].fill(plainConfig))
	s.must(os.Symlink("real.toml", s.root+configFile))
	s.install(oneLogin("").Bundle(t))
	s.equal("logins", oneLogin("").Logins, s.load("/etc/containerd/real.toml").Logins)
}

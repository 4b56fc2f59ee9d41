//go:build linux

package linux_test

import (
	"bytes"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	done    = "latchkey: done"
	pending = "latchkey: done, restart pending"
)

func newPlainNode(t *testing.T) *scratch {
	t.Helper()
	s := newScratch(t, containerd2)
	s.write(configFile, dialects[2].fill(plainConfig))
	return s
}

func TestASecondRunChangesAndRestartsNothing(t *testing.T) {
	t.Parallel()
	s := newPlainNode(t)
	s.write(loginsFile, `{"auths":{"`+private+`":{"auth":"YTpi"},"quay.io":{"auth":"YTpi"}}}`)
	bundle := everything().Bundle(t)
	s.install(bundle)
	before := map[string]fs.FileInfo{}
	s.walk(func(name string, info fs.FileInfo) { before[name] = info })

	s.install(bundle)
	s.expect(done, "--live", bundle)
	s.walk(func(name string, info fs.FileInfo) {
		if old := before[name]; old == nil || !os.SameFile(old, info) || !old.ModTime().Equal(info.ModTime()) {
			t.Errorf("%s was written again", name)
		}
	})
	s.equal("restarts", []string{"containerd"}, s.restarts())
}

func TestOnlyRootCanReadWhatTheInstallerWrites(t *testing.T) {
	t.Parallel()
	s := newPlainNode(t)
	bundle := everything().Bundle(t)
	s.write(loginsFile, "{}")
	s.write("/etc/latchkey/registry.bundle", string(bundle))
	s.install(bundle)
	s.walk(func(name string, info fs.FileInfo) { s.equal("the mode of "+name, fs.FileMode(0o600), info.Mode()) })
	s.equal("the kept bundle", string(bundle), s.read("/etc/latchkey/registry.bundle"))
}

func TestNoSecretIsAnArgumentOfAProgram(t *testing.T) {
	t.Parallel()
	s := newPlainNode(t)
	for _, name := range nodeTools {
		s.setState(name, "#!/bin/sh\necho \"$0 $*\" >>\"$LATCHKEY_ROOT/calls\"\nexec "+s.path+"/"+name+" \"$@\"\n")
	}
	bundle := everything().Bundle(t)
	s.install(bundle)
	secrets := []string{marker, encode("ann:" + marker)}
	for _, word := range strings.Fields(string(bundle)) {
		if len(word) > 100 {
			secrets = append(secrets, word)
		}
	}
	calls := s.read("/calls")
	s.equal("the calls were recorded", true, strings.Contains(calls, "base64 -d"))
	for _, secret := range secrets {
		s.equal("an argument holds "+secret, false, strings.Contains(calls, secret))
	}
}

func TestEveryFileComesBackIfContainerdDoesNot(t *testing.T) {
	t.Parallel()
	s := newPlainNode(t)
	s.install(oneLogin("").Bundle(t))
	s.setState("poison", "registry-1.docker.io\n")
	s.refuse("containerd did not come back", fileBundle("/etc/a", "one"), everything().Bundle(t))
	s.equal("restarts", 3, len(s.restarts()))
	s.equal("an empty hosts folder is left", false, s.has(hostsDir+"/docker.io"))
	s.expect(done, "--live", oneLogin("").Bundle(t))
}

func TestARollbackThatFailsSaysSoAndIsFinishedByTheNextRun(t *testing.T) {
	t.Parallel()
	s, old := newPlainNode(t), oneLogin("old").Bundle(t)
	s.install(old)
	before := s.files()
	// The new config keeps containerd from starting, and then the kubelet's file cannot be moved.
	s.setState("poison", marker+"new\n")
	s.setState("mv", "#!/bin/sh\ncase $3 in */config.json) [ -e \"$SERVICES/containerd.active\" ] || exit 1 ;; esac\nexec "+s.path+"/mv \"$@\"\n")
	if last, _ := s.run("", oneLogin("new").Bundle(t)); !strings.Contains(last, "could not be put back as it was: "+s.root+loginsFile) || !s.has("/etc/latchkey/undo") {
		t.Errorf("got %q, or the backups are gone", last)
	}
	s.install(fileBundle("/etc/a", ""))
	s.equal("the kubelet's file", before[loginsFile], s.files()[loginsFile])
}

func TestAStandaloneScriptPassesItsArgumentsOn(t *testing.T) {
	t.Parallel()
	s := newPlainNode(t)
	b, err := node.ParseBundle(oneLogin("").Bundle(t))
	s.must(err)
	s.installer = node.LinuxStandaloneScript(b)
	s.must(os.Symlink(programs.Path(t, "mktemp"), s.outside+"/mktemp"))
	s.must(os.Symlink(s.shell, s.outside+"/sh"))
	s.expect(pending, "--live")
	s.expect(done, "")
	s.equal("the logins", oneLogin("").Logins, s.load(configFile).Logins)
}

func TestARealContainerdWhoseCRIPluginFailsIsPutBack(t *testing.T) {
	t.Parallel()
	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		n := realnode.Start(t, realnode.Options{Containerd: containerd})
		n.WriteFile("/etc/latchkey/install.sh", node.Installer(topology.Linux), 0o700)
		install := func(bundle []byte) realnode.Result {
			n.WriteFile("/etc/latchkey/registry.bundle", bundle, 0o600)
			return n.Run("sh", "/etc/latchkey/install.sh", "/etc/latchkey/registry.bundle")
		}
		if result := install(everything().Bundle(t)); result.ExitCode != 0 {
			t.Fatal(result)
		}
		good := n.MustRun("cat", configFile)

		// "config dump" takes any string here, and only the running plugin refuses it.
		bad := &node.Bundle{Name: "registry"}
		bad.Add(node.ContainerdKeyRecord, node.ConfigVersion2, "["+criV2+"]", "image_pull_progress_timeout", "'soon'")
		bad.Add(node.ContainerdKeyRecord, node.ConfigVersion3, "["+criV3+"]", "image_pull_progress_timeout", "'soon'")
		result := install(bad.Encode())
		if result.ExitCode == 0 || !strings.HasSuffix(result.Stdout, "with the new settings. See: journalctl -u containerd\n") {
			t.Errorf("the installer gave %v", result)
		}
		if n.MustRun("cat", configFile) != good || n.MainPID("containerd") == 0 {
			t.Error("containerd is not running with the last good config")
		}
	})
}

// The published Flatcar classes give kubeadm.service, which runs the installer, Requires=containerd.service.
func TestARestartSparesTheUnitThatRunsTheInstaller(t *testing.T) {
	t.Parallel()
	s := newPlainNode(t)
	s.setState("required-by-caller", "")
	s.install(oneLogin("").Bundle(t))
	s.equal("restarts", []string{"containerd"}, s.restarts())
}

func TestACAStaysUntilRKE2HasStoppedNamingIt(t *testing.T) {
	t.Parallel()
	const (
		ca    = "/etc/rancher/rke2/latchkey/registry.example.com_5000_.crt"
		hosts = "/var/lib/rancher/rke2/agent/etc/containerd/certs.d/" + private + "/hosts.toml"
	)
	s, with, without := newScratch(t, ""), everything(), oneLogin("")
	with.Provider, without.Provider = topology.RKE2, topology.RKE2
	s.install(with.Bundle(t))
	s.setState("rke2-agent.active", "")
	s.write(hosts, `ca = ["`+ca+`"]`)
	s.expect(pending, "--live", without.Bundle(t))
	s.equal("the CA is there before the restart", true, s.has(ca))

	s.setState("starts", "rke2-agent\n")
	s.write(hosts, "")
	s.expect(done, "--live", without.Bundle(t))
	s.equal("the CA is there after the restart", false, s.has(ca))
}

func TestALiveRunRestartsOnlyWhenAllowed(t *testing.T) {
	t.Parallel()
	s := newPlainNode(t)
	old, rotated := oneLogin("1").Bundle(t), oneLogin("2").Bundle(t)
	s.install(old)

	s.expect(pending, "--live", rotated)
	s.equal("the kubelet's logins", oneLogin("2").Logins, s.kubeletLogins())
	s.expect(pending, "--live", rotated)
	s.expect(done, "--live", old)
	s.expect(pending, "--live", rotated)
	s.equal("restarts", 1, len(s.restarts()))

	s.expect(done, "--live --restart-containerd", rotated)
	s.equal("restarts", 2, len(s.restarts()))

	s.expect(pending, "--live", old)
	s.setState("starts", "containerd\ncontainerd\nreboot\n")
	s.expect(done, "--live", old)
}

func TestANewCANeedsNoRestartAndTheNodesOwnHostsFileComesBack(t *testing.T) {
	t.Parallel()
	s := newPlainNode(t)
	const hosts = hostsDir + "/docker.io/hosts.toml"
	s.write(hosts, "# the node's own\n")
	s.install(everything().Bundle(t))
	const ca = "/etc/latchkey/tls/registry.example.com_5000_.crt"
	first := s.read(ca)
	s.expect(done, "--live", everything().Bundle(t))
	s.equal("the CA is the old one", false, s.read(ca) == first)
	s.equal("the mirror is set", true, strings.Contains(s.read(hosts), "mirror.example.com"))

	s.install(oneLogin("").Bundle(t))
	s.equal("the node's own file", "-rw-r--r-- # the node's own\n", s.files()[hosts])
	s.equal("the CA is left", false, s.has(ca))
}

func TestAnRKE2NodeNeedsNoContainerd(t *testing.T) {
	t.Parallel()
	const registries = "/etc/rancher/rke2/registries.yaml"
	s := newScratch(t, "")
	s.write(registries, "mirrors: {}\n")
	w := everything()
	w.Provider = topology.RKE2
	s.install(w.Bundle(t))
	s.equal("registries.yaml has the mirror's login", true, strings.Contains(s.read(registries), `username: "mia"`))
	s.equal("containerd was set up", false, s.has("/etc/containerd"))
	s.equal("restarts", 0, len(s.restarts()))

	s.setState("rke2-agent.active", "")
	w.Logins[private] += "2"
	s.expect(pending, "--live", w.Bundle(t))
	s.expect(done, "--live --restart-containerd", emptyBundle)
	s.equal("restarts", []string{"rke2-agent"}, s.restarts())
	s.equal("registries.yaml after removal", "mirrors: {}\n", s.read(registries))
}

func TestARestartOfRKE2ThatNeverEndsIsGivenUp(t *testing.T) {
	t.Parallel()
	s, w := newScratch(t, ""), oneLogin("")
	w.Provider = topology.RKE2
	s.setState("rke2-agent.active", "")
	s.setState("hang", "")
	s.setState("timeout", "#!/bin/sh\nshift\nexec '"+programs.Path(t, "timeout")+"' 5 \"$@\"\n")
	if last, err := s.run("--live --restart-containerd", w.Bundle(t)); err == nil || !strings.Contains(last, "rke2-agent did not come back") {
		t.Errorf("got %q, %v", last, err)
	}
	s.equal("registries.yaml exists", false, s.has("/etc/rancher/rke2/registries.yaml"))
	s.equal("restarts", []string{"rke2-agent", "rke2-agent"}, s.restarts())
}

func TestANodeWithoutContainerdIsRefused(t *testing.T) {
	t.Parallel()
	newScratch(t, "").refuse("containerd is not on this node", oneLogin("").Bundle(t))
}

func TestADamagedBundleChangesNothing(t *testing.T) {
	t.Parallel()
	good := fileBundle("/etc/a", "one")
	for name, tc := range map[string]struct {
		bundle []byte
		words  string
	}{
		"cut short":       {good[:len(good)-5], "cut short"},
		"empty":           {nil, "not a Latchkey bundle"},
		"a newer format":  {bytes.Replace(good, []byte(" 1 "), []byte(" 2 "), 1), "not a Latchkey bundle"},
		"an unknown kind": {bytes.Replace(good, []byte("file "), []byte("link "), 1), "line 2 "},
		"not base64":      {bytes.Replace(good, []byte(encode("one")), []byte("!"), 1), "line 2 "},
		"a missing field": {bytes.Replace(good, []byte(" "+encode("one")), nil, 1), "line 2 "},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newScratch(t, "").refuse(tc.words, good, tc.bundle)
		})
	}
	t.Run("none at all", func(t *testing.T) {
		t.Parallel()
		newScratch(t, "").refuse("usage")
	})
}

func TestTheNodesOwnLoginsAreKept(t *testing.T) {
	t.Parallel()
	entry := func(key, login string) string { return `"` + key + `": {"auth": "` + encode(login) + `"}` }
	own := "\ufeff{\r\n\t\"HttpHeaders\": {\"a\": [1, \"\\\"}\", null]},\r\n\t\"auths\": {" + strings.Join([]string{
		entry("quay.io", "q:1"),
		entry(private+"/team", "team:12"),
		entry(`https:\/\/Registry.example.com:5000/v1/`, "stale:123"),
		entry("https://index.docker.io/v1/", "origin:1"),
		entry("*.io", "glob:1"),
		entry("broken.example.com", "no colon"),
	}, ",\r\n") + "}}"

	s := newPlainNode(t)
	s.write(loginsFile, own)
	s.install(everything().Bundle(t))
	s.equal("logins", map[string]string{
		"quay.io": "q:1", private + "/team": "team:12", private: "ann:" + marker, "mirror.example.com": "mia:" + marker,
	}, s.kubeletLogins())

	all := oneLogin("")
	all.Mirrors = []v1alpha1.Mirror{{Registry: "*", Endpoints: []v1alpha1.MirrorEndpoint{{URL: "https://mirror.example.com"}}}}
	s.install(all.Bundle(t))
	s.equal("logins that a mirror for all registries would get", map[string]string{}, s.kubeletLogins())

	s.install(emptyBundle)
	s.equal("logins after removal", map[string]string{
		"quay.io": "q:1", private + "/team": "team:12", "https://Registry.example.com:5000/v1/": "stale:123",
		"https://index.docker.io/v1/": "origin:1", "*.io": "glob:1", "broken.example.com": "no colon",
	}, s.kubeletLogins())
	s.equal("other members are kept", true, strings.Contains(s.read(loginsFile), `"HttpHeaders": {"a":[1,"\"}",null]}`))
}

func TestABrokenConfigJSONIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	for _, content := range []string{`{"auths":{"a":{"auth":"` + marker, `[]`, `{"auths":{},}`, `{} {}`, marker} {
		s := newPlainNode(t)
		s.write(loginsFile, content)
		s.refuse("is not a JSON object", oneLogin("").Bundle(t))
	}
}

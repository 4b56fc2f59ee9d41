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
	bundle := everything().bundle(t)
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
	bundle := everything().bundle(t)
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
	bundle := everything().bundle(t)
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
	s.install(oneLogin("").bundle(t))
	s.setState("poison", "mirror.example.com\n")
	s.refuse("containerd did not come back", fileBundle("/etc/a", "one"), everything().bundle(t))
	s.equal("restarts", 3, len(s.restarts()))
	s.equal("an empty hosts folder is left", false, s.has(hostsDir+"/docker.io"))
	s.expect(done, "--live", oneLogin("").bundle(t))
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
		if result := install(everything().bundle(t)); result.ExitCode != 0 {
			t.Fatal(result)
		}
		good := n.MustRun("cat", configFile)

		// "config dump" takes any string here, and only the running plugin refuses it.
		bad := &node.Bundle{Name: "registry"}
		bad.Add(node.ContainerdKeyRecord, node.ConfigVersion2, "["+criV2+"]", "image_pull_progress_timeout", "'soon'")
		bad.Add(node.ContainerdKeyRecord, node.ConfigVersion3, "["+criV3+"]", "image_pull_progress_timeout", "'soon'")
		result := install(bad.Encode())
		if result.ExitCode == 0 || !strings.HasSuffix(result.Stdout, "put back. See: journalctl -u containerd\n") {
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
	s.install(oneLogin("").bundle(t))
	s.equal("restarts", []string{"containerd"}, s.restarts())
}

func TestACAStaysUntilRKE2HasStoppedNamingIt(t *testing.T) {
	t.Parallel()
	const (
		ca    = "/etc/rancher/rke2/latchkey/registry.example.com_5000_.crt"
		hosts = "/var/lib/rancher/rke2/agent/etc/containerd/certs.d/" + private + "/hosts.toml"
	)
	s, with, without := newScratch(t, ""), everything(), oneLogin("")
	with.provider, without.provider = topology.RKE2, topology.RKE2
	s.install(with.bundle(t))
	s.setState("rke2-agent.active", "")
	s.write(hosts, `ca = ["`+ca+`"]`)
	s.expect(pending, "--live", without.bundle(t))
	s.equal("the CA is there before the restart", true, s.has(ca))

	s.setState("starts", "rke2-agent\n")
	s.write(hosts, "")
	s.expect(done, "--live", without.bundle(t))
	s.equal("the CA is there after the restart", false, s.has(ca))
}

func TestALiveRunRestartsOnlyWhenAllowed(t *testing.T) {
	t.Parallel()
	s := newPlainNode(t)
	old, rotated := oneLogin("1").bundle(t), oneLogin("2").bundle(t)
	s.install(old)

	s.expect(pending, "--live", rotated)
	s.equal("the kubelet's logins", oneLogin("2").logins, s.kubeletLogins())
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
	s.install(everything().bundle(t))
	const ca = hostsDir + "/_latchkey/registry.example.com_5000_.crt"
	first := s.read(ca)
	s.expect(done, "--live", everything().bundle(t))
	s.equal("the CA is the old one", false, s.read(ca) == first)
	s.equal("the mirror is set", true, strings.Contains(s.read(hosts), "mirror.example.com"))

	s.install(oneLogin("").bundle(t))
	s.equal("the node's own file", "-rw-r--r-- # the node's own\n", s.files()[hosts])
	s.equal("the CA is left", false, s.has(ca))
}

func TestAnRKE2NodeNeedsNoContainerd(t *testing.T) {
	t.Parallel()
	const registries = "/etc/rancher/rke2/registries.yaml"
	s := newScratch(t, "")
	s.write(registries, "mirrors: {}\n")
	w := everything()
	w.provider = topology.RKE2
	s.install(w.bundle(t))
	s.equal("registries.yaml has the mirror's login", true, strings.Contains(s.read(registries), `username: "mia"`))
	s.equal("containerd was set up", false, s.has("/etc/containerd"))
	s.equal("restarts", 0, len(s.restarts()))

	s.setState("rke2-agent.active", "")
	w.logins[private] += "2"
	s.expect(pending, "--live", w.bundle(t))
	s.expect(done, "--live --restart-containerd", emptyBundle)
	s.equal("restarts", []string{"rke2-agent"}, s.restarts())
	s.equal("registries.yaml after removal", "mirrors: {}\n", s.read(registries))
}

func TestARestartOfRKE2ThatNeverEndsIsGivenUp(t *testing.T) {
	t.Parallel()
	s, w := newScratch(t, ""), oneLogin("")
	w.provider = topology.RKE2
	s.setState("rke2-agent.active", "")
	s.setState("hang", "")
	s.setState("timeout", "#!/bin/sh\nshift\nexec '"+programs.Path(t, "timeout")+"' 5 \"$@\"\n")
	if last, err := s.run("--live --restart-containerd", w.bundle(t)); err == nil || !strings.Contains(last, "rke2-agent did not come back") {
		t.Errorf("got %q, %v", last, err)
	}
	s.equal("registries.yaml exists", false, s.has("/etc/rancher/rke2/registries.yaml"))
	s.equal("restarts", []string{"rke2-agent", "rke2-agent"}, s.restarts())
}

func TestANodeWithoutContainerdIsRefused(t *testing.T) {
	t.Parallel()
	newScratch(t, "").refuse("containerd is not on this node", oneLogin("").bundle(t))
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
	s.install(everything().bundle(t))
	s.equal("logins", map[string]string{
		"quay.io": "q:1", private + "/team": "team:12", private: "ann:" + marker, "mirror.example.com": "mia:" + marker,
	}, s.kubeletLogins())

	all := oneLogin("")
	all.Mirrors = []v1alpha1.Mirror{{Registry: "*", Endpoints: []v1alpha1.MirrorEndpoint{{URL: "https://mirror.example.com"}}}}
	s.install(all.bundle(t))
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
		s.refuse("is not a JSON object", oneLogin("").bundle(t))
	}
}

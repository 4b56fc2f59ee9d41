package realnode_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

func TestANodeIsCutOffFromTheHost(t *testing.T) {
	t.Parallel()
	shared, private := t.TempDir(), t.TempDir()
	n := realnode.Start(t, realnode.Options{NoSandboxImage: true, Shared: []string{shared}})

	// None of these writes to anything that it asks about.
	for name, script := range map[string]string{
		"its only interface is the loopback":  `[ "$(ls /sys/class/net)" = lo ]`,
		"it has no route":                     `[ "$(sed 1d /proc/net/route)" = "" ]`,
		"it does not see the test's files":    `[ ! -e ` + private + ` ]`,
		"the host's programs are read-only":   `[ ! -w "$(readlink /usr/local/bin/containerd)" ]`,
		"the kernel's settings are read-only": `grep -q ' /proc/sys ro,' /proc/self/mountinfo && grep -q ' /sys ro,' /proc/self/mountinfo`,
		"the kubelet's sysctls are stand-ins": `[ "$(stat -f -c %T /proc/sys/kernel/panic /proc/sys/vm/panic_on_oom | uniq)" = tmpfs ]`,
		"its disk is not written to":          `[ "$(stat -f -c %T /etc /usr /var/lib /opt | uniq)" = overlayfs ]`,
		"systemd is its first process":        `[ "$(cat /proc/1/comm)" = systemd ] && systemctl is-system-running`,
	} {
		if result := n.Run("sh", "-c", script); result.ExitCode != 0 {
			t.Errorf("not true that %s: %s", name, result)
		}
	}

	n.MustRun("touch", filepath.Join(shared, "note"))
	if _, err := os.Stat(filepath.Join(shared, "note")); err != nil {
		t.Errorf("a file written to a shared folder: %v", err)
	}
}

func TestSystemdRunsTheRealContainerd(t *testing.T) {
	t.Parallel()
	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		n := realnode.Start(t, realnode.Options{Containerd: containerd, NoSandboxImage: true})
		want := " " + strings.TrimPrefix(string(containerd), "containerd-") + "."
		if version := n.MustRun("ctr", "version"); strings.Count(version, want) != 2 {
			t.Errorf("client and server are not both of %s:\n%s", containerd, version)
		}

		before := n.MainPID("containerd")
		n.MustRun("sh", "-c", "systemctl restart containerd && systemctl is-active --quiet containerd")
		if after := n.MainPID("containerd"); after == before || after == 0 {
			t.Errorf("containerd was process %d before a restart and %d after", before, after)
		}

		n.WriteFile(realnode.ContainerdConfigFile, []byte("not TOML"), 0o644)
		for _, verb := range []string{"restart", "is-active"} {
			if result := n.Run("sh", "-c", "systemctl "+verb+" containerd"); result.ExitCode == 0 {
				t.Errorf("%s succeeds with a broken config", verb)
			}
		}
	})
}

func TestAKubeletPullsFromWhatIsRoutedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	realnode.Require(t)
	cluster, err := sandboxtest.Start(t, sandbox.Options{NoCAPI: true, NoSimulator: true, NoLatchkey: true}).SharedWorkload()
	sandboxtest.Must(t, err)
	join, err := cluster.JoinData(t.Context())
	sandboxtest.Must(t, err)
	registry, err := testregistry.Start(testregistry.Options{Names: []string{"registry.example.com"}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(registry.Close)
	registry.MakePublic("app")
	if err := registry.Push("app:1"); err != nil {
		t.Fatal(err)
	}

	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		settings := hostSettings(t)
		var cgroups []string
		t.Cleanup(func() {
			if diff := cmp.Diff(settings, hostSettings(t)); diff != "" {
				t.Errorf("the host's settings changed:\n%s", diff)
			}
			for _, dir := range cgroups {
				if _, err := os.Stat(dir); err == nil {
					t.Errorf("the cgroup %s is left", dir)
				}
			}
		})

		n := realnode.Start(t, realnode.Options{
			Containerd: containerd, TrustedCAs: registry.CA().PEM(), UserData: join,
			Routes: map[string]string{"registry.example.com": registry.Addr(), cluster.Link.Addr(): cluster.Link.Addr()},
		})
		n.WaitReady(cluster.Config)
		if cgroups = cgroupsOf(n.Name); len(cgroups) == 0 {
			t.Error("the node has no cgroup under its name")
		}
		if err := n.Pull("registry.example.com/app:1"); err != nil {
			t.Error(err)
		}
		for image, want := range map[string]string{
			"registry.example.com:5000/app:1": "connection refused",
			"other.example.com/app:1":         "no such host",
		} {
			if err := n.Pull(image); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("pulling %s: %v, want %q", image, err, want)
			}
		}
	})
}

func hostSettings(t *testing.T) map[string]string {
	t.Helper()
	settings := map[string]string{}
	for _, name := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
		"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes", "kernel/hostname",
	} {
		value, err := os.ReadFile("/proc/sys/" + name)
		if err != nil {
			t.Fatal(err)
		}
		settings[name] = string(value)
	}
	return settings
}

func cgroupsOf(node string) []string {
	var dirs []string
	// Other cgroups come and go during the walk, so its errors mean nothing.
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ os.DirEntry, _ error) error {
		if strings.HasPrefix(filepath.Base(path), "realnode-"+node) {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

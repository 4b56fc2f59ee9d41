//go:build linux

package installers_test

import (
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/test/wish"
	"github.com/capi-latchkey/latchkey/topology"
)

// testNode is a Linux or a Windows node whose containerd runs.
type testNode struct {
	t    *testing.T
	os   topology.OS
	line realnode.Containerd
	// dir is containerd's folder, as the node spells it. ca is a private one.
	dir string
	ca  *testregistry.CA

	// One of these is set.
	linux   *realnode.Node
	windows *realnode.Windows
}

func startNode(t *testing.T, system topology.OS, line realnode.Containerd) *testNode {
	t.Helper()
	ca, err := testregistry.NewCA()
	must(t, err)
	n := &testNode{t: t, os: system, line: line, ca: ca, dir: "/etc/containerd"}
	if system == topology.Windows {
		n.dir, n.windows = "C:/Program Files/containerd", realnode.StartWindows(t, realnode.WindowsOptions{Containerd: line})
	} else {
		n.linux = realnode.Start(t, realnode.Options{Containerd: line, NoSandboxImage: true, Files: map[string]string{
			// A test restarts containerd more often than systemd allows.
			"/etc/systemd/system/containerd.service.d/test.conf": "[Unit]\nStartLimitIntervalSec=0\n",
		}})
	}
	n.writePath(node.Dir(system)+"/install.ps1", string(node.Installer(system)))
	return n
}

func onNodes(t *testing.T, story func(*testing.T, *testNode)) {
	t.Helper()
	for _, system := range systems {
		for _, line := range lines {
			t.Run(string(system)+"/"+string(line), func(t *testing.T) {
				t.Parallel()
				story(t, startNode(t, system, line))
			})
		}
	}
}

func (n *testNode) writePath(path, content string) {
	n.t.Helper()
	if n.windows != nil {
		n.windows.WriteFile(path, []byte(content))
	} else {
		n.linux.WriteFile(path, []byte(content), 0o644)
	}
}

// write is that of scratch.
func (n *testNode) write(name, content string) {
	n.t.Helper()
	n.writePath(n.dir+"/"+name, strings.ReplaceAll(content, "DIR", n.dir))
}

// shell runs a script of sh in containerd's folder. $STATE is the installer's.
func (n *testNode) shell(script string) string {
	n.t.Helper()
	if n.windows != nil {
		return n.windows.Shell(`STATE=$PWD/ProgramData/latchkey; cd "Program Files/containerd"; ` + script)
	}
	return n.linux.MustRun("sh", "-ec", "STATE=/etc/latchkey; cd /etc/containerd; "+script)
}

// run gives the installer a bundle. A live run may restart nothing.
func (n *testNode) run(bundle []byte, live bool) string {
	n.t.Helper()
	script := node.Dir(n.os) + "/install.ps1"
	n.writePath("/run/next.bundle", string(bundle))
	if n.windows != nil {
		flag := map[bool]string{true: " -Live"}[live]
		return checked(n.t, n.windows.Run("powershell.exe -NoProfile -NonInteractive -File "+script+flag+" C:/run/next.bundle").Stdout)
	}
	flag := map[bool]string{true: " --live"}[live]
	return checked(n.t, n.linux.Run("sh", "-c", "sh "+script+flag+" /run/next.bundle 2>&1").Stdout)
}

func (n *testNode) bundle(w wish.Wish) []byte {
	n.t.Helper()
	w.OS, w.CA = n.os, n.ca
	return w.Bundle(n.t)
}

func (n *testNode) install(w wish.Wish) {
	n.t.Helper()
	if output := n.run(n.bundle(w), false); !isDone(output) {
		n.t.Fatal(output)
	}
}

func (n *testNode) route(address, server string) {
	n.t.Helper()
	if n.windows != nil {
		n.windows.Route(address, server)
	} else {
		n.linux.Route(address, server)
	}
}

// serve starts a registry that holds app:1 and other:1, with a certificate of the private CA. It routes nothing to it.
func (n *testNode) serve(host string, opts testregistry.Options) *testregistry.Registry {
	n.t.Helper()
	opts.Names, opts.CA = strings.Split(host, ":")[:1], n.ca
	r, err := testregistry.Start(opts)
	must(n.t, err)
	n.t.Cleanup(r.Close)
	for _, image := range []string{"app:1", "other:1"} {
		if n.windows != nil {
			must(n.t, r.PushBare(image))
		} else {
			must(n.t, r.Push(image))
		}
	}
	return r
}

// servePublic is serve for a registry that the node reaches, and that asks for no login.
func (n *testNode) servePublic(host string, opts testregistry.Options) *testregistry.Registry {
	n.t.Helper()
	r := n.serve(host, opts)
	r.MakePublic("app", "other")
	n.route(host, r.Addr())
	return r
}

func (n *testNode) pull(image string) error {
	n.t.Helper()
	if n.windows != nil {
		return n.windows.Pull(image)
	}
	return n.linux.PullWithoutKubelet(image)
}

// wantPull wants the image to come from one server, and the others to get no request for it.
func (n *testNode) wantPull(image string, from *testregistry.Registry, others ...*testregistry.Registry) {
	n.t.Helper()
	count := func(list ...*testregistry.Registry) (requests int) {
		for _, r := range list {
			requests += len(r.Requests())
		}
		return requests
	}
	served, asked := count(from), count(others...)
	if err := n.pull(image); err != nil || count(from) == served || count(others...) != asked {
		n.t.Errorf("pulling %s: %v. The right server got %d requests, and the others %d", image, err, count(from)-served, count(others...)-asked)
	}
}

func (n *testNode) wantNoPull(image, words string) {
	n.t.Helper()
	if err := n.pull(image); err == nil || !strings.Contains(err.Error(), words) {
		n.t.Errorf("pulling %s: got %v, want a failure with %q", image, err, words)
	}
}

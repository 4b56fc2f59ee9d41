// Package realnode runs a node for a test, inside namespaces of its own. Use it when a test must show what
// the real programs do with a node's files.
//
// Start boots Linux: systemd, cloud-init, kubeadm, the kubelet, containerd and runc. StartWindows runs
// the Windows builds of PowerShell and containerd under Wine. Both keep their changes in memory, and have
// no route out: they reach only the servers that the test routes to them.
//
// It needs root. It leaves nothing behind, even if the test crashes.
package realnode

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
)

// Containerd is a release line of containerd.
type Containerd string

// The release lines that "make tools" builds.
const (
	Containerd1 Containerd = "containerd-1"
	Containerd2 Containerd = "containerd-2"
)

// ForEachContainerd runs the test once for each release line, in parallel.
func ForEachContainerd(t *testing.T, test func(t *testing.T, containerd Containerd)) {
	t.Helper()
	for _, containerd := range []Containerd{Containerd1, Containerd2} {
		t.Run(string(containerd), func(t *testing.T) {
			t.Parallel()
			test(t, containerd)
		})
	}
}

// Tools says which programs a script finds as awk, sh, sed and the like.
type Tools string

// The kinds of Tools. Mawk and Gawk come with dash and GNU's other programs.
const (
	Mawk    Tools = "mawk"
	Gawk    Tools = "gawk"
	BusyBox Tools = "busybox"
)

// Options describe a Linux node and the image that it starts from. The zero value resembles image-builder's.
type Options struct {
	// Name is the host name and the Node's name. The default is a random one.
	Name string
	// UserData is a cloud-config for cloud-init, or an Ignition file for Flatcar. Without it the kubelet never starts.
	UserData []byte
	// Routes are in place before the node boots. See Route.
	Routes map[string]string

	// Flatcar makes /usr read-only, with containerd and its config in it, and leaves out cloud-init.
	Flatcar bool
	// Tools defaults to Mawk.
	Tools Tools
	// Containerd defaults to Containerd2.
	Containerd Containerd
	// ContainerdConfig defaults to Containerd.Config.
	ContainerdConfig string
	// KubeletFlags are the image's own, which come after kubeadm's.
	KubeletFlags []string
	// TrustedCAs, in PEM, are all that the operating system trusts.
	TrustedCAs []byte
	// NoSandboxImage leaves SandboxImage out of containerd's store.
	NoSandboxImage bool
	// ACRProvider installs acr-credential-provider where image-builder does. See IdentityAddress.
	ACRProvider bool
	// Files are further files of the image.
	Files map[string]string
	// Shared are folders of the test that the node may read and write, under the same paths.
	Shared []string
}

// Node is a running Linux machine.
type Node struct {
	*machine
	client kubernetes.Interface
}

// Start boots a node, and returns when systemd has finished: the user data has then run, for better or
// worse. The node ends with the test, and prints its logs if that failed.
func Start(t testing.TB, opts Options) *Node {
	t.Helper()
	opts.Containerd, opts.Tools = cmp.Or(opts.Containerd, Containerd2), cmp.Or(opts.Tools, Mawk)
	h := hardware{Name: opts.Name, Disk: requireDisk(t, "linux"), Shared: opts.Shared, Init: []string{"/sbin/init"}}
	if opts.Flatcar {
		h.Init = []string{"/bin/sh", "-c", "mount -o rbind,ro /usr /usr && exec /sbin/init"}
	}
	var links map[string]string
	links, h.ReadOnly = findPrograms(t, opts)
	n := &Node{machine: assemble(t, h, opts.Routes)}
	for name, target := range links {
		n.link(name, target)
	}
	n.installImage(opts)
	n.attachUserData(opts)

	n.powerOn()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the first boot of %s:\n%s", n.Name, n.BootLog())
			for _, unit := range []string{"containerd", "kubelet"} {
				t.Logf("the end of the log of %s on %s:\n%s", unit, n.Name, n.journal("--lines=25", "--unit="+unit))
			}
		}
	})
	n.waitFor("systemd to finish", func(context.Context) (bool, error) {
		state := n.Run("systemctl", "is-system-running", "--wait")
		return state.Stdout == "running\n" || state.Stdout == "degraded\n", errors.New(state.String())
	})
	return n
}

// MainPID returns the process ID of a unit such as "containerd", or 0 if it is not running. It changes
// with each restart.
func (n *Node) MainPID(unit string) int {
	n.t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(n.MustRun("systemctl", "show", "--property=MainPID", "--value", unit)))
	n.must(err)
	return pid
}

// BootLog returns what the commands of the user data printed.
func (n *Node) BootLog() string {
	n.t.Helper()
	return n.journal("--unit=cloud-final", "--unit=kubeadm")
}

func (n *Node) journal(args ...string) string {
	n.t.Helper()
	n.Run("journalctl", "--sync")
	return n.Run(append([]string{"journalctl", "--output=cat"}, args...)...).Stdout
}

// Package realnode runs a Linux node for a test: real containerd, runc and kubelet, inside
// namespaces of their own. Use it when a test must show what those programs do with a node's files.
//
// The node has a root file system in memory, sees the host's programs read-only, and has no route
// out: it reaches only the servers that the test hands it with Route. Start gives a machine on which
// containerd runs. Boot applies bootstrap data to it, and Join starts its kubelet.
//
// It needs root. It leaves nothing behind, even if the test crashes.
package realnode

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/capi-latchkey/latchkey/test/programs"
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

// Options describe the image that a node starts from. The zero value resembles image-builder's.
type Options struct {
	// Containerd defaults to Containerd2.
	Containerd Containerd
	// ContainerdConfig replaces /etc/containerd/config.toml. The default is Containerd.Config.
	ContainerdConfig string
	// Name is the host name and the Node's name. The default is a random one.
	Name string
	// TrustedCAs, in PEM, are all that the operating system trusts.
	TrustedCAs []byte
	// NoSandboxImage leaves SandboxImage out of containerd's store.
	NoSandboxImage bool
	// ACRProvider installs acr-credential-provider where image-builder does. See IdentityAddress.
	ACRProvider bool
	// Programs are further programs for the node's PATH, by the names that programs.Find takes.
	Programs []string
	// Shared are folders of the test that the node may read and write, under the same paths.
	Shared []string
}

// Node is a running machine. Its methods end the test if the machine itself fails, and return what
// the programs on it report.
type Node struct {
	// Name is the host name, and the name under which the kubelet registers.
	Name string

	t testing.TB
	// pid is the node's first process, as the host numbers it.
	pid int
	// root cannot be left by a symbolic link, so no write through it can reach the host's files.
	root *os.Root

	mu        sync.Mutex
	addresses map[string]string

	kubeletArgs []string
	client      kubernetes.Interface
}

// Require ends the test, with the reason, on a machine that cannot run a node. Start calls it; call
// it earlier to spare a costly set-up.
func Require(t testing.TB) {
	t.Helper()
	programs.SkipIfShort(t)
	if runtime.GOOS != "linux" {
		programs.Unavailable(t, "a real containerd and kubelet need Linux")
	}
	if os.Geteuid() != 0 {
		programs.Unavailable(t, "a real containerd and kubelet need root, to create their namespaces and cgroups: run the test as root")
	}
}

// Start starts a node and its containerd. The node ends with the test, and prints its logs if that failed.
func Start(t testing.TB, opts Options) *Node {
	t.Helper()
	Require(t)
	opts.Containerd = cmp.Or(opts.Containerd, Containerd2)
	n := &Node{
		Name:      cmp.Or(opts.Name, "node-"+strings.ToLower(rand.Text()[:8])),
		t:         t,
		addresses: map[string]string{},
	}
	links := programLinks(t, opts)
	n.powerOn(machine{Name: n.Name, ReadOnly: programFolders(links), Shared: opts.Shared})
	n.serveDNS()
	n.installImage(opts, links)
	n.MustRun("systemctl", "start", "containerd")
	if !opts.NoSandboxImage {
		n.importSandboxImage()
	}
	return n
}

func (n *Node) powerOn(m machine) {
	n.t.Helper()
	spec, err := json.Marshal(m)
	n.must(err)
	keeper, err := keeperCommand(string(spec))
	n.must(err)
	var stderr bytes.Buffer
	keeper.Stderr = &stderr
	power, err := keeper.StdinPipe()
	n.must(err)
	stdout, err := keeper.StdoutPipe()
	n.must(err)
	n.must(keeper.Start())
	n.t.Cleanup(func() {
		_ = power.Close()
		if err := keeper.Wait(); err != nil {
			n.t.Errorf("node %s: %v\n%s", n.Name, err, &stderr)
		}
	})

	// The number comes only once the node has left the host's root file system.
	if _, err := fmt.Fscanln(bufio.NewReader(stdout), &n.pid); err != nil {
		n.t.Fatalf("node %s did not start", n.Name)
	}
	n.root, err = os.OpenRoot(n.proc("root"))
	n.must(err)
	n.t.Cleanup(func() {
		if n.t.Failed() {
			n.printLogs()
		}
		_ = n.root.Close()
	})
}

func (n *Node) proc(name string) string { return "/proc/" + strconv.Itoa(n.pid) + "/" + name }

func (n *Node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("node %s: %v", n.Name, err)
	}
}

// Result is how a command on the node ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// String gives the result for a test's message.
func (r Result) String() string {
	return fmt.Sprintf("exit code %d\n%s%s", r.ExitCode, r.Stdout, r.Stderr)
}

// Run runs a command on the node as root. To set variables, run it through "env".
func (n *Node) Run(args ...string) Result {
	n.t.Helper()
	result, err := call(n.proc("root")+controlSocket, args)
	n.must(err)
	return result
}

// MustRun is Run for a command that has to succeed. It returns the standard output.
func (n *Node) MustRun(args ...string) string {
	n.t.Helper()
	result := n.Run(args...)
	if result.ExitCode != 0 {
		n.t.Fatalf("node %s: %q: %s", n.Name, args, result)
	}
	return result.Stdout
}

// WriteFile writes a file on the node, and the folders above it.
func (n *Node) WriteFile(name string, content []byte, mode fs.FileMode) {
	n.t.Helper()
	n.must(n.root.MkdirAll(inRoot(path.Dir(name)), 0o755))
	n.must(n.root.WriteFile(inRoot(name), content, mode))
	n.must(n.root.Chmod(inRoot(name), mode))
}

// ReadFile reads a file on the node.
func (n *Node) ReadFile(name string) ([]byte, error) { return n.root.ReadFile(inRoot(name)) }

func inRoot(name string) string { return path.Join(".", name) }

// MainPID returns the process ID of "containerd" or "kubelet", or 0 if it is not running. It changes
// with each restart.
func (n *Node) MainPID(service string) int {
	n.t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(n.MustRun("systemctl", "show", "--property=MainPID", "--value", service)))
	n.must(err)
	return pid
}

// Log returns all that "containerd" or "kubelet" has logged.
func (n *Node) Log(service string) string {
	// A service that never ran has no log.
	content, _ := n.ReadFile(logFile(service))
	return string(content)
}

func (n *Node) printLogs() {
	const tail = 25
	for _, service := range []string{"containerd", "kubelet"} {
		if lines := strings.Split(strings.TrimSpace(n.Log(service)), "\n"); lines[0] != "" {
			n.t.Logf("the end of the log of %s on %s:\n%s", service, n.Name, strings.Join(lines[max(0, len(lines)-tail):], "\n"))
		}
	}
}

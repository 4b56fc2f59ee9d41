package realnode

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/capi-latchkey/latchkey/test/programs"
)

const (
	// nodeIP is from a range kept for documentation. The kubelet refuses a loopback address.
	nodeIP = "192.0.2.10"
	// patience is how long anything may take on a loaded host.
	patience = 3 * time.Minute
)

// IdentityAddress is where every program on a node is told to ask for a managed identity's token, so
// that none tries a cloud's metadata address. Route it to a token service.
const IdentityAddress = "127.0.0.1:40342"

// environment is all that a program on a node inherits. In particular it has no proxy.
var environment = []string{
	"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
	"HOME=/root",
	"IDENTITY_ENDPOINT=http://" + IdentityAddress + "/token",
	"IDENTITY_HEADER=realnode",
}

// hardware is what the node's first process needs to know.
type hardware struct {
	Name string
	// Disk is the folder that the root file system starts as. It is never written to.
	Disk string
	// ReadOnly maps paths on the node to the host's files and folders. Shared folders keep their paths.
	ReadOnly map[string]string
	Shared   []string
	// Init is the program that the first process becomes.
	Init []string
}

// machine is what the Linux node and the Windows node share: namespaces, a root file system and a network.
// Its methods end the test if the machine itself fails, and return what the programs on it report.
type machine struct {
	// Name is the host name, and the name under which the kubelet registers.
	Name string

	t testing.TB
	// pid is the node's first process, as the host numbers it.
	pid int
	// root cannot be left by a symbolic link, so no write through it can reach the host's files.
	root *os.Root
	// power starts Init with its first line, and ends the machine when it is closed.
	power io.WriteCloser

	mu        sync.Mutex
	addresses map[string]string
}

// Require ends the test, with the reason, on a host that cannot run a node. Start calls it; call
// it earlier to spare a costly set-up.
func Require(t testing.TB) {
	t.Helper()
	requireDisk(t, "linux")
}

func requireDisk(t testing.TB, name string) string {
	t.Helper()
	programs.SkipIfShort(t)
	disk := filepath.Join(programs.Root(), ".cache", "disks", name)
	if err := whyNoNode(runtime.GOOS, os.Geteuid(), disk); err != nil {
		programs.Unavailable(t, "%v", err)
	}
	return disk
}

func whyNoNode(system string, user int, disk string) error {
	if system != "linux" {
		return errors.New("a test node needs Linux")
	}
	if user != 0 {
		return errors.New("a test node needs root, to create its namespaces and cgroups: run the test as root")
	}
	if _, err := os.Stat(disk); err != nil {
		return fmt.Errorf(`the test node's disk %s is missing. "make node-tools" builds it, as root, on Debian with mmdebstrap and micromamba`, disk)
	}
	return nil
}

// assemble returns a machine whose files can be written and whose network is up, but on which nothing runs yet.
func assemble(t testing.TB, h hardware, routes map[string]string) *machine {
	t.Helper()
	if h.Name == "" {
		h.Name = "node-" + strings.ToLower(rand.Text()[:8])
	}
	m := &machine{Name: h.Name, t: t, addresses: map[string]string{}}
	spec, err := json.Marshal(h)
	m.must(err)
	keeper, err := keeperCommand(string(spec))
	m.must(err)
	var stderr bytes.Buffer
	keeper.Stderr = &stderr
	m.power, err = keeper.StdinPipe()
	m.must(err)
	stdout, err := keeper.StdoutPipe()
	m.must(err)
	m.must(keeper.Start())
	t.Cleanup(func() {
		_ = m.power.Close()
		if err := keeper.Wait(); err != nil {
			t.Errorf("node %s: %v\n%s", m.Name, err, &stderr)
		}
	})

	// The number comes only once the node has left the host's root file system.
	if _, err := fmt.Fscanln(bufio.NewReader(stdout), &m.pid); err != nil {
		t.Fatalf("node %s did not start", m.Name)
	}
	m.root, err = os.OpenRoot(m.proc("root"))
	m.must(err)
	t.Cleanup(func() { _ = m.root.Close() })

	m.writeFiles(map[string]string{
		"/etc/hostname":    m.Name + "\n",
		"/etc/hosts":       "127.0.0.1 localhost\n" + nodeIP + " " + m.Name + "\n",
		"/etc/resolv.conf": "nameserver " + nodeIP + "\n",
	})
	m.serveDNS()
	for address, server := range routes {
		m.Route(address, server)
	}
	return m
}

func (m *machine) powerOn() {
	m.t.Helper()
	_, err := fmt.Fprintln(m.power)
	m.must(err)
}

func (m *machine) proc(name string) string { return "/proc/" + strconv.Itoa(m.pid) + "/" + name }

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatalf("node %s: %v", m.Name, err)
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
func (m *machine) Run(args ...string) Result {
	m.t.Helper()
	// The test's own context has ended by the time that a failed test prints its logs.
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	enter := []string{"--target", strconv.Itoa(m.pid), "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--root", "--wd", "--"}
	cmd := exec.CommandContext(ctx, "nsenter", slices.Concat(enter, args)...)
	var stdout, stderr strings.Builder
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = environment, &stdout, &stderr, 10*time.Second
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		m.must(err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}

// MustRun is Run for a command that has to succeed. It returns the standard output.
func (m *machine) MustRun(args ...string) string {
	m.t.Helper()
	result := m.Run(args...)
	if result.ExitCode != 0 {
		m.t.Fatalf("node %s: %q: %s", m.Name, args, result)
	}
	return result.Stdout
}

// WriteFile writes a file on the node, and the folders above it.
func (m *machine) WriteFile(name string, content []byte, mode fs.FileMode) {
	m.t.Helper()
	m.must(m.root.MkdirAll(inRoot(path.Dir(name)), 0o755))
	m.must(m.root.WriteFile(inRoot(name), content, mode))
	m.must(m.root.Chmod(inRoot(name), mode))
}

func (m *machine) writeFiles(files map[string]string) {
	m.t.Helper()
	for name, content := range files {
		m.WriteFile(name, []byte(content), 0o644)
	}
}

func (m *machine) link(name, target string) {
	m.t.Helper()
	m.must(m.root.MkdirAll(inRoot(path.Dir(name)), 0o755))
	m.must(m.root.Symlink(target, inRoot(name)))
}

// ReadFile reads a file on the node.
func (m *machine) ReadFile(name string) ([]byte, error) { return m.root.ReadFile(inRoot(name)) }

func inRoot(name string) string { return path.Join(".", name) }

// waitFor polls until check is true. An error from check only says why it is not true yet.
func (m *machine) waitFor(what string, check func(context.Context) (bool, error)) {
	m.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(250 * time.Millisecond) {
		done, err := check(m.t.Context())
		if done {
			return
		}
		if time.Now().After(deadline) {
			m.t.Fatalf("node %s: gave up waiting for %s: %v", m.Name, what, err)
		}
	}
}

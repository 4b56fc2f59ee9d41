package sandbox

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"
)

// undertaker leads the process group of all children. It waits for its input to end, which happens when
// the parent closes it or dies, even by kill -9. Then it removes their files and kills the group.
const undertaker = `trap '' HUP INT TERM; read -r _; rm -rf -- "$1"; kill -s KILL 0`

// family is the child processes of one sandbox.
type family struct {
	// dir is for the children's data and keys.
	dir      string
	logDir   string
	leader   *exec.Cmd
	lifeline io.Closer

	mu       sync.Mutex
	children []*process
}

func startFamily(logDir string) (*family, error) {
	dir, err := os.MkdirTemp("", "latchkey-sandbox-")
	if err != nil {
		return nil, err
	}
	f := &family{dir: dir, logDir: logDir, leader: exec.CommandContext(context.Background(), "sh", "-c", undertaker, "sh", dir)}
	f.leader.SysProcAttr = inProcessGroup(0)
	if f.lifeline, err = f.leader.StdinPipe(); err == nil {
		err = f.leader.Start()
	}
	if err != nil {
		_ = os.Remove(dir)
		return nil, err
	}
	return f, nil
}

func (f *family) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, child := range f.children {
		child.kill()
	}
	_ = f.lifeline.Close()
	_ = f.leader.Wait()
}

type process struct {
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

// start runs a program, with its output appended to the log of that name.
func (f *family) start(name, program string, env []string, args ...string) (*process, error) {
	p := &process{
		cmd:     exec.CommandContext(context.Background(), program, args...),
		logFile: filepath.Join(f.logDir, name+".log"),
		exited:  make(chan struct{}),
	}
	output, err := os.OpenFile(p.logFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	p.cmd.Stdout, p.cmd.Stderr = output, output
	// A child gets none of the caller's environment, so it cannot find a real cluster or a cloud there.
	p.cmd.Env = append([]string{"HOME=" + f.dir, "TMPDIR=" + f.dir}, env...)
	p.cmd.Dir = f.dir
	p.cmd.SysProcAttr = inProcessGroup(f.leader.Process.Pid)

	f.mu.Lock()
	defer f.mu.Unlock()
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	f.children = append(f.children, p)
	return p, nil
}

// thrifty trades memory for the CPU time that upstream programs spend collecting garbage.
// Only the API servers of a benchmark come near the limit. etcd goes without, as its Go is too old for a limit.
var thrifty = []string{"GOGC=300", "GOMEMLIMIT=7GiB"}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// await waits until ready returns nil, and gives up at once if the process exits.
func (p *process) await(ctx context.Context, ready func() error) error {
	return Wait(ctx, filepath.Base(p.cmd.Path), func() error {
		if p.running() {
			return ready()
		}
		text, _ := os.ReadFile(p.logFile)
		return fmt.Errorf("%w: it ended with %s. Its log ends:\n%s", errHopeless, p.cmd.ProcessState, text[max(0, len(text)-2000):])
	})
}

// fetch returns the body of a page that answers 200.
func fetch(ctx context.Context, c *http.Client, url string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	response, err := c.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %.1000s", url, response.Status, body)
	}
	return body, err
}

func answers(ctx context.Context, c *http.Client, url string) func() error {
	return func() error {
		_, err := fetch(ctx, c, url)
		return err
	}
}

func shakesHands(ctx context.Context, config *tls.Config, addr string) func() error {
	return func() error {
		conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

var takenPorts sync.Map

// freePort returns a port for a child to listen on. It is below the range from which the kernel numbers
// outgoing connections, so none of those takes it before the child has started, or while it is down.
func freePort() int {
	port := 0
	for range 1000 {
		port = 10000 + rand.IntN(22000)
		if _, taken := takenPorts.LoadOrStore(port, true); taken {
			continue
		}
		if listener, err := listen(port); err == nil {
			_ = listener.Close()
			break
		}
	}
	return port
}

func listen(port int) (net.Listener, error) {
	return new(net.ListenConfig).Listen(context.Background(), "tcp", loopback(port))
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

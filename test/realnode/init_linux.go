package realnode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// environment is all that a program on the node inherits. In particular it has no proxy.
var environment = map[string]string{
	"PATH":              "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
	"HOME":              "/root",
	"IDENTITY_ENDPOINT": "http://" + IdentityAddress + "/token",
	"IDENTITY_HEADER":   "realnode",
}

// runInit is the node's first process. It runs commands and services until standard input closes.
func runInit(m machine, mountPoint string) error {
	unix.Umask(0o022)
	if err := enterRoot(m, mountPoint); err != nil {
		return err
	}
	os.Clearenv()
	err := errors.Join(unix.Sethostname([]byte(m.Name)), raiseLoopback())
	for name, value := range environment {
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", controlSocket)
	if err != nil {
		return err
	}

	s := &supervisor{children: map[int]*process{}, services: map[string]*process{}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			s.reap()
		}
	}()
	go acceptAll(listener, s.answer)

	fmt.Println("ready")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// raiseLoopback brings up the node's only interface, and gives it the node's address too.
func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	alias, err := unix.NewIfreq("lo:node")
	if err != nil {
		return err
	}
	return errors.Join(
		unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback),
		alias.SetInet4Addr(net.ParseIP(nodeIP).To4()),
		unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias),
	)
}

// supervisor owns every child. It cannot use os/exec, whose Wait would race with the reaping of the
// orphans that a first process inherits.
type supervisor struct {
	mu       sync.Mutex
	children map[int]*process

	// jobs lets one systemctl command run at a time, and guards services.
	jobs     sync.Mutex
	services map[string]*process
}

type process struct {
	pid      int
	done     chan struct{}
	exitCode int
}

func (p *process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func (s *supervisor) spawn(args []string, stdout, stderr *os.File, env ...string) (*process, error) {
	path, err := exec.LookPath(args[0])
	if err != nil {
		return nil, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer func() { _ = null.Close() }()

	s.mu.Lock()
	defer s.mu.Unlock()
	pid, err := syscall.ForkExec(path, args, &syscall.ProcAttr{
		Env:   append(os.Environ(), env...),
		Files: []uintptr{null.Fd(), stdout.Fd(), stderr.Fd()},
		// Without a session of its own, a script's "kill 0" would reach the keeper.
		Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	s.children[pid] = &process{pid: pid, done: make(chan struct{})}
	return s.children[pid], nil
}

func (s *supervisor) reap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if p := s.children[pid]; p != nil {
			p.exitCode = status.ExitStatus()
			close(p.done)
			delete(s.children, pid)
		}
	}
}

func (s *supervisor) signal(p *process, sig syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.running() {
		// It cannot fail: a child keeps its number until it is reaped.
		_ = syscall.Kill(p.pid, sig)
	}
}

func (s *supervisor) answer(conn net.Conn) {
	var args []string
	if json.NewDecoder(conn).Decode(&args) != nil || len(args) == 0 {
		return
	}
	run := s.run
	if args[0] == "systemctl" {
		run = s.systemctl
	}
	result, err := run(args)
	if err != nil {
		result = Result{Stderr: err.Error() + "\n", ExitCode: 1}
	}
	// A caller that has gone needs no answer.
	_ = json.NewEncoder(conn).Encode(result)
}

// run collects output in files, because a daemon that the command leaves behind would hold a pipe open.
func (s *supervisor) run(args []string) (Result, error) {
	var streams [2]*os.File
	for i := range streams {
		file, err := os.OpenFile("/run", os.O_RDWR|os.O_APPEND|unix.O_TMPFILE, 0o600)
		if err != nil {
			return Result{}, err
		}
		defer func() { _ = file.Close() }()
		streams[i] = file
	}
	p, err := s.spawn(args, streams[0], streams[1])
	if err != nil {
		return Result{}, err
	}
	<-p.done
	stdout, outErr := io.ReadAll(io.NewSectionReader(streams[0], 0, 1<<30))
	stderr, errErr := io.ReadAll(io.NewSectionReader(streams[1], 0, 1<<30))
	return Result{Stdout: string(stdout), Stderr: string(stderr), ExitCode: p.exitCode}, errors.Join(outErr, errErr)
}

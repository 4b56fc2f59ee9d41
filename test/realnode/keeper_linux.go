package realnode

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// The test's binary plays two more parts, told apart by the name that it is started under.
const (
	// keeperName stays on the host, and clears up after the node however the test ends.
	keeperName = "realnode-keeper"
	// initName is the node's first process. When it ends, the kernel ends all the others.
	initName = "realnode-init"
)

func init() {
	var err error
	switch {
	case os.Args[0] == keeperName:
		err = keep(os.Args[1])
	case os.Args[0] == initName && os.Getpid() == 1:
		var h hardware
		if err = json.Unmarshal([]byte(os.Args[1]), &h); err == nil {
			err = runInit(h, os.Args[2])
		}
	default:
		return
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[0], err)
		os.Exit(1)
	}
	os.Exit(0)
}

func self(args ...string) (*exec.Cmd, error) {
	path, err := os.Executable()
	return &exec.Cmd{Path: path, Args: args, Stderr: os.Stderr}, err
}

func keeperCommand(spec string) (*exec.Cmd, error) {
	cmd, err := self(keeperName, spec)
	// In a group of its own, the keeper outlives a Ctrl-C.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd, err
}

// keep runs a node until standard input closes.
func keep(spec string) (err error) {
	// A test that has died must not take the keeper with it.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	var h hardware
	if err := json.Unmarshal([]byte(spec), &h); err != nil {
		return err
	}
	mountPoint, err := os.MkdirTemp("", "realnode-"+h.Name+"-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.Remove(mountPoint)) }()
	hierarchies, err := readHierarchies()
	if err != nil {
		return err
	}
	groups, err := createCgroups(hierarchies, filepath.Base(mountPoint))
	defer func() { err = errors.Join(err, groups.remove()) }()
	if err != nil {
		return err
	}

	first, err := self(initName, spec, mountPoint)
	if err != nil {
		return err
	}
	power, err := first.StdinPipe()
	if err != nil {
		return err
	}
	ready, err := first.StdoutPipe()
	if err != nil {
		return err
	}
	err = groups.within(func() error { return startIsolated(first) })
	if first.Process == nil {
		return err
	}
	if err == nil {
		err = reportAndWait(first.Process.Pid, ready, power)
	}
	// Until this Wait the process keeps its number, so the test never takes another process for it.
	_ = first.Process.Kill()
	_ = first.Wait()
	return err
}

func reportAndWait(pid int, ready io.Reader, power io.Writer) error {
	if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
		return errors.New("the node's first process ended early")
	}
	fmt.Println(pid)
	_, err := io.Copy(power, os.Stdin)
	return err
}

func startIsolated(cmd *exec.Cmd) error {
	// No namespace confines these. The bounding set is a thread's, and the child inherits this one's.
	runtime.LockOSThread()
	for _, capability := range []uintptr{
		unix.CAP_SYS_BOOT, unix.CAP_SYS_MODULE, unix.CAP_SYS_RAWIO, unix.CAP_SYS_TIME, unix.CAP_SYSLOG, unix.CAP_AUDIT_CONTROL, unix.CAP_AUDIT_READ,
	} {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return fmt.Errorf("dropping a capability: %w", err)
		}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP,
		// Without a session of its own, a script's "kill 0" would reach the keeper.
		Setsid: true,
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("creating the node's namespaces: %w", err)
	}
	return nil
}

// inNetwork calls open in the node's network namespace. A socket stays where it was opened.
func (m *machine) inNetwork(open func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		host, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			done <- err
			return
		}
		defer func() { _ = host.Close() }()
		if err = enterNetwork(m.proc("ns/net")); err == nil {
			err = open()
		}
		// A thread that cannot return stays locked, and so ends with this goroutine.
		if unix.Setns(int(host.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

func enterNetwork(path string) error {
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
}

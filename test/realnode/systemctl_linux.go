package realnode

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

// unit is what a node image's systemd units say about a service.
type unit struct {
	command []string
	// notifies makes a start wait until the service says that it is ready. Other services are started
	// again when they exit, as the kubelet does if it comes up while containerd restarts.
	notifies bool
}

var units = map[string]unit{
	"containerd": {command: []string{"/usr/local/bin/containerd"}, notifies: true},
	"kubelet":    {command: []string{"/bin/sh", "-c", ". " + kubeletFlagsFile + " && exec kubelet $KUBELET_KUBEADM_ARGS"}},
}

// The exit codes of the real systemctl.
const (
	exitInactive = 3
	exitNoUnit   = 5
)

// runSystemctl is the client. The services are the first process's children, so that they outlive a
// caller that runs in a pod.
func runSystemctl(args []string) error {
	result, err := call(controlSocket, append([]string{"systemctl"}, args...))
	if err != nil {
		return err
	}
	fmt.Print(result.Stdout)
	fmt.Fprint(os.Stderr, result.Stderr)
	os.Exit(result.ExitCode)
	return nil
}

func (s *supervisor) systemctl(args []string) (Result, error) {
	flags := pflag.NewFlagSet("systemctl", pflag.ContinueOnError)
	quiet := flags.BoolP("quiet", "q", false, "")
	properties := flags.StringSliceP("property", "p", nil, "")
	valueOnly := flags.Bool("value", false, "")
	// No unit here requires another, so every mode does the same.
	flags.String("job-mode", "", "")
	if err := flags.Parse(args[1:]); err != nil {
		return Result{}, err
	}
	verb, name := flags.Arg(0), strings.TrimSuffix(flags.Arg(1), ".service")
	if verb == "daemon-reload" {
		return Result{}, nil
	}
	if flags.NArg() != 2 {
		return Result{}, fmt.Errorf("the test node's systemctl takes one verb and one unit, not %q", args[1:])
	}

	s.jobs.Lock()
	defer s.jobs.Unlock()
	if verb == "show" {
		return Result{Stdout: s.show(name, *properties, *valueOnly)}, nil
	}
	if _, known := units[name]; !known && verb != "is-active" {
		return Result{Stderr: "Unit " + name + ".service not found.\n", ExitCode: exitNoUnit}, nil
	}
	result, err := s.job(verb, name)
	if *quiet {
		result.Stdout = ""
	}
	return result, err
}

func (s *supervisor) show(name string, properties []string, valueOnly bool) string {
	values := map[string]string{"MainPID": "0"}
	if u, known := units[name]; known {
		values["ExecStart"] = fmt.Sprintf("{ path=%s ; argv[]=%s ; ignore_errors=no }", u.command[0], strings.Join(u.command, " "))
	}
	if p := s.services[name]; p.running() {
		values["MainPID"], values["InvocationID"] = strconv.Itoa(p.pid), fmt.Sprintf("%032x", p.pid)
	}
	var out strings.Builder
	for _, property := range properties {
		if !valueOnly {
			out.WriteString(property + "=")
		}
		out.WriteString(values[property] + "\n")
	}
	return out.String()
}

func (s *supervisor) job(verb, name string) (Result, error) {
	p := s.services[name]
	switch verb {
	case "enable", "reset-failed":
		return Result{}, nil
	case "is-active":
		if !p.running() {
			return Result{Stdout: "inactive\n", ExitCode: exitInactive}, nil
		}
		return Result{Stdout: "active\n"}, nil
	case "stop":
		s.stop(p)
		delete(s.services, name)
		return Result{}, nil
	case "restart":
		s.stop(p)
		return Result{}, s.start(name)
	case "start":
		return Result{}, s.start(name)
	}
	return Result{}, fmt.Errorf("the test node's systemctl has no verb %q", verb)
}

// stop signals the main process alone, as KillMode=process does, so containers keep running.
func (s *supervisor) stop(p *process) {
	if !p.running() {
		return
	}
	s.signal(p, syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(patience / 2):
		s.signal(p, syscall.SIGKILL)
		<-p.done
	}
}

func (s *supervisor) start(name string) error {
	if s.services[name].running() {
		return nil
	}
	log, err := os.OpenFile(logFile(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	if !units[name].notifies {
		if s.services[name], err = s.spawn(units[name].command, log, log); err == nil {
			go s.revive(name, s.services[name])
		}
		return err
	}

	address := "@notify-" + name
	notices, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: address})
	if err != nil {
		return err
	}
	defer func() { _ = notices.Close() }()
	p, err := s.spawn(units[name].command, log, log, "NOTIFY_SOCKET="+address)
	if err != nil {
		return err
	}
	s.services[name] = p
	select {
	case <-whenReady(notices):
		return nil
	case <-p.done:
		return fmt.Errorf("job for %s.service failed because the process exited with code %d", name, p.exitCode)
	case <-time.After(patience):
		s.stop(p)
		return fmt.Errorf("job for %s.service failed because a timeout was exceeded", name)
	}
}

// revive starts a service again after its process exits, unless a job has stopped or replaced it.
func (s *supervisor) revive(name string, p *process) {
	<-p.done
	time.Sleep(time.Second)
	s.jobs.Lock()
	defer s.jobs.Unlock()
	if s.services[name] != p {
		return
	}
	if err := s.start(name); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}

func whenReady(notices net.Conn) <-chan struct{} {
	ready := make(chan struct{})
	go func() {
		buffer := make([]byte, 1024)
		for {
			size, err := notices.Read(buffer)
			if err != nil {
				return
			}
			if strings.Contains(string(buffer[:size]), "READY=1") {
				close(ready)
				return
			}
		}
	}()
	return ready
}

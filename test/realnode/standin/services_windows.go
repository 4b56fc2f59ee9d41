package main

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"
)

// hostPrefix goes before the command line of a program that cannot be a service under Wine. Go's programs
// take themselves for one only if their parent is in session 0, and Wine has no such session.
const hostPrefix = `C:\Windows\System32\services-standin.exe host containerd `

func manageService(verb, name string, args []string) error {
	if verb == "host" {
		return serve(name, func() (*os.Process, error) { return startLogged(name, args) })
	}
	err := withService(name, func(s *mgr.Service) error {
		config, err := readConfig(s)
		if err != nil {
			return err
		}
		config.BinaryPathName = strings.TrimPrefix(config.BinaryPathName, hostPrefix)
		switch verb {
		case "wrap":
			return setCommandLine(s, hostPrefix+config.BinaryPathName)
		case "change":
			return setCommandLine(s, args[0])
		}
		return describe(s, &config)
	})
	if verb == "describe" && errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) {
		return nil
	}
	return err
}

func withService(name string, use func(*mgr.Service) error) error {
	manager, err := mgr.Connect()
	if err != nil {
		return err
	}
	s, err := manager.OpenService(name)
	if err == nil {
		err = errors.Join(use(s), s.Close())
	}
	return errors.Join(err, manager.Disconnect())
}

// readConfig asks for less than Service.Config, which Wine cannot answer.
func readConfig(s *mgr.Service) (mgr.Config, error) {
	// The strings follow the structure, in the same buffer.
	buffer := make([]windows.QUERY_SERVICE_CONFIG, 128)
	var needed uint32
	err := windows.QueryServiceConfig(s.Handle, &buffer[0], uint32(len(buffer))*uint32(unsafe.Sizeof(buffer[0])), &needed)
	return mgr.Config{BinaryPathName: windows.UTF16PtrToString(buffer[0].BinaryPathName), StartType: buffer[0].StartType}, err
}

func setCommandLine(s *mgr.Service, line string) error {
	const same = windows.SERVICE_NO_CHANGE
	return windows.ChangeServiceConfig(s.Handle, same, same, same, windows.StringToUTF16Ptr(line), nil, nil, nil, nil, nil, nil)
}

// describe prints the fields of a Win32_Service that the installer reads.
func describe(s *mgr.Service, config *mgr.Config) error {
	status, err := s.Query()
	if err != nil {
		return err
	}
	service := struct {
		Name, PathName, StartMode, State string
		ProcessID                        uint32
	}{
		Name: s.Name, PathName: config.BinaryPathName, State: "Stopped",
		StartMode: map[uint32]string{mgr.StartAutomatic: "Auto", mgr.StartManual: "Manual", mgr.StartDisabled: "Disabled"}[config.StartType],
	}
	if status.State == svc.Running {
		service.State, service.ProcessID = "Running", status.ProcessId
	}
	return json.NewEncoder(os.Stdout).Encode(service)
}

// startLogged leaves out --run-service, with which containerd would close its output and log to the event log.
func startLogged(name string, args []string) (*os.Process, error) {
	log, err := os.OpenFile(`C:\var\log\`+name+".log", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	var kept []string
	for _, arg := range args {
		if arg != "--run-service" {
			kept = append(kept, arg)
		}
	}
	// Wine does not give a service the variables that are set for it.
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, `SYSTEM\CurrentControlSet\Services\`+name, registry.QUERY_VALUE)
	if err != nil {
		return nil, err
	}
	defer func() { _ = key.Close() }()
	variables, _, _ := key.GetStringsValue("Environment")
	return os.StartProcess(kept[0], kept, &os.ProcAttr{Env: append(os.Environ(), variables...), Files: []*os.File{nil, log, log}})
}

// A service runs until it is told to stop, or until the process that it has started, if any, ends.
type service func() (*os.Process, error)

func serve(name string, start service) error { return svc.Run(name, start) }

func (start service) Execute(_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (ownCode bool, code uint32) {
	process, err := start()
	if err != nil {
		return true, 1
	}
	ended := make(chan struct{})
	if process != nil {
		go func() {
			_, _ = process.Wait()
			close(ended)
		}()
		defer func() {
			_ = process.Kill()
			<-ended
		}()
	}
	status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop}
	for {
		select {
		case <-ended:
			return true, 1
		case request := <-requests:
			if request.Cmd == svc.Stop {
				return false, 0
			}
		}
	}
}

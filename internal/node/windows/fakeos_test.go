package windows_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

const (
	environmentKey = `HKLM:\SYSTEM\CurrentControlSet\Control\Session Manager\Environment`
	hnsKey         = `HKLM:\SYSTEM\CurrentControlSet\Services\hns\State`
	machinePath    = `%SystemRoot%\system32;C:\k`
)

// service has the members of Win32_Service that the installer reads.
type service struct {
	Name, PathName, StartMode string
	ProcessID                 int
	needs                     string
	// refusals is how many requests to stop will fail.
	refusals int
	readOnly bool
}

// fakeOS is the part of Windows that is simulated: services, the registry, Defender and ACLs.
type fakeOS struct {
	services map[string]*service
	// registry maps keys to values, each as "type:value".
	registry map[string]map[string]string
	// exclusions is nil where Defender is absent.
	exclusions []string
	// changes lists what the last run did, other than to files.
	changes []string

	// onStart and onStop stand for the service's program.
	onStart func(name string) error
	onStop  func(name string)
	// address is added to the command line of a new service, so that no test dials the default pipe.
	address string
	lastPID int
}

func (w *fakeOS) answer(name string, args []string) (any, error) {
	_, filter, _ := strings.Cut(strings.Join(args, ""), "=")
	switch name {
	case "Win32_OperatingSystem":
		return map[string]string{"Version": "10.0.20348"}, nil
	case "Win32_Service":
		return w.services[strings.Trim(filter, "'")], nil
	case "Win32_Process":
		return strconv.Atoi(filter)
	case "Get-Service":
		return w.dependents(args[0]), nil
	case "Get-Item":
		return w.registry[args[0]] != nil, nil
	case "GetValue":
		kind, value, _ := strings.Cut(w.registry[args[0]][args[1]], ":")
		if kind == "ExpandString" && !slices.Contains(args, "DoNotExpandEnvironmentNames") {
			value = strings.ReplaceAll(value, "%SystemRoot%", `C:\Windows`)
		}
		return value, nil
	case "Get-MpPreference":
		if w.exclusions == nil {
			return nil, errors.New("the term 'Get-MpPreference' is not recognized")
		}
		return map[string][]string{"ExclusionProcess": w.exclusions}, nil
	case "Set-Acl":
		return nil, setACL(args[0], args[1])
	}
	w.changes = append(w.changes, name+" "+args[0])
	return "output that must not be printed", w.change(name, args)
}

func (w *fakeOS) change(name string, args []string) error {
	switch name {
	case "Start-Service":
		return w.start(args[0])
	case "Stop-Service":
		return w.stop(args[0], args[1] == "True")
	case "Set-Service":
		w.services[args[0]].StartMode = args[1]
	case "Change":
		if w.services[args[0]].readOnly {
			return errors.New("access is denied")
		}
		w.services[args[0]].PathName = args[1]
	case "New-Service":
		w.services[args[0]] = &service{Name: args[0], StartMode: args[1], PathName: args[2] + " --address " + w.address}
	case "sc.exe":
		if args[0] == "delete" {
			delete(w.services, args[1])
		}
	case "New-Item":
		w.registry[args[0]] = map[string]string{}
	case "New-ItemProperty":
		if w.registry[args[0]] == nil {
			return errors.New("there is no such key")
		}
		w.registry[args[0]][args[1]] = args[2] + ":" + args[3]
	case "Add-MpPreference":
		w.exclusions = append(w.exclusions, args[0])
	default:
		return fmt.Errorf("the fake does not know %s", name)
	}
	return nil
}

func (w *fakeOS) dependents(name string) map[string][]map[string]string {
	list := []map[string]string{}
	for _, s := range w.services {
		if s.needs == name {
			list = append(list, map[string]string{"Name": s.Name, "Status": map[bool]string{true: "Stopped", false: "Running"}[s.ProcessID == 0]})
		}
	}
	return map[string][]map[string]string{"DependentServices": list}
}

func (w *fakeOS) start(name string) error {
	s := w.services[name]
	switch {
	case s == nil || s.StartMode == "Disabled":
		return fmt.Errorf("the service %s does not exist or is disabled", name)
	case s.ProcessID != 0:
		return nil
	case s.needs != "" && w.services[s.needs].ProcessID == 0:
		return fmt.Errorf("%s needs %s", name, s.needs)
	}
	if err := w.onStart(name); err != nil {
		return err
	}
	w.lastPID++
	s.ProcessID = w.lastPID
	return nil
}

func (w *fakeOS) stop(name string, force bool) error {
	if w.services[name].refusals > 0 {
		w.services[name].refusals--
		return fmt.Errorf("%s cannot accept control messages at this time", name)
	}
	for _, s := range w.services {
		if s.needs == name && s.ProcessID != 0 {
			if !force {
				return fmt.Errorf("%s has dependent services", name)
			}
			s.ProcessID = 0
		}
	}
	w.services[name].ProcessID = 0
	w.onStop(name)
	return nil
}

// setACL records the ACL in the mode. The sticky bit tells it from what a strict umask would give.
func setACL(path, descriptor string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	want := "O:BAD:P(A;;FA;;;SY)(A;;FA;;;BA)"
	if info.IsDir() {
		want = "O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"
	}
	if descriptor != want {
		return fmt.Errorf("%s is given the ACL %s, not %s", path, descriptor, want)
	}
	if strings.HasSuffix(path, ".latchkey") && info.Size() > 0 {
		return fmt.Errorf("%s was written before it was made private", path)
	}
	return os.Chmod(path, 0o700|os.ModeSticky)
}

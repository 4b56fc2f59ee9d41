package realnode

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/userdata"
)

// driveC is where the Linux side of the machine has the drive.
const driveC = "/wine/drive_c"

// wineEnvironment is what hack/tools/disks made the prefix with. The settings of .NET spare a PowerShell that
// lives for seconds the remapping and the second compilation of its code, which are slow under Wine.
const wineEnvironment = "export WINEPREFIX=/wine WINEDEBUG=-all XDG_RUNTIME_DIR=/run POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off " +
	"DOTNET_EnableWriteXorExecute=0 DOTNET_TC_CallCounting=0 DOTNET_TieredPGO=0 DOTNET_EnableDiagnostics=0; cd " + driveC + "; "

// WindowsOptions describe a Windows node and the image that it starts from. The zero value resembles image-builder's.
type WindowsOptions struct {
	// Routes are as for Route.
	Routes map[string]string
	// TrustedCAs, in PEM, are all that the operating system trusts.
	TrustedCAs []byte
	// Containerd defaults to Containerd2.
	Containerd Containerd
	// NoContainerd leaves out containerd, its config and its service.
	NoContainerd bool
	// NSSM gives the kubelet the service of older images, which reads kubeadm's flags at each start.
	NSSM bool
}

// Windows is a running machine with Wine. Its files go by their Windows paths. It has no kubelet, and cannot run a container.
type Windows struct{ machine *machine }

// RequireWindows is Require for StartWindows.
func RequireWindows(t testing.TB) {
	t.Helper()
	requireDisk(t, "windows")
}

// StartWindows starts a node and its services. The node ends with the test, and prints its logs if that failed.
func StartWindows(t testing.TB, opts WindowsOptions) *Windows {
	t.Helper()
	opts.Containerd = cmp.Or(opts.Containerd, Containerd2)
	cache := filepath.Join(programs.Root(), ".cache")
	m := assemble(t, hardware{
		Disk: requireDisk(t, "windows"), ReadOnly: map[string]string{cache: cache},
		Init: []string{"/bin/sh", "-c", wineEnvironment + "exec >/dev/null 2>&1; wineserver -p; wine cmd /c exit; : >/run/booted; while :; do sleep 1d; done"},
	}, opts.Routes)
	w := &Windows{m}
	m.WriteFile("/etc/ssl/certs/ca-certificates.crt", opts.TrustedCAs, 0o644)
	services := w.installImage(opts)
	m.powerOn()
	t.Cleanup(func() {
		if t.Failed() {
			for _, name := range []string{`C:\ProgramData\latchkey\install.log`, `C:\var\log\containerd.log`} {
				content, _ := w.ReadFile(name)
				t.Logf("the end of %s:\n%s", name, content[max(0, len(content)-3000):])
			}
		}
	})
	m.waitFor("Wine to start", func(context.Context) (bool, error) {
		_, err := m.ReadFile("/run/booted")
		return err == nil, err
	})
	if result := w.Run(services...); result.ExitCode != 0 {
		t.Fatalf("starting the services: %s", result)
	}
	return w
}

func onDriveC(name string) string {
	return path.Join(driveC, strings.TrimPrefix(strings.ReplaceAll(name, `\`, "/"), "C:"))
}

// WriteFile writes a file on drive C:, and the folders above it.
func (w *Windows) WriteFile(name string, content []byte) {
	w.machine.t.Helper()
	w.machine.WriteFile(onDriveC(name), content, 0o644)
}

// ReadFile reads a file on drive C:. Letter case counts here.
func (w *Windows) ReadFile(name string) ([]byte, error) { return w.machine.ReadFile(onDriveC(name)) }

// Run runs lines as one batch file in cmd.exe. Stdout has both of their streams.
func (w *Windows) Run(lines ...string) Result {
	w.machine.t.Helper()
	command, output := w.batch(lines)
	result := w.machine.Run("sh", "-c", command)
	content, err := w.machine.ReadFile(output)
	w.machine.must(err)
	return Result{Stdout: strings.ReplaceAll(string(content), "\r\n", "\n"), ExitCode: result.ExitCode}
}

// Background is Run for a program that goes on until the node ends.
func (w *Windows) Background(lines ...string) {
	w.machine.t.Helper()
	command, output := w.batch(lines)
	w.machine.MustRun("sh", "-c", command+" >/dev/null 2>&1 &")
	w.machine.t.Cleanup(func() {
		if w.machine.t.Failed() {
			content, _ := w.machine.ReadFile(output)
			w.machine.t.Logf("%s printed:\n%s", lines, content)
		}
	})
}

// batch returns a shell command that runs the lines, and the file for their output. Under Wine, PowerShell
// does nothing unless it has a terminal.
func (w *Windows) batch(lines []string) (command, output string) {
	w.machine.t.Helper()
	name := "batch-" + rand.Text()
	w.WriteFile(`C:\run\`+name+".cmd", []byte(strings.Join(lines, "\r\n")+"\r\n"))
	output = "/run/" + name + ".log"
	return wineEnvironment + `script -qec 'wine cmd /q /c "C:\\run\\` + name + `.cmd" >>` + output + ` 2>&1' /dev/null`, output
}

// CloudbaseInit does with bootstrap data what that program does: it puts the host name into the
// template, writes the files, and runs all the commands as one batch file.
func (w *Windows) CloudbaseInit(bootstrapData []byte) Result {
	w.machine.t.Helper()
	data, err := userdata.Parse(bytes.ReplaceAll(bootstrapData, []byte(`{{ ds.meta_data["local_hostname"] }}`), []byte(w.Name())))
	w.machine.must(err)
	for _, file := range data.Files {
		w.WriteFile(file.Path, file.Content)
	}
	return w.Run(append([]string{"rem cmd"}, data.Commands...)...)
}

// Shell runs a script of sh in the folder that is drive C:, for what a test does to the machine from outside.
func (w *Windows) Shell(script string) string {
	w.machine.t.Helper()
	return w.machine.MustRun("sh", "-ec", "cd "+driveC+"; "+script)
}

// Route is that of a Linux node.
func (w *Windows) Route(address, server string) {
	w.machine.t.Helper()
	w.machine.Route(address, server)
}

// Name returns the host name.
func (w *Windows) Name() string { return w.machine.Name }

// Pull asks containerd for an image over its named pipe, with the kubelet's login for its host if there
// is one. It returns containerd's words if that fails. The image must have no layers.
func (w *Windows) Pull(image string) error {
	w.machine.t.Helper()
	if result := w.Run("crictl.exe pull " + image); result.ExitCode != 0 {
		return errors.New(strings.TrimSpace(strings.TrimPrefix(result.Stdout, "crictl: ")))
	}
	return nil
}

// Calls returns the arguments of each start of the stand-in "kubelet" or "curl". Those of curl end with its input.
func (w *Windows) Calls(program string) [][]string {
	// A program that never ran has no log.
	log, _ := w.ReadFile(`C:\var\log\` + program + ".json")
	var calls [][]string
	for line := range bytes.Lines(log) {
		var args []string
		if json.Unmarshal(line, &args) == nil {
			calls = append(calls, args)
		}
	}
	return calls
}

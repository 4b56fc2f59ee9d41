//go:build unix

package updater

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/topology"
)

// The installers have tests of their own. These stand-ins keep the bundle as they do, and end as it tells them to.
var standIns = map[topology.OS]string{
	topology.Linux: `[ "$1" = --live ] || exit 9
for bundle; do :; done
case $(cat "$bundle") in
*refuse*) printf 'latchkey: error: "C:\\x" \303\251\n'; exit 1 ;;
*restart*) [ "$2" = --restart-containerd ] || pending=', restart pending' ;;
esac
cp "$bundle" "$LATCHKEY_ROOT/etc/latchkey/registry.bundle"
echo "latchkey: done$pending"`,
	topology.Windows: `param([switch]$Live, [switch]$RestartContainerd, $Bundle)
if (!$Live) { exit 9 }
$text = [IO.File]::ReadAllText($Bundle)
if ($text -match 'refuse') { 'latchkey: error: "C:\x" ' + [char]0xe9; exit 1 }
$null = [IO.Directory]::CreateDirectory("$env:LATCHKEY_ROOT/ProgramData/latchkey")
[IO.File]::WriteAllText("$env:LATCHKEY_ROOT/ProgramData/latchkey/registry.bundle", $text)
if ($text -match 'restart' -and !$RestartContainerd) { 'latchkey: done, restart pending' } else { 'latchkey: done' }`,
}

// wmi stands in for the one call that only Windows has, and checks the command line that it is given.
const wmi = `function Invoke-CimMethod($ClassName, $MethodName, $Arguments) {
	if ($Arguments.CommandLine -notmatch '^cmd.exe /s /c "(.*)"$') { throw 'not a command for cmd.exe' }
	$Matches[1] | sh
	@{ ReturnValue = 0; ProcessId = [int]::MaxValue }
}
& `

// pod is a running updater script, with a volume as the kubelet would project it.
type pod struct {
	t            *testing.T
	volume, held string
	reports      chan Report
}

func startPod(t *testing.T, system topology.OS) *pod {
	t.Helper()
	programs.Path(t, "curl")
	root := t.TempDir()
	p := &pod{t: t, volume: t.TempDir(), held: root + "/etc/latchkey/registry.bundle", reports: make(chan Report, 16)}
	server := httptest.NewTLSServer(http.HandlerFunc(p.receive))
	t.Cleanup(server.Close)

	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	for name, content := range SecretData(system, Server{URL: server.URL, CA: ca}, &node.Bundle{}) {
		if strings.HasPrefix(name, "install.") {
			content = []byte(standIns[system])
		}
		p.write(name, string(content))
	}
	p.write("uid", "pod-uid")
	p.write("token", "the-token")

	cmd := exec.CommandContext(t.Context(), "sh", p.volume+"/updater.sh")
	if system == topology.Windows {
		p.held = root + "/ProgramData/latchkey/registry.bundle"
		cmd = exec.CommandContext(t.Context(), programs.Path(t, "pwsh"), "-NoProfile", "-Command", wmi+p.volume+"/updater.ps1")
	}
	cmd.Env = append(os.Environ(), "LATCHKEY_ROOT="+root, "USERPROFILE="+root, "HOME="+root, "KUBERNETES_SERVICE_HOST=",
		"POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off", "COMPlus_EnableDiagnostics=0")
	cmd.Stderr, cmd.WaitDelay = t.Output(), 5*time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	return p
}

func (p *pod) receive(_ http.ResponseWriter, req *http.Request) {
	var patch corev1.ConfigMap
	if err := json.NewDecoder(req.Body).Decode(&patch); err != nil || req.Method != http.MethodPatch ||
		req.URL.Path != "/api/v1/namespaces/"+Namespace+"/configmaps/"+ReportsConfigMap ||
		req.Header.Get("Authorization") != "Bearer the-token" || req.Header.Get("Content-Type") != "application/merge-patch+json" {
		p.t.Errorf("got %s %s %v: %v", req.Method, req.URL, req.Header, err)
	}
	p.reports <- ParseReport(patch.Data["pod-uid"])
}

func (p *pod) write(name, content string) {
	p.t.Helper()
	path := filepath.Join(p.volume, name)
	if err := os.WriteFile(path+".new", []byte(content), 0o600); err != nil {
		p.t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		p.t.Fatal(err)
	}
}

func TestTheScriptsInstallWhatIsAssignedAndReport(t *testing.T) {
	empty := string((&node.Bundle{Name: "registry"}).Encode())
	steps := []struct {
		name            string
		assignment      Assignment
		bundle          string
		result          Result
		changed         bool
		holds, complain string
	}{
		{"the bundle that the node has is no change", Assignment{"r0", Final, false, "1"}, empty, Done, false, empty, ""},
		{"a trial installs", Assignment{"r1", Trial, false, "1"}, "one", Done, true, "one", ""},
		{"a second trial follows", Assignment{"r2", Trial, false, "1"}, "needs a restart", RestartPending, true, "needs a restart", ""},
		{"going back undoes both", Assignment{"r2", Back, false, "1"}, "needs a restart", Done, true, empty, ""},
		{"a restart is passed on when allowed", Assignment{"r2", Final, true, "1"}, "needs a restart", Done, true, "needs a restart", ""},
		{"a failure arrives as plain text", Assignment{"r3", Trial, false, "1"}, "refuse", Failed, true, "needs a restart", "'C:/x' ?"},
	}
	for _, system := range []topology.OS{topology.Linux, topology.Windows} {
		t.Run(string(system), func(t *testing.T) {
			t.Parallel()
			p := startPod(t, system)
			for _, step := range steps {
				// The annotation can arrive before the Secret.
				p.write("assignment", step.assignment.String())
				p.write(BundleKey(step.assignment.Revision), step.bundle)
				select {
				case got := <-p.reports:
					held, _ := os.ReadFile(p.held)
					if got.Assignment != step.assignment || got.Result != step.result || got.Changed != step.changed ||
						!strings.HasPrefix(got.Message, step.complain) || string(held) != step.holds {
						t.Fatalf("%s: got %+v, and the node holds %q", step.name, got, held)
					}
				case <-time.After(3 * time.Minute):
					t.Fatalf("%s: no report", step.name)
				}
			}
		})
	}
}

//go:build unix

package updater

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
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
cp -f "$bundle" "$LATCHKEY_ROOT/etc/latchkey/registry.bundle"
echo "latchkey: done$pending"`,
	topology.Windows: `param([switch]$Live, [switch]$RestartContainerd, $Bundle)
if (!$Live) { exit 9 }
$text = [IO.File]::ReadAllText($Bundle)
if ($text -match 'refuse') { 'latchkey: error: "C:\x" ' + [char]0xe9; exit 1 }
$null = [IO.Directory]::CreateDirectory("$env:LATCHKEY_ROOT/ProgramData/latchkey")
[IO.File]::WriteAllText("$env:LATCHKEY_ROOT/ProgramData/latchkey/registry.bundle", $text)
if ($text -match 'restart' -and !$RestartContainerd) { 'latchkey: done, restart pending' } else { 'latchkey: done' }`,
}

// windowsOnly stands in for the calls that only Windows has, and checks the command line that WMI is given.
const windowsOnly = `function Get-Acl($LiteralPath) {
	[pscustomobject]@{ Sddl = '' } | Add-Member -PassThru ScriptMethod SetSecurityDescriptorSddlForm { $this.Sddl = $args[0] }
}
function Set-Acl($LiteralPath, $AclObject) { [IO.File]::WriteAllText("$LiteralPath/acl", $AclObject.Sddl) }
function Invoke-CimMethod($ClassName, $MethodName, $Arguments) {
	if ($Arguments.CommandLine -notmatch '^cmd.exe /s /c "(.*)"$') { throw 'not a command for cmd.exe' }
	if (find "$env:USERPROFILE/latchkey" -type f '!' -perm -200) { throw 'Windows cannot delete a read-only file' }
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

// serveAs starts a loopback server whose certificate has that host, and returns its CAs.
func serveAs(t *testing.T, host string, handler http.HandlerFunc) (*httptest.Server, []byte) {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, chain
}

func startPod(t *testing.T, system topology.OS, certified string) *pod {
	t.Helper()
	programs.Path(t, "curl")
	root := t.TempDir()
	p := &pod{t: t, volume: t.TempDir(), held: root + "/etc/latchkey/registry.bundle", reports: make(chan Report, 16)}
	server, ca := serveAs(t, certified, p.receive)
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
		onDisk := root + "/var/lib/kubelet/pods/pod-uid"
		if err := os.MkdirAll(onDisk, 0o755); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if acl, _ := os.ReadFile(onDisk + "/acl"); string(acl) != "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)" {
				t.Errorf("the kubelet's copy of the Secret has the ACL %q", acl)
			}
		})
		cmd = exec.CommandContext(t.Context(), programs.Path(t, "pwsh"), "-NoProfile", "-Command", windowsOnly+p.volume+"/updater.ps1")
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
	if err := os.WriteFile(path+".new", []byte(content), 0o400); err != nil {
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
			p := startPod(t, system, "127.0.0.1")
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

// A certificate without the address stands for a curl that cannot read addresses in one.
func TestWindowsReportsToAServerThatItCanVerifyOnlyByName(t *testing.T) {
	t.Parallel()
	p, assignment := startPod(t, topology.Windows, "kubernetes.default.svc"), Assignment{"r1", Back, false, "1"}
	p.write("assignment", assignment.String())
	select {
	case got := <-p.reports:
		if got.Assignment != assignment || got.Result != Done {
			t.Errorf("got %+v", got)
		}
	case <-time.After(3 * time.Minute):
		t.Fatal("no report")
	}
}

func TestTheWindowsCommandStillRunsTheScriptAfterTheShimHasRewrittenIt(t *testing.T) {
	t.Parallel()
	p := &topology.Pool{OS: topology.Windows, Variables: v1alpha1.Variables{RegistryAuth: &v1alpha1.RegistryAuth{}}}
	c, rootfs := DaemonSet(p).Spec.Template.Spec.Containers[0], t.TempDir()
	volume := &pod{t: t, volume: rootfs + c.VolumeMounts[0].MountPath}
	if err := os.Mkdir(volume.volume, 0o700); err != nil {
		t.Fatal(err)
	}
	volume.write("updater.ps1", "$PSScriptRoot")

	// hcsshim replaces both spellings as text, and cmd.exe then reads the line.
	shim := strings.NewReplacer("%CONTAINER_SANDBOX_MOUNT_POINT%", rootfs, "$env:CONTAINER_SANDBOX_MOUNT_POINT", rootfs)
	cmd := exec.CommandContext(t.Context(), programs.Path(t, "pwsh"))
	for _, word := range c.Command[1:] {
		if strings.ContainsAny(word, `&|<>^"`) {
			t.Errorf("cmd.exe may act on %q", word)
		}
		cmd.Args = append(cmd.Args, shim.Replace(word))
	}
	cmd.Env = append(os.Environ(), "HOME="+rootfs, "POWERSHELL_TELEMETRY_OPTOUT=1", "COMPlus_EnableDiagnostics=0")
	if out, err := cmd.CombinedOutput(); err != nil || strings.TrimSpace(string(out)) != volume.volume {
		t.Errorf("got %q (%v), want %s", out, err, volume.volume)
	}
}

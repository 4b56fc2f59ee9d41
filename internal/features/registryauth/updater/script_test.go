//go:build linux

package updater

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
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
for argument; do case $argument in *.provider) cat "$argument" >"$LATCHKEY_ROOT/provider" ;; *) bundle=$argument ;; esac; done
echo >>"$LATCHKEY_ROOT/runs"
case $(cat "$bundle") in
*refuse*) printf 'latchkey: error: "C:\\x" \303\251\n'; exit 1 ;;
*contested*) [ ! -e "$LATCHKEY_ROOT/rival" ] || echo 'latchkey: wrote /hosts.toml' ;;
*restart*) [ "$2" = --restart-containerd ] || pending=', restart pending' ;;
esac
text=$(cat "$bundle"; echo .) && printf %s "${text%.}" >"$LATCHKEY_ROOT/etc/latchkey/registry.bundle"
echo "latchkey: done$pending"`,
	topology.Windows: `param([switch]$Live, [switch]$RestartContainerd, $Bundle, $Provider)
if (!$Live) { exit 9 }
if ($Provider) { [IO.File]::Copy($Provider, "$env:LATCHKEY_ROOT/provider") }
[IO.File]::AppendAllText("$env:LATCHKEY_ROOT/runs", "x")
$text = [IO.File]::ReadAllText($Bundle)
if ($text -match 'refuse') { 'latchkey: error: "C:\x" ' + [char]0xe9; exit 1 }
if ($text -match 'contested' -and [IO.File]::Exists("$env:LATCHKEY_ROOT/rival")) { 'latchkey: wrote /hosts.toml' }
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
	t                  *testing.T
	system             topology.OS
	root, volume, held string
	env                []string
	// prelude is PowerShell that runs before the script.
	prelude string
	reports chan Report
	stop    func()
}

// serveAs starts a loopback server whose certificate has that host, and returns its CAs.
func serveAs(t *testing.T, address, host string, handler http.HandlerFunc) (*httptest.Server, []byte) {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(address, "0"))
	if err != nil {
		programs.Unavailable(t, "this machine has no loopback address %s", address)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, chain
}

// newPod makes the volume of a pod whose API server listens on that address, with a certificate for that host.
func newPod(t *testing.T, system topology.OS, address, certified string) *pod {
	t.Helper()
	programs.Path(t, "curl")
	p := &pod{t: t, system: system, root: t.TempDir(), volume: t.TempDir(), reports: make(chan Report, 16)}
	p.held = p.root + "/etc/latchkey/registry.bundle"
	server, ca := serveAs(t, address, certified, p.receive)
	for name, content := range SecretData(system, Server{URL: server.URL, CA: ca}, &node.Bundle{}) {
		if strings.HasPrefix(name, "install.") {
			content = []byte(standIns[system])
		}
		p.write(name, string(content))
	}
	p.write("uid", "pod-uid")
	p.write("token", "the-token")

	if system == topology.Windows {
		p.held = p.root + "/ProgramData/latchkey/registry.bundle"
		onDisk := p.root + "/var/lib/kubelet/pods/pod-uid"
		if err := os.MkdirAll(onDisk, 0o755); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if acl, _ := os.ReadFile(onDisk + "/acl"); string(acl) != "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)" {
				t.Errorf("the kubelet's copy of the Secret has the ACL %q", acl)
			}
		})
	}
	return p
}

// start runs a container in the pod.
func (p *pod) start() *pod {
	p.t.Helper()
	ctx, cancel := context.WithCancel(p.t.Context())
	cmd := exec.CommandContext(ctx, "sh", p.volume+"/updater.sh")
	if p.system == topology.Windows {
		cmd = exec.CommandContext(ctx, programs.Path(p.t, "pwsh"), "-NoProfile", "-Command", p.prelude+windowsOnly+p.volume+"/updater.ps1")
	}
	cmd.Env = slices.Concat(os.Environ(), []string{
		"LATCHKEY_ROOT=" + p.root, "USERPROFILE=" + p.root, "HOME=" + p.root, "KUBERNETES_SERVICE_HOST=",
		"POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off", "COMPlus_EnableDiagnostics=0",
	}, p.env)
	cmd.Stderr, cmd.WaitDelay = p.t.Output(), 5*time.Second
	p.stop = sync.OnceFunc(func() { cancel(); _ = cmd.Wait() })
	p.t.Cleanup(p.stop)
	if err := cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	return p
}

// want waits for the next report, which must have that result for that assignment.
func (p *pod) want(assignment Assignment, result Result) Report {
	p.t.Helper()
	select {
	case got := <-p.reports:
		if got.Assignment != assignment || got.Result != result {
			p.t.Fatalf("got %+v, want %s for %s", got, result, assignment)
		}
		return got
	case <-time.After(3 * time.Minute):
		p.t.Fatalf("no report for %s", assignment)
		return Report{}
	}
}

func forEachSystem(t *testing.T, test func(*testing.T, topology.OS)) {
	t.Helper()
	for _, system := range []topology.OS{topology.Linux, topology.Windows} {
		t.Run(string(system), func(t *testing.T) {
			t.Parallel()
			test(t, system)
		})
	}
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
		{"the bundle that the node has is no change", Assignment{"r0", Final, false, "1", ""}, empty, Done, false, empty, ""},
		{"a trial installs", Assignment{"r1", Trial, false, "1", ""}, "one", Done, true, "one", ""},
		{"a second trial follows", Assignment{"r2", Trial, false, "1", ""}, "needs a restart", RestartPending, true, "needs a restart", ""},
		{"going back undoes both", Assignment{"r2", Back, false, "1", ""}, "needs a restart", Done, true, empty, ""},
		{"a restart is passed on when allowed", Assignment{"r2", Final, true, "1", ""}, "needs a restart", Done, true, "needs a restart", ""},
		{"a failure arrives as plain text", Assignment{"r3", Trial, false, "1", ""}, "refuse", Failed, true, "needs a restart", "'C:/x' ?"},
	}
	forEachSystem(t, func(t *testing.T, system topology.OS) {
		p := newPod(t, system, "127.0.0.1", "127.0.0.1").start()
		for _, step := range steps {
			// The annotation can arrive before the Secret.
			p.write("assignment", step.assignment.String())
			p.write(BundleKey(step.assignment.Revision), step.bundle)
			got := p.want(step.assignment, step.result)
			if held, _ := os.ReadFile(p.held); got.Changed != step.changed || !strings.HasPrefix(got.Message, step.complain) || string(held) != step.holds {
				t.Fatalf("%s: got %+v, and the node holds %q", step.name, got, held)
			}
		}
	})
}

func TestTheProvidersBundleGoesToTheInstallerToo(t *testing.T) {
	t.Parallel()
	forEachSystem(t, func(t *testing.T, system topology.OS) {
		p, assignment := newPod(t, system, "127.0.0.1", "127.0.0.1").start(), Assignment{"r1", Final, false, "1", "p1"}
		p.write(BundleKey("r1"), "one")
		p.write("assignment", assignment.String())
		p.write(ProviderKey("p1"), "the provider's")
		p.want(assignment, Done)
		if got, _ := os.ReadFile(p.root + "/provider"); string(got) != "the provider's" {
			t.Errorf("the installer got %q", got)
		}
	})
}

func TestAFailedRestartIsNotRepeatedByTheNextContainer(t *testing.T) {
	t.Parallel()
	forEachSystem(t, func(t *testing.T, system topology.OS) {
		p := newPod(t, system, "127.0.0.1", "127.0.0.1")
		p.write(BundleKey("r1"), "refuse")
		for _, step := range []struct {
			attempt string
			runs    int
		}{{"1", 1}, {"1", 1}, {"2", 2}} {
			assignment := Assignment{"r1", Final, true, step.attempt, ""}
			p.write("assignment", assignment.String())
			got := p.start().want(assignment, Failed)
			p.stop()
			if runs, _ := os.ReadFile(p.root + "/runs"); len(runs) != step.runs || !strings.HasPrefix(got.Message, "'C:/x'") {
				t.Fatalf("the installer has run %d times, want %d: %+v", len(runs), step.runs, got)
			}
		}
	})
}

// hurry takes the pauses out of the script's loop.
func (p *pod) hurry() *pod {
	p.t.Helper()
	p.prelude = "function Start-Sleep { [Threading.Thread]::Sleep(1) }\n"
	if err := os.Symlink(programs.Path(p.t, "true"), p.root+"/sleep"); err != nil {
		p.t.Fatal(err)
	}
	p.env = append(p.env, "PATH="+p.root+":"+os.Getenv("PATH"))
	return p
}

func TestDriftIsRepairedAndARivalIsReported(t *testing.T) {
	t.Parallel()
	forEachSystem(t, func(t *testing.T, system topology.OS) {
		p, assignment := newPod(t, system, "127.0.0.1", "127.0.0.1").hurry(), Assignment{"r1", Final, true, "1", ""}
		p.write(BundleKey("r1"), "contested")
		p.write("assignment", assignment.String())
		p.start().want(assignment, Done)
		if err := os.WriteFile(p.root+"/rival", nil, 0o600); err != nil {
			t.Fatal(err)
		}
		if got := p.want(assignment, Failed); !strings.HasPrefix(got.Message, "another program keeps changing /hosts.toml") {
			t.Errorf("got %+v", got)
		}
		runs, _ := os.ReadFile(p.root + "/runs")

		t.Log("It looks again much later, when the rival has gone.")
		if err := os.Remove(p.root + "/rival"); err != nil {
			t.Fatal(err)
		}
		p.want(assignment, Done)
		if len(runs) < 4 {
			t.Errorf("the installer ran %d times before the report, want three repairs after the first run", len(runs))
		}
	})
}

func TestANodeThatCannotKeepItsOldBundleReportsThat(t *testing.T) {
	t.Parallel()
	p, assignment := newPod(t, topology.Linux, "127.0.0.1", "127.0.0.1"), Assignment{"r1", Trial, false, "1", ""}
	if err := errors.Join(os.MkdirAll(p.root+"/etc/latchkey", 0o700), os.Symlink("/dev/full", p.root+"/etc/latchkey/registry.previous.new")); err != nil {
		t.Fatal(err)
	}
	p.write(BundleKey("r1"), "one")
	p.write("assignment", assignment.String())
	if got := p.start().want(assignment, Failed); !strings.Contains(got.Message, "disk may be full") {
		t.Errorf("got %+v", got)
	}
}

func TestAReportReachesAServiceAddressInIPv6(t *testing.T) {
	t.Parallel()
	forEachSystem(t, func(t *testing.T, system topology.OS) {
		p, assignment := newPod(t, system, "::1", "::1"), Assignment{"r1", Back, false, "1", ""}
		server, err := os.ReadFile(p.volume + "/server")
		if err != nil {
			t.Fatal(err)
		}
		p.env = []string{"KUBERNETES_SERVICE_HOST=::1", "KUBERNETES_SERVICE_PORT=" + strings.TrimPrefix(string(server), "https://[::1]:")}
		p.write("server", "")
		p.write("assignment", assignment.String())
		p.start().want(assignment, Done)
	})
}

// .NET on Linux cannot read a file on which another process holds a lock.
func TestWindowsWaitsForFilesThatCannotBeReadYet(t *testing.T) {
	t.Parallel()
	p := newPod(t, topology.Windows, "127.0.0.1", "127.0.0.1")
	p.write("assignment", Assignment{"r0", Back, false, "1", ""}.String())
	p.start().want(Assignment{"r0", Back, false, "1", ""}, Done)
	for i, name := range []string{"assignment", BundleKey("r1"), "install.ps1"} {
		p.write(BundleKey("r1"), "one")
		f, err := os.Open(filepath.Join(p.volume, name))
		if err == nil {
			err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX)
		}
		if err != nil {
			t.Fatal(err)
		}
		assignment := Assignment{"r1", Final, false, strconv.Itoa(i), ""}
		if name != "assignment" {
			p.write("assignment", assignment.String())
		}
		// The script looks every two seconds.
		time.Sleep(3 * time.Second)
		_ = f.Close()
		p.write("assignment", assignment.String())
		p.want(assignment, Done)
	}
}

// A certificate without the address stands for a curl that cannot read addresses in one.
func TestWindowsReportsToAServerThatItCanVerifyOnlyByName(t *testing.T) {
	t.Parallel()
	p, assignment := newPod(t, topology.Windows, "127.0.0.1", "kubernetes.default.svc").start(), Assignment{"r1", Back, false, "1", ""}
	p.write("assignment", assignment.String())
	p.want(assignment, Done)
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

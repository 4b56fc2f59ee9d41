package windows_test

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
)

const (
	providerPath   = "C:/var/lib/kubelet/credential-provider/provider.exe"
	registriesPath = "C:/etc/rancher/rke2/registries.yaml"
)

func acrBundle(kind string, fields ...string) *node.Bundle {
	b := &node.Bundle{Name: "acr"}
	b.Add(kind, fields...)
	return b
}

func TestFilesArePlacedExactlyAndWhatTheyReplacedComesBack(t *testing.T) {
	t.Parallel()
	m := bareMachine(t)
	m.write("C:/k/own.json", "the node's own")
	m.write("C:/k/own-empty", "")
	before := m.files()
	want := map[string]string{"C:/k/own.json": "ours", "C:/k/own-empty": "ours", "C:/k/[é] $x/bytes": "\xff\x00\r\n", "C:/k/empty": ""}
	b := &node.Bundle{Name: "acr"}
	for path, content := range want {
		b.Add(node.FileRecord, path, content)
	}

	m.bootstrap(b)
	equal(t, "files", want, m.files())
	m.wantPrivate("C:/k/own.json", "C:/k/empty", node.WindowsDir+"/acr.bundle", node.WindowsDir+"/acr.files")
	m.wantRest(b)

	m.bootstrap(&node.Bundle{Name: "registry"})
	equal(t, "files after another bundle", want, m.files())

	m.bootstrap(acrBundle(node.FileRecord, "C:/k/own.json", "ours again"))
	m.bootstrap(&node.Bundle{Name: "acr"})
	equal(t, "files after an empty bundle", before, m.files())
}

func TestAFileThatCannotBeWrittenTakesTheOthersBack(t *testing.T) {
	t.Parallel()
	m := bareMachine(t)
	m.write("C:/k/a", "old")
	m.write("C:/k/not-a-folder", "")
	before, b := m.files(), acrBundle(node.FileRecord, "C:/k/a", "new")
	b.Add(node.FileRecord, "C:/k/not-a-folder/b", secretMark)
	m.wantFailure(m.install("", b), "not-a-folder", "was put back as it was")
	equal(t, "files", before, m.files())
}

func TestAProgramIsDownloadedOnlyIfTheNodeHasNoneOrAnother(t *testing.T) {
	t.Parallel()
	m, d := bareMachine(t), serve(t, []byte("a program"))
	m.wantRefusal(acrBundle(node.ProgramRecord, providerPath, "", "", "Give a URL."), "provider.exe is missing. Give a URL")
	m.wantRefusal(acrBundle(node.ProgramRecord, providerPath, d.url, strings.Repeat("0", 64), ""), "its SHA-256 is "+d.sha256)

	m.write(providerPath, "the image's own")
	b := acrBundle(node.ProgramRecord, providerPath, d.url, strings.ToUpper(d.sha256), "")
	m.bootstrap(b)
	equal(t, "the program", "a program", m.read(providerPath))
	m.wantRest(b)
	m.bootstrap(acrBundle(node.ProgramRecord, providerPath, "", "", ""))
	equal(t, "requests", 6, d.requests.Load())
}

func TestADamagedBundleIsRefusedBeforeAnyChange(t *testing.T) {
	t.Parallel()
	m := bareMachine(t)
	good := string(acrBundle(node.FileRecord, "C:/k/a", "a").Encode())
	command := fmt.Sprintf("& '%s' '%s'", m.path(node.WindowsDir+"/install.ps1"), m.path(node.WindowsDir+"/acr.bundle"))
	m.wantFailure(m.run(command), "acr.bundle does not exist")
	for content, want := range map[string]string{
		"":                                "is not a Latchkey bundle",
		secretMark:                        "is not a Latchkey bundle",
		"latchkey-bundle 2 acr\nend\n":    "is not a Latchkey bundle of format 1",
		strings.TrimSuffix(good, "end\n"): "is cut short",
		strings.Replace(good, "end\n", "novel YQ==\nend\n", 1):                "line 3 of",
		strings.Replace(good, "end\n", "file YQ==\nend\n", 1):                 "is not a record that this installer knows",
		strings.Replace(good, "end\n", "file YQ== "+secretMark+"!\nend\n", 1): "is not base64",
	} {
		m.write(node.WindowsDir+"/acr.bundle", content)
		m.wantFailure(m.run(command), want)
		m.wantPrivate(node.WindowsDir + "/acr.bundle")
		equal(t, "files", map[string]string{}, m.files())
	}

	m.write(node.WindowsDir+"/acr.bundle", "\ufeff"+strings.ReplaceAll(good, "\n", "\r\n"))
	m.wantEnd(m.run(command), done)
	equal(t, "the file of a bundle with a BOM and CRLF", "a", m.read("C:/k/a"))
}

func TestTheLogIsBounded(t *testing.T) {
	t.Parallel()
	m := bareMachine(t)
	m.write(logPath, strings.Repeat("x", 2<<20))
	m.bootstrap(&node.Bundle{Name: "acr"})
	equal(t, "lines in the log", 1, strings.Count(m.read(logPath), "\n"))
	equal(t, "the size of the older log", 2<<20, len(m.read(logPath+".1")))
}

// rke2Machine has an agent that has not started, and whose containerd answers while it runs.
func rke2Machine(t *testing.T) *machine {
	t.Helper()
	m := bareMachine(t)
	m.services["rke2"] = &service{Name: "rke2"}
	// This one only tells the installer of the test's pipe.
	m.services["containerd"] = &service{Name: "containerd", PathName: "containerd.exe --address " + m.address}
	m.onStart = func(string) error { m.cri.with(func() { m.cri.down = false }); return nil }
	m.onStop = func(string) { m.cri.with(func() { m.cri.down = true }) }
	return m
}

func TestARestartOfRKE2CountsOnlyOnceItsNewContainerdAnswers(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*machine){
		"waiting for RKE2 to stop failed": func(m *machine) { m.onStop = func(string) {} },
		"asking containerd for its CRI version failed": func(m *machine) {
			m.onStart = func(string) error {
				m.cri.with(func() { m.cri.down = m.has(registriesPath) })
				return nil
			}
		},
	} {
		m, s := rke2Machine(t), login(password)
		s.rke2 = true
		must(t, m.start("rke2"))
		spoil(m)
		m.wantFailure(m.install("-Live -RestartContainerd", registryBundle(t, s)), want, "was put back")
		equal(t, "registries.yaml exists", false, m.has(registriesPath))
		m.wantRunning("rke2")
	}
}

func TestAStandaloneScriptPreparesAnRKE2AgentThatLiveUpdateThenKeepsCurrent(t *testing.T) {
	t.Parallel()
	m, s := rke2Machine(t), login(password)
	s.rke2 = true
	m.exclusions = []string{}
	first := registryBundle(t, s)
	script := string(node.StandaloneScript(runtimeBundleFor(t, true, v1alpha1.WindowsRuntime{
		DefenderExclusions: new(true),
		PrePullImages:      []v1alpha1.PrePullImage{{Image: "a", OSBuild: "10.0.20348"}, {Image: "b", OSBuild: "10.0.17763"}, {Image: origin + "/c:1"}},
	}), first))
	if strings.ContainsFunc(script, func(r rune) bool { return r > '~' }) {
		t.Error("the script is not ASCII, and 5.1 reads a file without a BOM in the system's code page")
	}
	m.write(node.WindowsDir+"/standalone.ps1", script)
	command := fmt.Sprintf("& '%s'", m.path(node.WindowsDir+"/standalone.ps1"))

	m.wantEnd(m.run(command), done)
	equal(t, "registries.yaml", string(first.Previews["registries.yaml"].Content), m.read(registriesPath))
	equal(t, "RKE2's list", "docker.io/library/a:latest\n"+origin+"/c:1\n", m.read("C:/var/lib/rancher/rke2/agent/images/latchkey.txt"))
	m.wantChanges(`Add-MpPreference C:\var\lib\rancher\rke2\data\*\bin\containerd.exe`, `Add-MpPreference C:\var\lib\rancher\rke2\data\*\bin\ctr.exe`)
	m.wantPrivate("C:/var/lib/rancher/rke2", registriesPath, loginsPath, node.WindowsDir+"/registry.bundle")
	equal(t, "the output of a second run", []string{done}, m.run(command).lines)

	must(t, m.start("rke2"))
	s.passwords[origin] = secretMark
	m.write(node.WindowsDir+"/standalone.ps1", string(node.StandaloneScript(registryBundle(t, s))))
	m.wantEnd(m.run(command+" -Live"), pending)
	m.wantEnd(m.install("-Live", registryBundle(t, s)), pending)
	m.wantChanges()
	m.wantEnd(m.install("-Live -RestartContainerd", registryBundle(t, s)), done)
	m.wantChanges("Stop-Service rke2", "Start-Service rke2")
	m.wantEnd(m.install("-Live", &node.Bundle{Name: "registry"}), pending)
	equal(t, "registries.yaml and config.toml exist", []bool{false, false}, []bool{m.has(registriesPath), m.has(configPath)})
}

func TestACAStaysUntilRKE2HasStoppedNamingIt(t *testing.T) {
	t.Parallel()
	const (
		ca    = "C:/etc/rancher/rke2/latchkey/" + origin + ".crt"
		hosts = "C:/var/lib/rancher/rke2/agent/etc/containerd/certs.d/" + origin + "/hosts.toml"
	)
	m, with, without := bareMachine(t), &node.Bundle{Name: "registry"}, &node.Bundle{Name: "registry"}
	with.Add(node.FileRecord, ca, "a certificate")
	m.bootstrap(with)
	m.write(hosts, `ca = ["`+ca+`"]`)
	m.wantEnd(m.install("-Live", without), done)
	equal(t, "the CA before the restart", "a certificate", m.read(ca))

	m.write(hosts, "")
	m.wantEnd(m.install("-Live", without), done)
	equal(t, "the CA is there after the restart", false, m.has(ca))
}

// The other tests call the script from a running shell, which binds arguments and exits in its own way.
func TestAFailureReachesTheCallerOfAFreshShellAsAnExitCode(t *testing.T) {
	t.Parallel()
	m := bareMachine(t)
	m.write("C:/a b.bundle", string((&node.Bundle{Name: "acr"}).Encode()))
	m.write("C:/standalone.ps1", string(node.StandaloneScript(&node.Bundle{Name: "Not A Name"})))
	modules, err := filepath.Abs(filepath.Join("testdata", "modules"))
	must(t, err)
	for want, cmd := range map[string]*exec.Cmd{
		"a bundle in this script is not": powerShell(t, m.path("C:/standalone.ps1")),
		"second.bundle does not exist":   powerShell(t, m.path(node.WindowsDir+"/install.ps1"), "-Live", m.path("C:/a b.bundle"), m.path("C:/second.bundle")),
	} {
		cmd.Env = append(cmd.Env, "LATCHKEY_ROOT="+m.root)
		if runtime.GOOS != "windows" {
			cmd.Env = append(cmd.Env, "PSModulePath="+modules)
		}
		out, err := cmd.CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 || !strings.HasPrefix(string(out), "latchkey: error: ") || !strings.Contains(string(out), want) {
			t.Errorf("want exit code 1 and %q, got %v:\n%s", want, err, out)
		}
	}
}

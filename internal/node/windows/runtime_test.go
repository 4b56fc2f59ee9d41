package windows_test

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
)

const (
	ctrPath   = "C:/Program Files/containerd/ctr.exe"
	runtimeV3 = "plugins|io.containerd.cri.v1.runtime|"
)

func installing(t *testing.T, c *v1alpha1.Containerd) *node.Bundle {
	t.Helper()
	return runtimeBundle(t, v1alpha1.WindowsRuntime{Containerd: c})
}

func TestAFreshInstallSetsUpEverythingAndASecondRunNothing(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]map[string]string{
		"1.7.30": {"version": "2", criV2 + "sandbox_image": "registry.k8s.io/pause:3.10", criV2 + "cni|bin_dir": "C:/opt/cni/bin", criV2 + originAuth + "password": password},
		"2.0.7":  {"version": "3", runtimeV3 + "cni|bin_dir": "C:/opt/cni/bin", runtimeV3 + "cni|conf_dir": "C:/etc/cni/net.d"},
		"2.10.0": {runtimeV3 + "cni|bin_dirs": "[C:/opt/cni/bin]", runtimeV3 + "cni|bin_dir": "<nil>", criV3 + originAuth + "password": password},
	} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			m, d := bareMachine(t), serve(t, release(t, standIn(t, version)))
			m.exclusions = []string{}
			bundles := []*node.Bundle{runtimeBundle(t, v1alpha1.WindowsRuntime{
				Containerd: d.containerd(), SMBNameResolution: new(true), DefenderExclusions: new(true),
				PrePullImages: []v1alpha1.PrePullImage{{Image: origin + "/base:1"}},
			}), registryBundle(t, login(password))}

			m.bootstrap(bundles...)
			folder := strings.ReplaceAll(m.path("C:/Program Files/containerd"), "/", `\`)
			m.wantChanges("New-Service containerd", "sc.exe failure", "Start-Service containerd", "New-ItemProperty "+environmentKey,
				"New-Item "+hnsKey, "New-ItemProperty "+hnsKey, "Add-MpPreference "+folder+`\containerd.exe`, "Add-MpPreference "+folder+`\ctr.exe`)
			equal(t, "the registry", map[string]map[string]string{
				environmentKey: {"Path": "ExpandString:" + machinePath + ";" + folder},
				hnsKey:         {"EnableCompartmentNamespace": "DWord:1"},
			}, m.registry)
			equal(t, "the service", `Automatic "`+folder+`\containerd.exe" --run-service --address `+m.address, m.services["containerd"].StartMode+" "+m.services["containerd"].PathName)
			equal(t, "ctr", "new ctr", m.read(ctrPath))
			for key, value := range want {
				equal(t, key, value, m.setting(configPath, key))
			}
			for _, name := range []string{"C:/opt/cni/bin", "C:/etc/cni/net.d", "C:/ProgramData/containerd/root", "C:/ProgramData/containerd/state"} {
				equal(t, name+" exists", true, m.has(name))
			}

			m.wantRest(bundles...)
			equal(t, "downloads", 1, d.requests.Load())
			equal(t, "pulls", []string{origin + "/base:1 ann:" + password}, m.cri.attempts())
		})
	}
}

func TestReplacingContainerdKeepsTheNodesConfigButForWhatTheUserGave(t *testing.T) {
	t.Parallel()
	m, c := newMachine(t, "1.7.30", imageConfig), serve(t, release(t, standIn(t, "2.1.4"))).containerd()
	m.services["containerd"].StartMode = "Manual"
	c.SandboxImage, c.CNIBinDir = "a.example.com/pause:1", `C:\it's\bin`
	m.wantFailure(m.install("-Live", installing(t, c)), "without a restart")

	bundles := []*node.Bundle{installing(t, c), registryBundle(t, settings{sandboxImage: origin + "/pause:2"})}
	m.bootstrap(bundles...)
	m.wantChanges("Stop-Service containerd", "Set-Service containerd", "Start-Service containerd", "Start-Service kubelet", "New-ItemProperty "+environmentKey)
	equal(t, "containerd is the new one", true, strings.HasSuffix(m.read(programPath), "2.1.4"))
	equal(t, "conf_dir", "C:/image/cni/conf", m.setting(configPath, criV2+"cni|conf_dir"))
	equal(t, "the sandbox image", origin+"/pause:2", m.setting(configPath, criV2+"sandbox_image"))
	m.wantRest(bundles...)

	m.wantEnd(m.install("-Live", &node.Bundle{Name: "registry"}), pending)
	equal(t, "the sandbox image without registryAuth", c.SandboxImage, m.setting(configPath, criV2+"sandbox_image"))
	equal(t, "bin_dir", c.CNIBinDir, m.setting(configPath, criV2+"cni|bin_dir"))
}

func TestTheOldSpellingOfTheCNIFolderGivesWayToTheNew(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "2.0.7", "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\ncni.bin_dir = 'C:/old'\n")
	c := serve(t, release(t, standIn(t, "2.2.0"))).containerd()
	c.CNIBinDir, c.CNIConfDir = "C:/bin", "C:/conf"
	m.bootstrap(installing(t, c))
	equal(t, "the CNI table", "map[bin_dirs:[C:/bin] conf_dir:C:/conf]", m.setting(configPath, runtimeV3+"cni"))
}

func TestTheImagesCNIFolderIsCarriedOverToANewerContainerd(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "2.0.7", "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dir = 'C:/opt/cni/bin'\n")
	b := installing(t, serve(t, release(t, standIn(t, "2.4.0"))).containerd())
	m.bootstrap(b)
	equal(t, "the CNI table", "map[bin_dirs:[C:/opt/cni/bin]]", m.setting(configPath, runtimeV3+"cni"))
	m.wantRest(b)
}

func TestTheSameReleaseAsTheImagesRestartsNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "1.7.30", imageConfig)
	m.write(ctrPath, "new ctr")
	m.registry[environmentKey]["Path"] += ";" + strings.ToUpper(strings.ReplaceAll(m.path("C:/Program Files/containerd"), "/", `\`)) + `\`
	m.bootstrap(installing(t, serve(t, release(t, standIn(t, "1.7.30"))).containerd()))
	m.wantChanges()
}

func TestAWrongChecksumChangesNothing(t *testing.T) {
	t.Parallel()
	d := serve(t, release(t, "a program"))
	c := d.containerd()
	c.SHA256 = strings.Repeat("a", 64)
	newMachine(t, "1.7.30", imageConfig).wantRefusal(installing(t, c), d.server+"/release.tar.gz failed 5 times", "its SHA-256 is "+d.sha256+", not "+c.SHA256)
}

func TestADownloadThatFailsTwiceIsTriedAgain(t *testing.T) {
	t.Parallel()
	unavailable := func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "later", http.StatusServiceUnavailable) }
	cutShort := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "1000")
		_, _ = w.Write([]byte("a start"))
	}
	m, d := bareMachine(t), serve(t, release(t, standIn(t, "2.1.4")), unavailable, cutShort)
	r := m.bootstrap(installing(t, d.containerd()))
	equal(t, "requests", 3, d.requests.Load())
	equal(t, "failures in the log", 2, strings.Count(r.String(), "will be tried again"))
	m.wantRunning("containerd")
}

func TestADownloadGoesThroughTheProxy(t *testing.T) {
	t.Parallel()
	// Only the proxy can answer for this name.
	const url = "http://downloads.invalid/release.tar.gz"
	proxy := serve(t, release(t, standIn(t, "2.1.4")))

	bareMachine(t).bootstrap(installing(t, &v1alpha1.Containerd{URL: url, SHA256: proxy.sha256, Proxy: proxy.server}))
	m := bareMachine(t)
	m.env["HTTP_PROXY"], m.env["NO_PROXY"] = proxy.server, "loads.invalid, 127.0.0.1"
	m.bootstrap(installing(t, &v1alpha1.Containerd{URL: url, SHA256: proxy.sha256}))

	direct := serve(t, []byte("a program"))
	m.bootstrap(acrBundle(node.ProgramRecord, providerPath, direct.url, direct.sha256, ""))
	equal(t, "requests to the proxy", 2, proxy.requests.Load())
}

func TestAnArchiveThatIsNotAPlainReleaseIsRefused(t *testing.T) {
	t.Parallel()
	m, program := newMachine(t, "1.7.30", imageConfig), member{name: "bin/containerd.exe", content: "a program"}
	for _, tc := range []struct {
		archive []byte
		want    string
	}{
		{archive(t, program, member{name: "bin/../../../../../escaped"}), "leads out of its folder"},
		{archive(t, program, member{name: `bin\..\..\..\..\..\escaped`}), "leads out of its folder"},
		{archive(t, program, member{name: filepath.ToSlash(m.path("C:/escaped"))}), "leads out of its folder"},
		{archive(t, program, member{name: "bin/ctr.exe:stream"}), "leads out of its folder"},
		{archive(t, program, member{name: "up", link: "../../../.."}, member{name: "up/escaped"}), "holds a link"},
		{archive(t, member{name: "bin/containerd", content: "for Linux"}), "0 files named containerd.exe"},
		{[]byte("<html>Please sign in</html>"), "cannot be unpacked"},
	} {
		m.wantRefusal(installing(t, serve(t, tc.archive).containerd()), tc.want)
	}
}

func TestTheOldContainerdStaysIfTheNewOneDoesNotStart(t *testing.T) {
	t.Parallel()
	m, b := newMachine(t, "1.7.30", imageConfig), installing(t, serve(t, release(t, standIn(t, "2.1.4"))).containerd())
	before := m.files()
	m.onStart = func(string) error {
		if strings.HasSuffix(m.read(programPath), "2.1.4") {
			return errors.New("the service did not respond")
		}
		return nil
	}
	m.wantFailure(m.install("", b, registryBundle(t, login(password))), "the service did not respond", "was put back as it was")
	equal(t, "files", before, m.files())
	m.wantRunning("containerd", "kubelet")

	m.onStart = func(string) error { return nil }
	m.bootstrap(b)
	equal(t, "a later run installs it", true, strings.HasSuffix(m.read(programPath), "2.1.4"))
}

func TestAFreshInstallThatDoesNotStartLeavesNoService(t *testing.T) {
	t.Parallel()
	m := bareMachine(t)
	m.onStart = func(string) error { return errors.New("the service did not respond") }
	m.wantFailure(m.install("", installing(t, serve(t, release(t, standIn(t, "2.1.4"))).containerd())), "was put back as it was")
	equal(t, "files", map[string]string{}, m.files())
	equal(t, "services", 0, len(m.services))
}

func TestExclusionsAreHarmlessWhereDefenderIsAbsent(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "1.7.30", imageConfig)
	m.registry[hnsKey] = map[string]string{"Other": "DWord:7"}
	r := m.bootstrap(runtimeBundle(t, v1alpha1.WindowsRuntime{DefenderExclusions: new(true), SMBNameResolution: new(true)}))
	equal(t, "the log says so", true, strings.Contains(r.String(), "Defender is absent"))
	equal(t, "HNS's values", map[string]string{"Other": "DWord:7", "EnableCompartmentNamespace": "DWord:1"}, m.registry[hnsKey])
}

package windows_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const (
	criV2      = "plugins|io.containerd.grpc.v1.cri|"
	criV3      = "plugins|io.containerd.cri.v1.images|"
	originAuth = "registry|configs|" + origin + "|auth|"
)

func newCA(t *testing.T) *testregistry.CA {
	t.Helper()
	ca, err := testregistry.NewCA()
	must(t, err)
	return ca
}

// everything has two logins, a mirror for Docker Hub, a CA and a sandbox image.
func everything(ca *testregistry.CA) settings {
	return settings{
		passwords: map[string]string{origin: password, mirror: "mirror-" + password},
		mirrored:  "docker.io", ca: ca.PEM(), sandboxImage: origin + "/pause:1",
	}
}

func (m *machine) kubeletLogins() map[string]string {
	m.t.Helper()
	var file struct {
		Auths map[string]struct{ Auth []byte }
	}
	must(m.t, json.Unmarshal([]byte(m.read(loginsPath)), &file))
	logins := map[string]string{}
	for key, entry := range file.Auths {
		logins[key] = string(entry.Auth)
	}
	return logins
}

func TestBootstrapPlacesLoginsMirrorsAndCAsAndRestartsOnce(t *testing.T) {
	t.Parallel()
	m, ca := newMachine(t, "1.7.30", imageConfig), newCA(t)
	before, b := m.files(), registryBundle(t, everything(ca))

	m.bootstrap(b)
	m.wantRestart()
	equal(t, "containerd's password", password, m.setting(configPath, criV2+originAuth+"password"))
	equal(t, "the kubelet's login", "ann:"+password, m.kubeletLogins()[origin])
	equal(t, "the node's own setting", "[azure/capz]", m.setting(configPath, criV2+"registry|headers|X-Meta-Source-Client"))
	equal(t, "the CA", string(ca.PEM()), m.read(node.WindowsDir+"/tls/mirror.example.com_5000_.crt"))
	m.wantPrivate(configPath, loginsPath, hostsFolder+"/docker.io/hosts.toml", node.WindowsDir, node.WindowsDir+"/registry.bundle")
	m.wantRest(b)

	m.bootstrap(&node.Bundle{Name: "registry"})
	m.wantRestart()
	equal(t, "files after an empty bundle", before, m.files())
	if m.has(hostsFolder + "/docker.io") {
		t.Error("an empty folder is left, which hides _default")
	}
}

func TestLiveUpdateRestartsContainerdOnlyWhenAllowed(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "2.1.4", imageConfig)
	first, second, third := registryBundle(t, login(secretMark+"1")), registryBundle(t, login(secretMark+"2")), registryBundle(t, login(secretMark+"3"))
	m.bootstrap(first)

	m.wantEnd(m.install("-Live", second), pending)
	m.wantChanges()
	equal(t, "the kubelet's login", "ann:"+secretMark+"2", m.kubeletLogins()[origin])
	equal(t, "the kept bundle", string(second.Encode()), m.read(node.WindowsDir+"/registry.bundle"))
	m.wantEnd(m.install("-Live", second), pending)
	m.wantEnd(m.install("-Live", third), pending)

	// Going back to what containerd started with leaves nothing to restart for.
	m.wantEnd(m.install("-Live", first), done)
	m.wantChanges()

	m.wantEnd(m.install("-Live", second), pending)
	m.wantEnd(m.install("-Live -RestartContainerd", second), done)
	m.wantRestart()
	m.wantEnd(m.install("-Live", second), done)

	m.wantEnd(m.install("-Live", third), pending)
	must(t, errors.Join(m.stop("containerd", true), m.start("containerd")))
	m.wantEnd(m.install("-Live", third), done)
}

func TestAChangedMirrorNeedsNoRestart(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "1.7.30", imageConfig)
	m.bootstrap(registryBundle(t, settings{mirrored: "docker.io"}))
	m.wantEnd(m.install("-Live -RestartContainerd", registryBundle(t, settings{mirrored: "quay.io"})), done)
	m.wantChanges()
	equal(t, "folders for Docker Hub and Quay", []bool{false, true}, []bool{m.has(hostsFolder + "/docker.io"), m.has(hostsFolder + "/quay.io/hosts.toml")})
}

func TestEveryFileComesBackIfTheServicesDoNot(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		fault func(m *machine, service string, isNew bool) error
		want  string
	}{
		"containerd does not start": {want: "cannot start containerd", fault: func(_ *machine, service string, isNew bool) error {
			if isNew {
				return errors.New("cannot start " + service)
			}
			return nil
		}},
		"containerd starts without its CRI plugin": {want: "unknown service runtime.v1.RuntimeService", fault: func(m *machine, _ string, isNew bool) error {
			m.cri.with(func() { m.cri.down = isNew })
			return nil
		}},
		"the kubelet does not start": {want: "cannot start kubelet", fault: func(_ *machine, service string, isNew bool) error {
			if isNew && service == "kubelet" {
				return errors.New("cannot start kubelet")
			}
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, old := newMachine(t, "1.7.30", imageConfig), registryBundle(t, settings{mirrored: "quay.io"})
			m.bootstrap(old)
			before := m.files()
			m.onStart = func(service string) error { return tc.fault(m, service, m.read(configPath) != before[configPath]) }

			m.wantFailure(m.install("-Live -RestartContainerd", registryBundle(t, everything(newCA(t)))), tc.want, "was put back as it was")
			equal(t, "files", before, m.files())
			equal(t, "the kept bundle", string(old.Encode()), m.read(node.WindowsDir+"/registry.bundle"))
			m.wantRunning("containerd", "kubelet")
			m.wantRest(old)
		})
	}
}

func TestANodeThatCannotBeRestoredSaysSo(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "1.7.30", imageConfig)
	m.cri.with(func() { m.cri.down = true })
	m.wantFailure(m.install("", registryBundle(t, login(password))), "unknown service", "could not be put back", "install.log")
	equal(t, "the config", imageConfig, m.read(configPath))
	m.wantRunning("containerd", "kubelet")
}

func TestAServiceThatIsStillStartingIsAskedAgainToStop(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "1.7.30", imageConfig)
	m.services["containerd"].refusals = 1
	m.bootstrap(registryBundle(t, login(password)))
	m.wantChanges("Stop-Service containerd", "Stop-Service containerd", "Start-Service containerd", "Start-Service kubelet")
}

func TestAKubeletThatHasNotJoinedDoesNotFailTheBootstrap(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "1.7.30", imageConfig)
	m.onStart = func(service string) error { return map[string]error{"kubelet": errors.New("no config")}[service] }
	m.bootstrap(registryBundle(t, login(password)))
	m.wantRestart()

	m.bootstrap(registryBundle(t, login(secretMark)))
	m.wantChanges("Stop-Service containerd", "Start-Service containerd")
}

func TestTheKubeletsOtherLoginsStay(t *testing.T) {
	t.Parallel()
	auth := func(login string) string {
		return `{"auth": "` + base64.StdEncoding.EncodeToString([]byte(login)) + `"}`
	}
	own := `{
	"HttpHeaders": {"": "2020-01-01T00:00:00Z", "a": [1, -2.5e3, null, "}\"]"]},
	"auths": {"other.example.com": ` + auth("bob:1") + `, "OTHER.example.com": ` + auth("bob:2") + `,
		"https:\/\/registry.example.com/": ` + auth("old:3") + `}
}`
	for name, file := range map[string]string{
		"UTF-8":               own,
		"with a BOM and CRLF": "\ufeff" + strings.ReplaceAll(own, "\n", "\r\n"),
		"UTF-16":              "\xff\xfe" + strings.Join(strings.Split(own, ""), "\x00") + "\x00",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, b := newMachine(t, "1.7.30", imageConfig), registryBundle(t, login(password))
			m.write(loginsPath, file)
			m.bootstrap(b)
			equal(t, "logins", map[string]string{"other.example.com": "bob:1", "OTHER.example.com": "bob:2", origin: "ann:" + password}, m.kubeletLogins())
			m.wantRest(b)

			m.bootstrap(&node.Bundle{Name: "registry"})
			var want, got any
			must(t, errors.Join(json.Unmarshal([]byte(own), &want), json.Unmarshal([]byte(m.read(loginsPath)), &got)))
			equal(t, "the file after an empty bundle", want, got)
		})
	}
}

func TestAnEntryThatWouldVoidTheKubeletsFileIsSetAside(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "1.7.30", imageConfig)
	m.write(loginsPath, `{"auths":{"a":{"auth":"not base64!"},"b":{"auth":"bm9jb2xvbg=="},"c":{},"d":{"auth":"YTpi"}}}`)
	m.bootstrap(registryBundle(t, login(password)))
	equal(t, "logins", map[string]string{"c": "", "d": "a:b", origin: "ann:" + password}, m.kubeletLogins())
}

func TestLoginsFollowTheKubeletsRootDir(t *testing.T) {
	t.Parallel()
	const moved = "C:/kubelet/config.json"
	m, b := newMachine(t, "1.7.30", imageConfig), registryBundle(t, login(password))
	m.bootstrap(b)
	for _, r := range b.Records {
		if r.Kind == node.KubeletLoginsRecord {
			r.Fields[0] = moved
		}
	}
	m.wantEnd(m.install("-Live", b), done)
	equal(t, "the old and the new file exist", []bool{false, true}, []bool{m.has(loginsPath), m.has(moved)})
	m.bootstrap(prePull(t, "Fail", origin+"/a:1"))
	equal(t, "pulls", []string{origin + "/a:1 ann:" + password}, m.cri.attempts())
	m.wantEnd(m.install("-Live", &node.Bundle{Name: "registry"}), pending)
	equal(t, "the file exists after an empty bundle", false, m.has(moved))
}

func TestABrokenConfigJSONIsRefusedAndNotQuoted(t *testing.T) {
	t.Parallel()
	m, b := newMachine(t, "1.7.30", imageConfig), registryBundle(t, login(password))
	for _, file := range []string{`{"auths":{"a":{"password":"` + secretMark + `"}}`, `{"a":` + secretMark + `}`, `["a"]`, `{"a":1,}`, `{} {}`} {
		m.write(loginsPath, file)
		m.wantRefusal(b, "config.json is not a JSON object")
	}
}

func TestArbitraryPasswordsArriveUnchanged(t *testing.T) {
	t.Parallel()
	pieces := []string{
		`"`, `'`, `\`, "`", "$", "$(exit)", "$_", "$1", "%PATH%", "{{", "}}", "{%", ":", "#", "[", "]", "=", ",", "|", " ", `"""`, "'''", `\u0041`, `\n`,
		"é", "ß", "日本語", "😀", "\u201c", "\u2019", "\u00ad", "\u2028", "\ufeff", " # latchkey:added", "#latchkey:off ", "2020-01-01T00:00:00Z", "a", "A",
	}
	random := rand.New(rand.NewPCG(3, 7))
	m := newMachine(t, "2.1.4", imageConfig)
	for range 4 {
		s := settings{passwords: map[string]string{}}
		var images, wantPulls []string
		for i := range 25 {
			var value strings.Builder
			for range 1 + random.IntN(12) {
				value.WriteString(pieces[random.IntN(len(pieces))])
			}
			host := fmt.Sprintf("r%d.example.com", i)
			s.passwords[host] = "x" + value.String() + "x"
			images = append(images, host+"/a:1")
			wantPulls = append(wantPulls, host+"/a:1 ann:"+s.passwords[host])
		}
		m.cri.with(func() { m.cri.images, m.cri.pulls = nil, nil })
		m.bootstrap(prePull(t, "Fail", images...), registryBundle(t, s))

		kubelet := m.kubeletLogins()
		for host, want := range s.passwords {
			equal(t, "containerd's password for "+host, want, m.setting(configPath, criV2+"registry|configs|"+host+"|auth|password"))
			equal(t, "the kubelet's login for "+host, "ann:"+want, kubelet[host])
		}
		equal(t, "pulls", wantPulls, m.cri.attempts())
	}
}

func TestPasswordsThatPowerShellTakesForEqualAreRotated(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "2.1.4", imageConfig)
	for _, want := range []string{"ab", "aB", "a\u00adB"} {
		m.bootstrap(registryBundle(t, login(want)))
		m.wantRestart()
		equal(t, "the password", want, m.setting(configPath, criV2+originAuth+"password"))
	}
}

package windows_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	programPath = "C:/Program Files/containerd/containerd.exe"
	configPath  = "C:/Program Files/containerd/config.toml"
	hostsFolder = "C:/Program Files/containerd/certs.d"
	loginsPath  = "C:/var/lib/kubelet/config.json"
	logPath     = node.WindowsDir + "/install.log"

	// secretMark is in every password, so that one check covers all output.
	secretMark = "s3cr3t"

	done    = "latchkey: done"
	pending = "latchkey: done, restart pending"
)

// imageConfig has the shape of the config in the usual Windows images for Azure.
const imageConfig = `root = "C:\\ProgramData\\containerd\\root"
state = "C:\\ProgramData\\containerd\\state"
version = 2
imports = ["C:\\Program Files\\containerd\\conf.d\\*.toml"]

[grpc]
  address = "\\\\.\\pipe\\containerd-containerd"

[plugins]
  [plugins."io.containerd.grpc.v1.cri"]
    sandbox_image = "mcr.example.com/pause:3.9"
    [plugins."io.containerd.grpc.v1.cri".cni]
      bin_dir = "C:/image/cni/bin"
      conf_dir = "C:/image/cni/conf"
    [plugins."io.containerd.grpc.v1.cri".registry.headers]
      X-Meta-Source-Client = ["azure/capz"]
`

// machine is a scratch root that stands for drive C:, with a fake Windows around it.
type machine struct {
	*fakeOS
	t    *testing.T
	root string
	env  map[string]string
	cri  *fakeCRI
}

// bareMachine has no containerd.
func bareMachine(t *testing.T) *machine {
	t.Helper()
	programs.SkipIfShort(t)
	root, err := os.MkdirTemp(scratch, "c")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	address, listener, err := listenOnPipe(root)
	must(t, err)
	m := &machine{t: t, root: root, env: map[string]string{"LATCHKEY_ROOT": root}, cri: &fakeCRI{}}
	t.Cleanup(m.cri.serve(listener))
	m.fakeOS = &fakeOS{
		services: map[string]*service{},
		registry: map[string]map[string]string{environmentKey: {"Path": "ExpandString:" + machinePath}},
		address:  address,
		onStart:  func(string) error { return nil },
		onStop:   func(string) {},
	}
	m.write(node.WindowsDir+"/install.ps1", string(node.Installer(topology.Windows)))
	return m
}

// newMachine runs that version of containerd with that config, and a kubelet.
func newMachine(t *testing.T, version, config string) *machine {
	t.Helper()
	m := bareMachine(t)
	m.write(programPath, standIn(t, version))
	m.startServices(config)
	return m
}

func (m *machine) startServices(config string) {
	if config != "" {
		m.write(configPath, config)
	}
	m.services["containerd"] = &service{
		Name: "containerd", StartMode: "Auto",
		PathName: `"C:\Program Files\containerd\containerd.exe" --run-service --address ` + m.address,
	}
	m.services["kubelet"] = &service{Name: "kubelet", needs: "containerd"}
	must(m.t, errors.Join(m.start("containerd"), m.start("kubelet")))
}

func (m *machine) path(name string) string {
	return filepath.Join(m.root, strings.TrimPrefix(name, "C:"))
}

func (m *machine) write(name, content string) {
	m.t.Helper()
	must(m.t, os.MkdirAll(filepath.Dir(m.path(name)), 0o755))
	must(m.t, os.WriteFile(m.path(name), []byte(content), 0o755))
}

func (m *machine) read(name string) string {
	m.t.Helper()
	content, err := os.ReadFile(m.path(name))
	must(m.t, err)
	return string(content)
}

func (m *machine) has(name string) bool {
	_, err := os.Stat(m.path(name))
	return err == nil
}

// setting returns a value of a TOML file as text, or "<nil>". The key has | between its parts.
func (m *machine) setting(file, key string) string {
	m.t.Helper()
	var value any
	must(m.t, toml.Unmarshal([]byte(m.read(file)), &value))
	for part := range strings.SplitSeq(key, "|") {
		table, _ := value.(map[string]any)
		value = table[part]
	}
	return fmt.Sprint(value)
}

// files maps each file outside the installer's own folder to its content, or to the hash of a program.
func (m *machine) files() map[string]string {
	m.t.Helper()
	files := map[string]string{}
	must(m.t, filepath.WalkDir(m.root, func(path string, entry fs.DirEntry, err error) error {
		if path == m.path(node.WindowsDir) {
			return fs.SkipDir
		}
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		name := "C:" + filepath.ToSlash(strings.TrimPrefix(path, m.root))
		if files[name] = m.read(name); len(files[name]) > 1<<20 {
			files[name] = fmt.Sprintf("%x", sha256.Sum256([]byte(files[name])))
		}
		return nil
	}))
	return files
}

// run runs a command line, and holds it to what is promised of every run.
func (m *machine) run(command string) result {
	m.t.Helper()
	m.changes = nil
	r := runInShell(m.t, command, m.env, m.answer)
	if len(r.lines) == 0 || slices.ContainsFunc(r.lines, func(line string) bool { return !strings.HasPrefix(line, "latchkey: ") }) {
		m.t.Fatalf("the installer printed more than its own lines, or nothing:\n%s", r)
	}
	log := m.read(logPath)
	if strings.Contains(r.String()+log, secretMark) {
		m.t.Errorf("a secret was printed or logged:\n%s\n%s", r, log)
	}
	if !strings.HasSuffix(log, r.lines[len(r.lines)-1]+"\r\n") {
		m.t.Errorf("the log does not end as the output does:\n%s\n%s", r, log)
	}
	for name := range m.files() {
		if strings.HasSuffix(name, ".latchkey") {
			m.t.Errorf("%s was left behind", name)
		}
	}
	if work, _ := filepath.Glob(m.path(node.WindowsDir + "/work-*")); len(work) > 0 && !strings.Contains(r.String(), "could not be put back") {
		m.t.Errorf("%s was left behind", work)
	}
	return r
}

// install runs the installer with those flags. Without any it finds the bundles where bootstrap data puts them.
func (m *machine) install(flags string, bundles ...*node.Bundle) result {
	m.t.Helper()
	folder := node.WindowsDir
	if flags != "" {
		folder += "/mounted"
	}
	command := fmt.Sprintf("& '%s' %s", m.path(node.WindowsDir+"/install.ps1"), flags)
	for _, b := range bundles {
		name := folder + "/" + b.Name + ".bundle"
		m.write(name, string(b.Encode()))
		command += fmt.Sprintf(" '%s'", m.path(name))
	}
	return m.run(command)
}

func (m *machine) bootstrap(bundles ...*node.Bundle) result {
	m.t.Helper()
	return m.wantEnd(m.install("", bundles...), done)
}

func (m *machine) wantEnd(r result, last string) result {
	m.t.Helper()
	if r.code != 0 || r.lines[len(r.lines)-1] != last {
		m.t.Fatalf("want exit code 0 and %q, got %d:\n%s", last, r.code, r)
	}
	return r
}

func (m *machine) wantFailure(r result, words ...string) {
	m.t.Helper()
	last := r.lines[len(r.lines)-1]
	if r.code != 1 || !strings.HasPrefix(last, "latchkey: error: ") || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(last, w) }) {
		m.t.Fatalf("want exit code 1 and an error with %q, got %d:\n%s", words, r.code, r)
	}
}

// wantRefusal wants a bootstrap run to fail before it touches a file or a service.
func (m *machine) wantRefusal(b *node.Bundle, words ...string) {
	m.t.Helper()
	before := m.files()
	m.wantFailure(m.install("", b), words...)
	equal(m.t, "files", before, m.files())
	m.wantChanges()
}

// wantRest wants a further bootstrap run to write, restart and download nothing.
func (m *machine) wantRest(bundles ...*node.Bundle) {
	m.t.Helper()
	before := m.files()
	equal(m.t, "the output of a second run", []string{done}, m.bootstrap(bundles...).lines)
	equal(m.t, "files after a second run", before, m.files())
	m.wantChanges()
}

func (m *machine) wantChanges(changes ...string) {
	m.t.Helper()
	equal(m.t, "changes to the system", changes, m.changes)
}

func (m *machine) wantRestart() {
	m.t.Helper()
	m.wantChanges("Stop-Service containerd", "Start-Service containerd", "Start-Service kubelet")
}

func (m *machine) wantRunning(names ...string) {
	m.t.Helper()
	for _, name := range names {
		if s := m.services[name]; s == nil || s.ProcessID == 0 {
			m.t.Errorf("the service %s is not running", name)
		}
	}
}

func (m *machine) wantPrivate(names ...string) {
	m.t.Helper()
	for _, name := range names {
		if !isPrivate(m.path(name)) {
			m.t.Errorf("%s is not restricted to SYSTEM and Administrators", name)
		}
	}
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

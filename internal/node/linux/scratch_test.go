//go:build linux

// Package linux_test runs the Linux installer against a scratch root, with real containerd judging the result.
package linux_test

import (
	"encoding/base64"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	configFile = "/etc/containerd/config.toml"
	loginsFile = "/var/lib/kubelet/config.json"
	hostsDir   = "/etc/containerd/certs.d"

	containerd1 = "containerd-1"
	containerd2 = "containerd-2"
)

// fakeSystemctl keeps a service's state in files. It refuses a config for as long as the file "poison" names a word in it.
// With the file "required-by-caller" it passes a restart on to its caller, as systemd does along Requires=.
// With the file "hang" the next restart never ends.
const fakeSystemctl = `#!/bin/sh
cd "$SERVICES"
case $1 in
show) if [ "$4" = InvocationID ]; then echo "InvocationID=$(wc -l <starts)"; else cat unit; fi ;;
is-active) [ -e "$3.active" ] ;;
restart)
	if [ -e required-by-caller ] && [ "$3" != --job-mode=ignore-requirements ]; then kill "$PPID"; fi
	echo "$2" >>starts
	rm -f "$2.active"
	if rm hang 2>/dev/null; then exec tail -f /dev/null; fi
	if [ -e poison ] && grep -qf poison "$LATCHKEY_ROOT/etc/containerd/config.toml"; then exit 1; fi
	: >"$2.active" ;;
daemon-reload) : >reloaded ;;
esac
`

// scratch is a node's file system, with a made-up service manager.
type scratch struct {
	t *testing.T
	// outside holds the fakes and the service's state, so that root holds only what a node would.
	root, outside string
	containerd    string
	shell, path   string
	installer     []byte
}

// newScratch makes a node with that release line of containerd, or with none.
func newScratch(t *testing.T, containerd string) *scratch {
	t.Helper()
	programs.SkipIfShort(t)
	s := &scratch{t: t, root: t.TempDir(), outside: t.TempDir(), shell: "/bin/sh", installer: node.Installer(topology.Linux)}
	s.path = s.tools(nil)
	s.setState("starts", "")
	s.setState("unit", "")
	s.setState("systemctl", fakeSystemctl)
	s.setState("sleep", "#!/bin/sh\n")
	if containerd != "" {
		s.containerd = programs.Path(t, containerd+"/containerd")
		s.must(os.Symlink(s.containerd, filepath.Join(s.outside, "containerd")))
		s.setState("containerd.active", "")
	}
	return s
}

// nodeTools is all that the installer may run. Flatcar and every cloud-init image have these.
var nodeTools = strings.Fields("awk base64 cat chmod cp curl cut flock grep gzip head id ln mkdir mv readlink rm rmdir sed sha256sum stat sync tail timeout tr wc")

// tools returns a folder that holds nodeTools alone, with some of them replaced.
func (s *scratch) tools(replaced map[string]string) string {
	dir := s.t.TempDir()
	for _, name := range nodeTools {
		path, ok := replaced[name]
		if !ok {
			path = programs.Path(s.t, name)
		}
		s.must(os.Symlink(path, filepath.Join(dir, name)))
	}
	return dir
}

func (s *scratch) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// setState has another process write the file: a script that this one held open during a fork could not be run.
func (s *scratch) setState(name, content string) {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), "/bin/sh", "-c", `cat >"$0" && chmod 700 "$0"`, filepath.Join(s.outside, name))
	cmd.Stdin = strings.NewReader(content)
	s.must(cmd.Run())
}

func (s *scratch) write(name, content string) {
	s.t.Helper()
	s.must(os.MkdirAll(filepath.Dir(s.root+name), 0o755))
	s.must(os.WriteFile(s.root+name, []byte(content), 0o644))
}

func (s *scratch) read(name string) string {
	s.t.Helper()
	content, err := os.ReadFile(s.root + name)
	s.must(err)
	return string(content)
}

func (s *scratch) has(name string) bool {
	_, err := os.Lstat(s.root + name)
	return err == nil
}

// run gives the installer flags and bundles, and returns the last line that it printed.
func (s *scratch) run(flags string, bundles ...[]byte) (last string, err error) {
	s.t.Helper()
	dir := s.t.TempDir()
	args := append([]string{dir + "/install.sh"}, strings.Fields(flags)...)
	s.must(os.WriteFile(args[0], s.installer, 0o600))
	for i, bundle := range bundles {
		name := filepath.Join(dir, string(rune('a'+i)))
		s.must(os.WriteFile(name, bundle, 0o600))
		args = append(args, name)
	}
	cmd := exec.CommandContext(s.t.Context(), s.shell, args...)
	cmd.Env = []string{"LATCHKEY_ROOT=" + s.root, "SERVICES=" + s.outside, "PATH=" + s.outside + ":" + s.path}
	out, err := cmd.CombinedOutput()
	s.t.Logf("install.sh %s\n%s", flags, out)
	if strings.Contains(string(out), marker) {
		s.t.Errorf("the output holds a secret")
	}
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	for _, line := range lines {
		if err == nil && !strings.HasPrefix(line, "latchkey: ") {
			s.t.Errorf("a tool complained: %s", line)
		}
	}
	return lines[len(lines)-1], err
}

func (s *scratch) install(bundles ...[]byte) {
	s.t.Helper()
	s.expect("latchkey: done", "", bundles...)
}

func (s *scratch) expect(want, flags string, bundles ...[]byte) {
	s.t.Helper()
	if last, err := s.run(flags, bundles...); err != nil || last != want {
		s.t.Fatalf("the installer ended with %q (%v), want %q", last, err, want)
	}
}

// refuse checks that the run fails with those words, and leaves every file as it was.
func (s *scratch) refuse(words string, bundles ...[]byte) {
	s.t.Helper()
	before := s.files()
	last, err := s.run("", bundles...)
	if err == nil || !strings.HasPrefix(last, "latchkey: error: ") || !strings.Contains(last, words) {
		s.t.Errorf("the installer ended with %q (%v), want an error with %q", last, err, words)
	}
	s.equal("files after a failed run", before, s.files())
}

func (s *scratch) equal(what string, want, got any) {
	s.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (s *scratch) walk(visit func(name string, info fs.FileInfo)) {
	s.must(filepath.Walk(s.root, func(path string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(path, s.root)
		if err == nil && !info.IsDir() && name != "/etc/latchkey/lock" && !strings.HasSuffix(name, ".loaded") {
			visit(name, info)
		}
		return err
	}))
}

// files returns each file's mode and content.
func (s *scratch) files() map[string]string {
	files := map[string]string{}
	s.walk(func(name string, info fs.FileInfo) { files[name] = info.Mode().String() + " " + s.read(name) })
	return files
}

func (s *scratch) restarts() []string {
	content, err := os.ReadFile(filepath.Join(s.outside, "starts"))
	s.must(err)
	return strings.Fields(string(content))
}

// kubeletLogins reads config.json as the kubelet does, into "user:password" by key.
func (s *scratch) kubeletLogins() map[string]string {
	s.t.Helper()
	var file struct {
		Auths map[string]struct{ Auth string }
	}
	s.must(json.Unmarshal([]byte(s.read(loginsFile)), &file))
	logins := map[string]string{}
	for key, entry := range file.Auths {
		login, err := base64.StdEncoding.DecodeString(entry.Auth)
		s.must(err)
		logins[key] = string(login)
	}
	return logins
}

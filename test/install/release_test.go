// Package install tries what a user installs: the release, the manifests and the development set-up.
package install

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

const (
	version    = "v0.1.7"
	repository = "images.example.com/team/latchkey"
	components = "runtime-extension-components.yaml"
)

var dist string

func TestMain(m *testing.M) {
	var err error
	if dist, err = os.MkdirTemp("", "latchkey-dist-"); err != nil {
		panic(err)
	}
	code := sandboxtest.Main(m, sandbox.Options{NoCAPI: true, NoSimulator: true, NoLatchkey: true})
	_ = os.RemoveAll(dist)
	os.Exit(code)
}

var must = sandboxtest.Must

// try runs a program in a folder. Arguments of the form NAME=value before the program are variables.
func try(t *testing.T, dir string, args ...string) (string, error) {
	t.Helper()
	env := os.Environ()
	for ; strings.Contains(args[0], "="); args = args[1:] {
		env = append(env, args[0])
	}
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = dir, env, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), err
}

func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	out, err := try(t, dir, args...)
	must(t, err)
	return out
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(content)
}

var built struct {
	sync.Once
	err error
}

// release runs "make release" once, for this machine's platform only, and returns the version's folder.
func release(t *testing.T) string {
	t.Helper()
	programs.SkipIfShort(t)
	built.Do(func() {
		_, built.err = try(t, programs.Root(), "make", "release", "VERSION="+version, "IMAGE="+repository, "DIST="+dist, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	})
	must(t, built.err)
	return filepath.Join(dist, "runtime-extension-latchkey", version)
}

func TestTheReleaseListsItsChecksumsAndItsImages(t *testing.T) {
	dir := release(t)
	entries, err := os.ReadDir(dir)
	must(t, err)
	var want string
	for _, entry := range entries {
		if entry.Name() != "checksums.txt" {
			want += fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(read(t, dir, entry.Name()))), entry.Name())
		}
	}
	if got := read(t, dir, "checksums.txt"); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if got, want := read(t, dir, "images.txt"), repository+":"+version+"\n"+updater.DefaultLinuxImage+"\n"+updater.DefaultWindowsImage+"\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestClusterctlGeneratesTheProviderFromTheRelease(t *testing.T) {
	dir, home := release(t), t.TempDir()
	config := filepath.Join(home, "clusterctl.yaml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "providers:\n- {name: latchkey, type: RuntimeExtensionProvider, url: %q}\n", filepath.Join(dir, components)), 0o600))
	out := run(t, home, "HOME="+home, "XDG_CONFIG_HOME="+home, "CLUSTERCTL_DISABLE_VERSIONCHECK=true", programs.Path(t, "clusterctl"),
		"generate", "provider", "--config", config, "--runtime-extension", "latchkey:"+version)
	for _, want := range []string{"image: " + repository + ":" + version, "kind: ExtensionConfig", "clusterctl.cluster.x-k8s.io", "namespace: latchkey-system"} {
		if !strings.Contains(out, want) {
			t.Errorf("the provider lacks %q:\n%s", want, out)
		}
	}
}

func TestTheCLIRendersAnExampleOutsideTheCheckout(t *testing.T) {
	unpacked := t.TempDir()
	run(t, unpacked, "tar", "-xzf", filepath.Join(release(t), fmt.Sprintf("latchkey_%s_%s_%s.tar.gz", version, runtime.GOOS, runtime.GOARCH)))
	if out := run(t, unpacked, filepath.Join(unpacked, "latchkey"), "version"); !strings.HasPrefix(out, "latchkey "+version+" ") {
		t.Errorf("the version is %q", out)
	}
	fromArchive := run(t, unpacked, filepath.Join(unpacked, "latchkey"), "render", "-f", "examples/azure")

	home := t.TempDir()
	run(t, home, "git", "-c", "safe.directory=*", "clone", "--quiet", "file://"+programs.Root(), "clone")
	run(t, filepath.Join(home, "clone"), "GOBIN="+home, "go", "install", ".")
	fromClone := run(t, home, filepath.Join(home, "latchkey"), "render", "-f", "clone/examples/azure")

	for _, out := range []string{fromArchive, fromClone} {
		if !strings.Contains(out, "name: contoso-latchkey") || !strings.Contains(out, "userAssignedIdentities/acr-pull") {
			t.Errorf("the example is not patched:\n%s", out)
		}
	}
}

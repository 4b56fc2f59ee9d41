package programs

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
)

// The working directory is read at start-up, so that a test which changes it
// does not lose the checkout.
var root = findRoot()

// Root returns the top folder of the checkout.
func Root() string { return root }

func findRoot() string {
	start, _ := os.Getwd()
	_, source, _, _ := runtime.Caller(0)
	for _, dir := range []string{start, filepath.Dir(source)} {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join(dir, "test", "programs", "checkout.go")); err == nil {
				return dir
			}
		}
	}
	return start
}

// Latchkey builds the checkout's binary, once per process, and returns its path.
// With LATCHKEY_RACE set in the environment, the binary has the race detector.
func Latchkey() (string, error) { return buildLatchkey() }

var buildLatchkey = sync.OnceValues(func() (string, error) {
	dir, race := filepath.Join(root, "bin", "test"), os.Getenv("LATCHKEY_RACE") != ""
	var env []string
	if race {
		dir, env = dir+"-race", []string{"CGO_ENABLED=1"}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "latchkey")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	// Test packages build side by side. With its scratch folder on the same
	// file system, go replaces the binary by rename, so none runs half a file.
	if _, err := goCommand(append(env, "GOTMPDIR="+dir), "build", "-race="+strconv.FormatBool(race), "-o", path, "."); err != nil {
		return "", err
	}
	return path, nil
})

var moduleDirs sync.Map

// ModuleDir returns the folder of a module at the version that go.mod
// requires, unless it is given as MODULE@VERSION, and downloads the module if need be.
func ModuleDir(module string) (string, error) {
	if dir, ok := moduleDirs.Load(module); ok {
		return dir.(string), nil
	}
	out, err := goCommand(nil, "mod", "download", "-json", module)
	if err != nil {
		return "", err
	}
	var info struct{ Dir string }
	if err := json.Unmarshal(out, &info); err != nil {
		return "", fmt.Errorf("locating module %s: %w", module, err)
	}
	moduleDirs.Store(module, info.Dir)
	return info.Dir, nil
}

func goCommand(env []string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(context.Background(), "go", args...)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), env...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return out, nil
}

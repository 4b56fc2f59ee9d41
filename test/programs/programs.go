// Package programs finds the outside programs that tests and the demo run.
// Use it in any test that needs more than Go: it skips the test on a
// workstation that lacks the program, and fails it under CI.
package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// cacheFolders are where "make tools" puts programs, below .cache. They come
// before PATH because they hold the pinned versions.
var cacheFolders = []string{"bin", "conda/bin", "envtest/bin"}

// Find returns the absolute path of a program, or an error that says how to get it.
func Find(name string) (string, error) {
	for _, folder := range cacheFolders {
		if path, err := exec.LookPath(filepath.Join(Root(), ".cache", folder, name)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf(`%s is neither in .cache nor on PATH: run "make tools", or install it`, name)
	}
	return filepath.Abs(path)
}

// Path is Find for tests. It skips the test under -short, and treats a missing
// program as Unavailable does.
func Path(t testing.TB, name string) string {
	t.Helper()
	SkipIfShort(t)
	path, err := Find(name)
	if err != nil {
		Unavailable(t, "%v", err)
	}
	return path
}

// SkipIfShort keeps a slow test, or one that needs an outside program, out of "make test-unit".
func SkipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("not part of the -short run")
	}
}

// Unavailable ends a test that cannot run on this machine. It skips, unless CI
// is set and -short is not: there a skip would pass for a success.
func Unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" && !testing.Short() {
		t.Fatalf("cannot run, and CI allows no skip: "+format, args...)
	}
	t.Skipf(format, args...)
}

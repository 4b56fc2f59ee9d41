// Package windows_test runs the Windows installer, exactly as a node receives it, against a scratch
// root: under powershell.exe on Windows, and under pwsh elsewhere.
package windows_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// shell is a running testdata/driver.ps1.
type shell struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Scanner
}

// shells holds the idle shells, and nil for each that has not been started.
var shells = make(chan *shell, 2)

// scratch is a folder with a short name, since a socket's path is bounded.
var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "win"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	// Windows may give a short 8.3 name, which the installer would spell out.
	scratch, _ = filepath.EvalSymlinks(scratch)
	for range cap(shells) {
		shells <- nil
	}
	code := m.Run()
	for range cap(shells) {
		if s := <-shells; s != nil {
			_ = s.in.Close()
			_ = s.cmd.Wait()
		}
	}
	_ = os.RemoveAll(scratch)
	os.Exit(code)
}

// powerShell returns a command that runs a script as bootstrap data does.
func powerShell(t *testing.T, script string, args ...string) *exec.Cmd {
	t.Helper()
	name := "pwsh"
	if runtime.GOOS == "windows" {
		name = "powershell.exe"
	}
	args = append([]string{"-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-File", script}, args...)
	cmd := exec.CommandContext(context.Background(), programs.Path(t, name), args...)
	// A proxy would take downloads off loopback, and PowerShell 7's modules break 5.1.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return strings.HasSuffix(name, "_PROXY") || name == "PSMODULEPATH"
	})
	cmd.Env = append(cmd.Env, "POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off", "DOTNET_EnableDiagnostics=0",
		"TMPDIR="+scratch, "XDG_CACHE_HOME="+scratch, "XDG_CONFIG_HOME="+scratch, "XDG_DATA_HOME="+scratch)
	return cmd
}

func startShell(t *testing.T) *shell {
	t.Helper()
	cmd := powerShell(t, filepath.Join("testdata", "driver.ps1"))
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	return &shell{cmd: cmd, in: in, out: bufio.NewScanner(out)}
}

// result is how a script ended.
type result struct {
	code  int
	lines []string
}

func (r result) String() string { return strings.Join(r.lines, "\n") }

// fake answers a call to a cmdlet that only Windows has.
type fake func(name string, args []string) (any, error)

func runInShell(t *testing.T, command string, env map[string]string, answer fake) result {
	t.Helper()
	s, finished := <-shells, false
	defer func() {
		// A test that ends in the middle of a script leaves the shell waiting for an answer.
		if !finished && s != nil {
			_ = s.cmd.Process.Kill()
			_ = s.cmd.Wait()
			s = nil
		}
		shells <- s
	}()
	if s == nil {
		s = startShell(t)
	}
	send := json.NewEncoder(s.in)
	must(t, send.Encode(map[string]any{"Command": command, "Env": env}))

	var r result
	for s.out.Scan() {
		line := s.out.Text()
		if code, ok := strings.CutPrefix(line, "="); ok {
			r.code, _ = strconv.Atoi(code)
			finished = true
			return r
		}
		call, ok := strings.CutPrefix(line, "@")
		if !ok {
			r.lines = append(r.lines, line)
			continue
		}
		var words []string
		must(t, json.Unmarshal([]byte(call), &words))
		value, err := answer(words[0], words[1:])
		reply := map[string]any{"Value": value, "Error": ""}
		if err != nil {
			reply["Error"] = err.Error()
		}
		must(t, send.Encode(reply))
	}
	t.Fatalf("PowerShell ended early:\n%s", r)
	return r
}

var buildStandIn = sync.OnceValues(func() ([]byte, error) {
	path := filepath.Join(scratch, "stand-in.exe")
	build := exec.CommandContext(context.Background(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./testdata/containerd")
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the stand-in for containerd: %w\n%s", err, out)
	}
	return os.ReadFile(path)
})

// standIn returns a containerd.exe that prints that version, and checks that a config is TOML.
func standIn(t *testing.T, version string) string {
	t.Helper()
	programs.SkipIfShort(t)
	program, err := buildStandIn()
	must(t, err)
	return string(program) + "\n" + version
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

//go:build linux

// Package installers_test sends one table of nodes through both installers, and has real containerd 1.7 and 2.x judge the result.
//
// What "config dump" can show is tried in a scratch folder, with PowerShell for Linux. Pulls are tried on the test nodes.
package installers_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/wish"
	"github.com/capi-latchkey/latchkey/topology"
)

// marker is part of every password here, and must be in no output.
const marker = "s3cr3t"

var (
	systems = []topology.OS{topology.Linux, topology.Windows}
	lines   = []realnode.Containerd{realnode.Containerd1, realnode.Containerd2}
	must    = sandboxtest.Must
)

// scratch is a folder that stands for a node's disk.
type scratch struct {
	t  *testing.T
	os topology.OS
	// dir is containerd's folder, and outside holds what a node would not have.
	root, dir, outside string
	containerd         string
	// killAt, unless it is zero, is the step at which the next run is killed.
	killAt int
}

// killer stands in for mv, with which the Linux installer makes each change. It counts the moments before and after.
const killer = `#!/bin/sh
step() { echo >>"$STEPS"; [ "$(wc -l <"$STEPS")" != "$KILL_AT" ] || kill -9 0; }
step
command -p mv "$@" || exit
step
`

func newScratch(t *testing.T, system topology.OS, line realnode.Containerd) *scratch {
	t.Helper()
	s := &scratch{t: t, os: system, containerd: programs.Path(t, string(line)+"/containerd")}
	// TempDir would put the test's name, commas and all, into the paths in a config.
	top, err := os.MkdirTemp("", "node") //nolint:usetesting
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	s.root, s.outside = top+"/root", top
	program := top + "/containerd"
	if s.dir = s.root + "/etc/containerd"; system == topology.Windows {
		s.dir = s.root + "/Program Files/containerd"
		program = s.dir + "/containerd.exe"
	}
	must(t, os.MkdirAll(s.dir, 0o755))
	must(t, os.Symlink(s.containerd, program))
	must(t, os.Symlink(programs.Path(t, "false"), top+"/systemctl"))
	must(t, os.WriteFile(top+"/install.ps1", node.Installer(system), 0o600))
	return s
}

// write takes a path below containerd's folder. DIR in the content stands for that folder.
func (s *scratch) write(name, content string) {
	s.t.Helper()
	must(s.t, os.MkdirAll(filepath.Dir(s.dir+"/"+name), 0o755))
	must(s.t, os.WriteFile(s.dir+"/"+name, []byte(strings.ReplaceAll(content, "DIR", s.dir)), 0o644))
}

func (s *scratch) read(name string) string {
	s.t.Helper()
	content, err := os.ReadFile(s.dir + "/" + name)
	must(s.t, err)
	return strings.ReplaceAll(string(content), s.dir, "DIR")
}

// files returns every file of the node but the lock, the log, the last bundle and the note of a pending restart.
func (s *scratch) files() map[string]string {
	s.t.Helper()
	files := map[string]string{}
	must(s.t, filepath.WalkDir(s.root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || slices.Contains([]string{"lock", "install.log", "registry.bundle", "containerd.loaded"}, entry.Name()) {
			return err
		}
		content, err := os.ReadFile(path)
		files[strings.TrimPrefix(path, s.root)] = string(content)
		return err
	}))
	return files
}

// run returns what the installer printed for a bundle. It never restarts anything.
func (s *scratch) run(bundle []byte) (output string) {
	s.t.Helper()
	script, file := s.outside+"/install.ps1", s.outside+"/registry.bundle"
	must(s.t, os.WriteFile(file, bundle, 0o600))
	if s.os == topology.Windows {
		output = runInShell(s.t, request{Root: s.root, Script: script, Bundle: file, KillAt: s.killAt})
	} else {
		cmd := exec.CommandContext(s.t.Context(), "sh", "-c", `[ "$KILL_AT" = 0 ] && rm -f mv || { printf %s "$KILLER" >mv; chmod +x mv; : >"$STEPS"; }; exec sh "$@"`, "sh", script, "--live", file)
		cmd.Dir, cmd.SysProcAttr = s.outside, &syscall.SysProcAttr{Setpgid: true}
		cmd.Env = []string{"LATCHKEY_ROOT=" + s.root, "PATH=" + s.outside + ":/usr/bin:/bin", "KILLER=" + killer, "STEPS=" + s.outside + "/steps", "KILL_AT=" + strconv.Itoa(s.killAt)}
		// The last line says how it ended.
		out, _ := cmd.CombinedOutput()
		output = string(out)
	}
	s.killAt = 0
	return checked(s.t, output)
}

// checked holds an installer's output to what is promised of every run. Only on a full disk may its tools complain.
func checked(t *testing.T, output string) string {
	t.Helper()
	for line := range strings.Lines(output) {
		isOurs := strings.HasPrefix(line, "latchkey: ") || strings.Contains(output, "error: the disk")
		if !isOurs || strings.Contains(line, marker) {
			t.Errorf("the installer printed a secret, or a line that is not its own: %s", line)
		}
	}
	return strings.TrimSpace(output)
}

func isDone(output string) bool {
	return strings.HasSuffix(strings.TrimSuffix(output, ", restart pending"), "latchkey: done")
}

func (s *scratch) bundle(w wish.Wish) []byte {
	s.t.Helper()
	w.OS = s.os
	return w.Bundle(s.t)
}

func (s *scratch) install(w wish.Wish) {
	s.t.Helper()
	if output := s.run(s.bundle(w)); !isDone(output) {
		s.t.Fatalf("on %s: %s", s.os, output)
	}
}

// view is what containerd makes of the config: each setting that is not empty, by its path with | between the parts.
// The name of CRI's plugin for images is left out, and the sandbox image is "sandbox".
type view map[string]string

func (s *scratch) view() (view, error) {
	config := s.dir + "/config.toml"
	if _, err := os.Stat(config); err != nil {
		config = os.DevNull
	}
	out, err := exec.CommandContext(s.t.Context(), s.containerd, "--config", config, "config", "dump").Output()
	var tables map[string]any
	if err == nil {
		err = toml.Unmarshal(out, &tables)
	}
	plugin := "plugins|io.containerd.cri.v1.images|"
	if strings.Contains(s.containerd, string(realnode.Containerd1)) {
		plugin = "plugins|io.containerd.grpc.v1.cri|"
	}
	v, short := view{}, strings.NewReplacer(plugin+"sandbox_image", "sandbox", plugin+"pinned_images|", "", plugin, "")
	var flatten func(path string, value any)
	flatten = func(path string, value any) {
		table, ok := value.(map[string]any)
		for name, value := range table {
			flatten(path+"|"+name, value)
		}
		if text := fmt.Sprint(value); !ok && text != "" && text != "[]" && path != "|imports" && path != "|version" {
			v[short.Replace(path[1:])] = strings.ReplaceAll(text, s.dir, "DIR")
		}
	}
	flatten("", tables)
	return v, err
}

func (s *scratch) mustView() view {
	s.t.Helper()
	v, err := s.view()
	must(s.t, err)
	return v
}

type request struct {
	Root, Script, Bundle string
	KillAt               int
}

// shell is a running testdata/driver.ps1.
type shell struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Scanner
}

// shells holds the idle shells, and nil for each that has not been started.
var shells = make(chan *shell, 2)

// shellHome takes PowerShell's caches.
var shellHome string

func TestMain(m *testing.M) {
	var err error
	if shellHome, err = os.MkdirTemp("", "pwsh"); err != nil {
		panic(err)
	}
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
	_ = os.RemoveAll(shellHome)
	os.Exit(code)
}

func runInShell(t *testing.T, r request) string {
	t.Helper()
	pwsh, s := programs.Path(t, "pwsh"), <-shells
	defer func() { shells <- s }()
	if s == nil {
		cmd := exec.CommandContext(context.Background(), pwsh, "-NoProfile", "-NonInteractive", "-File", "testdata/driver.ps1")
		cmd.Env = append(os.Environ(), "HOME="+shellHome, "TMPDIR="+shellHome, "POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off", "DOTNET_EnableDiagnostics=0")
		in, err := cmd.StdinPipe()
		must(t, err)
		out, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		s = &shell{cmd: cmd, in: in, out: bufio.NewScanner(out)}
	}
	must(t, json.NewEncoder(s.in).Encode(r))
	var output strings.Builder
	for s.out.Scan() {
		if s.out.Text() == "=" {
			return output.String()
		}
		output.WriteString(s.out.Text() + "\n")
	}
	// It has been killed.
	_ = s.cmd.Wait()
	s = nil
	return output.String()
}

package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/test/manual"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

func TestTheTutorialRunsInTheSandbox(t *testing.T) {
	t.Parallel()
	programs.Path(t, "kubectl")
	programs.Path(t, "kube-controller-manager")
	home := t.TempDir()
	envFile := filepath.Join(home, "bin", "sandbox.env")
	sandboxtest.Must(t, os.Mkdir(filepath.Dir(envFile), 0o700))
	stay, scratch := demo(t, "-stay", "-env", envFile)
	stdout, err := stay.StdoutPipe()
	sandboxtest.Must(t, err)
	stay.Stderr = os.Stderr
	sandboxtest.Must(t, stay.Start())
	for lines := bufio.NewScanner(stdout); lines.Scan() && !strings.Contains(lines.Text(), "The sandbox is up"); {
		t.Log(lines.Text())
	}

	page, err := os.ReadFile(filepath.Join(programs.Root(), "docs", "tutorial.md"))
	sandboxtest.Must(t, err)
	commands := manual.Blocks(string(page), "sh")
	if commands[0] != "make sandbox\n" {
		t.Fatalf("the tutorial begins with %q", commands[0])
	}
	shell := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", strings.Join(commands[1:], ""))
	shell.Dir, shell.Env = home, append(os.Environ(), "HOME="+home)
	output, err := shell.CombinedOutput()
	if t.Logf("%s", output); err != nil {
		t.Fatal(err)
	}
	// What the page shows must be printed, in that order.
	rest := strings.Join(strings.Fields(string(output)), " ")
	for line := range strings.Lines(strings.Join(manual.Blocks(string(page), "text"), "")) {
		var found bool
		if _, rest, found = strings.Cut(rest, strings.Join(strings.Fields(line), " ")); !found {
			t.Fatalf("the commands do not print %q", line)
		}
	}

	sandboxtest.Must(t, stay.Process.Signal(os.Interrupt))
	sandboxtest.Must(t, stay.Wait())
	sandboxtest.Must(t, nothingLeftIn(scratch))
	if _, err := os.Stat(envFile); err == nil {
		t.Error("the file for the shell outlives the sandbox")
	}
}

package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

const asDemo = "LATCHKEY_TEST_AS_DEMO"

func TestMain(m *testing.M) {
	if os.Getenv(asDemo) != "" {
		main()
	}
	os.Exit(m.Run())
}

// demo returns the demo as a shell would start it, in a process group of its own. All that it starts has the scratch folder in its arguments.
func demo(t *testing.T, args ...string) (cmd *exec.Cmd, scratch string) {
	t.Helper()
	programs.SkipIfShort(t)
	if err := sandbox.Check(); err != nil {
		programs.Unavailable(t, "%v", err)
	}
	scratch = t.TempDir()
	cmd = exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), asDemo+"=1", "TMPDIR="+scratch)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd, scratch
}

func processesIn(scratch string) []string {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	var found []string
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(scratch)) {
			program, _, _ := bytes.Cut(line, []byte{0})
			found = append(found, filepath.Base(string(program)))
		}
	}
	return found
}

func nothingLeftIn(scratch string) error {
	files, err := os.ReadDir(scratch)
	if left := processesIn(scratch); len(left)+len(files) > 0 {
		return fmt.Errorf("left behind: the processes %v and the files %v", left, files)
	}
	return err
}

func TestTheDemoTellsItsStoryAndCleansUp(t *testing.T) {
	t.Parallel()
	cmd, scratch := demo(t)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	rest := string(output)
	for _, want := range []string{"has pulled the image", "No machine has the typo", "has refused the first new worker", "The cause:", "$ latchkey status demo", "WrongLogin", "is complete"} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing, or out of order:\n%s", want, output)
		}
	}
	sandboxtest.Must(t, nothingLeftIn(scratch))
}

func TestASignalLeavesNoProcessAndNoFile(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"Ctrl-C": syscall.SIGINT, "kill -9": syscall.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			cmd, scratch := demo(t)
			stdout, err := cmd.StdoutPipe()
			sandboxtest.Must(t, err)
			sandboxtest.Must(t, cmd.Start())
			for lines := bufio.NewScanner(stdout); lines.Scan(); {
				if strings.Contains(lines.Text(), "1. Creating") {
					break
				}
			}
			// Two servers with their etcd, three managers and Latchkey.
			if running := processesIn(scratch); len(running) < 8 {
				t.Fatalf("only %v are running", running)
			}

			sandboxtest.Must(t, syscall.Kill(-cmd.Process.Pid, signal))
			if err := cmd.Wait(); !errors.As(err, new(*exec.ExitError)) {
				t.Errorf("an interrupted demo ended with %v", err)
			}
			sandboxtest.Eventually(t, "the children to end", func() error { return nothingLeftIn(scratch) })
		})
	}
}

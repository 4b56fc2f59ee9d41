//go:build unix

package cli

import (
	"bytes"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/capi-latchkey/latchkey/test/programs"
)

func TestTheFirstSignalEndsRenderAndPlan(t *testing.T) {
	programs.SkipIfShort(t)
	binary, err := programs.Latchkey()
	if err != nil {
		t.Fatal(err)
	}
	for command, signal := range map[string]syscall.Signal{"render -f -": syscall.SIGINT, "plan -f - --to .": syscall.SIGTERM} {
		cmd := exec.CommandContext(t.Context(), binary, strings.Fields(command)...)
		input, err := cmd.StdinPipe()
		if err == nil {
			err = cmd.Start()
		}
		// More than a pipe holds, so the write ends only once the command is at work.
		if err == nil {
			_, err = input.Write(bytes.Repeat([]byte("# a comment\n"), 100_000))
		}
		if err == nil {
			err = cmd.Process.Signal(signal)
		}
		if err != nil {
			t.Fatalf("%s: %v", command, err)
		}
		// Only the signal itself stops work that never looks at a context.
		if err := cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != signal {
			t.Errorf("%s ended with %v", command, err)
		}
	}
}

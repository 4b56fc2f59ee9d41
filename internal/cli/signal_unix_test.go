//go:build unix

package cli

import (
	"bufio"
	"bytes"
	"fmt"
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

func TestTheFirstSignalEndsTheWorkOnManyClusters(t *testing.T) {
	programs.SkipIfShort(t)
	binary, err := programs.Latchkey()
	if err != nil {
		t.Fatal(err)
	}
	// The warning about this Cluster is the last thing before the work on the others.
	clusters := "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: plain}}"
	for i := range 500 {
		clusters += fmt.Sprintf("\n---\n{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: c%d, namespace: team-a},"+
			" spec: {topology: {classRef: {name: fleet, namespace: platform}, version: v1.34.1}}}", i)
	}
	for command, signal := range map[string]syscall.Signal{"render -f fleet -": syscall.SIGTERM, "plan -f fleet --to fleet -": syscall.SIGINT} {
		var stdout bytes.Buffer
		cmd := exec.CommandContext(t.Context(), binary, strings.Fields(command)...)
		cmd.Dir, cmd.Stdin, cmd.Stdout = "../../examples", strings.NewReader(clusters), &stdout
		stderr, err := cmd.StderrPipe()
		if err == nil {
			err = cmd.Start()
		}
		var warning string
		if err == nil {
			warning, err = bufio.NewReader(stderr).ReadString('\n')
		}
		if err == nil {
			err = cmd.Process.Signal(signal)
		}
		if err != nil || !strings.Contains(warning, "has no spec.topology") {
			t.Fatalf("%s: %v, after %q", command, err, warning)
		}
		if err := cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != signal || stdout.Len() > 0 {
			t.Errorf("%s ended with %v, and printed %d bytes", command, err, stdout.Len())
		}
	}
}

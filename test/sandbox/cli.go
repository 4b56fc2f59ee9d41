package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// Run runs the latchkey command with KUBECONFIG set to the management cluster's. It returns what the command
// wrote to both streams, and its exit code. The error is for a command that could not run.
func (s *Sandbox) Run(ctx context.Context, stdin []byte, args ...string) (output string, code int, err error) {
	binary, err := programs.Latchkey()
	if err != nil {
		return "", 0, err
	}
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+s.Management.Kubeconfig, "HOME="+s.family.dir)
	cmd.Stdin = bytes.NewReader(stdin)
	cmd.SysProcAttr = inProcessGroup(s.family.leader.Process.Pid)
	out, err := cmd.CombinedOutput()
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) && ctx.Err() == nil {
		return string(out), exit.ExitCode(), nil
	}
	return string(out), 0, err
}

// RunUntil repeats the latchkey command until it has that exit code and prints each fragment, and returns that output.
func (s *Sandbox) RunUntil(ctx context.Context, args []string, wantCode int, fragments ...string) (output string, err error) {
	err = Wait(ctx, fmt.Sprintf("latchkey %q to print %q", args, fragments), func() (err error) {
		var code int
		if output, code, err = s.Run(ctx, nil, args...); err != nil {
			return err
		}
		if code != wantCode || slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(output, f) }) {
			return fmt.Errorf("it exits %d with:\n%s", code, output)
		}
		return nil
	})
	return output, err
}

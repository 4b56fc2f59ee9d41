package sandbox

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"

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

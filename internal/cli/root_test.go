package cli

import (
	"strings"
	"testing"
)

func TestHelpAndCompletionRefuseANameThatTheyDoNotKnow(t *testing.T) {
	for _, tc := range []struct {
		args string
		code int
		want string
	}{
		{"completion zsh", exitDone, "#compdef latchkey"},
		{"completion --help", exitDone, "source <(latchkey completion bash)"},
		{"help", exitDone, "Available Commands"},
		{"help plan", exitDone, "--fail-on-replace"},
		{"completion", exitUsage, "bash, zsh, fish or powershell"},
		{"completion pwsh", exitUsage, "bash, zsh, fish or powershell"},
		{"help rendr", exitUsage, `unknown command "rendr"`},
	} {
		t.Run(tc.args, func(t *testing.T) {
			var stdout, stderr strings.Builder
			code := Main(strings.Fields(tc.args), strings.NewReader(""), &stdout, &stderr)
			got, other := stdout.String(), stderr.String()
			if tc.code != exitDone {
				got, other = other, got
			}
			if code != tc.code || !strings.Contains(got, tc.want) || other != "" {
				t.Errorf("exit code %d, stdout %q, stderr %q", code, &stdout, &stderr)
			}
		})
	}
}

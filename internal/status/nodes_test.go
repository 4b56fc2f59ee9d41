package status

import (
	"strings"
	"testing"
)

func TestAKubeconfigFromASecret(t *testing.T) {
	kubeconfig := func(cluster, user string) string {
		return `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
			clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", ` + cluster + `}}], users: [{name: u, user: {` + user + `}}]}`
	}
	for name, tc := range map[string]struct{ text, want string }{
		"may hold its own token":           {kubeconfig("", "token: s3cret"), ""},
		"may not run a program":            {kubeconfig("", "exec: {command: absent}"), "runs a program"},
		"may not use a provider":           {kubeconfig("", "auth-provider: {name: oidc}"), "runs a program"},
		"may not read a token from a file": {kubeconfig("", "tokenFile: absent"), "reads a file"},
		"may not read a key from a file":   {kubeconfig("", "client-key: absent"), "reads a file"},
		"may not read its CA from a file":  {kubeconfig("certificate-authority: absent", ""), "reads a file"},
		"is not quoted if it is malformed": {"users: s3cret", "no usable kubeconfig"},
		"is not replaced by a default one": {"", "no usable kubeconfig"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := selfContained([]byte(strings.ReplaceAll(tc.text, "\t", "")))
			if (err == nil) != (tc.want == "") || err != nil && (!strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "s3cret")) {
				t.Errorf("got %v, want %q", err, tc.want)
			}
		})
	}
}

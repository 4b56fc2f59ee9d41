package reconcile

import (
	"fmt"
	"strings"
	"testing"
)

func kubeconfigFor(cluster, user string) []byte {
	return fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
  clusters: [{name: a, cluster: {%s}}], users: [{name: a, user: {%s}}]}`, cluster, user)
}

func TestAKubeconfigMustHoldItsOwnCredentials(t *testing.T) {
	const (
		server = `server: "https://127.0.0.1:1"`
		exec   = "exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: %s}"
	)
	for name, tc := range map[string]struct {
		text  []byte
		words string
	}{
		"a token":             {kubeconfigFor(server, "token: hush"), ""},
		"a key pair and a CA": {kubeconfigFor(server+", certificate-authority-data: Y2E=", "token: hush, client-certificate-data: Y2E=, client-key-data: Y2E="), ""},
		"a program":           {kubeconfigFor(server, fmt.Sprintf(exec, "hush")), "plug-in"},
		"a program's path":    {kubeconfigFor(server, fmt.Sprintf(exec, "/bin/hush")), "in the kubeconfig itself"},
		"a provider":          {kubeconfigFor(server, "auth-provider: {name: hush}"), "plug-in"},
		"a token file":        {kubeconfigFor(server, "tokenFile: hush"), "names a file"},
		"a key file":          {kubeconfigFor(server, "client-key: hush"), "names a file"},
		"a certificate file":  {kubeconfigFor(server, "client-certificate: hush"), "names a file"},
		"a CA file":           {kubeconfigFor(server+", certificate-authority: hush", "token: hush"), "names a file"},
		"no server":           {kubeconfigFor("", "token: hush"), "is not valid"},
		"a list for a token":  {kubeconfigFor(server, "token: [hush]"), "is not valid"},
		"something not YAML":  {[]byte("hush: [hush"), "is not valid"},
		"nothing":             {nil, "is not valid"},
	} {
		t.Run(name, func(t *testing.T) {
			config, err := ParseKubeconfig(tc.text)
			if tc.words == "" {
				if err != nil || config.BearerToken != "hush" {
					t.Fatalf("not accepted: %v", err)
				}
			} else if err == nil || !strings.Contains(err.Error(), tc.words) || strings.Contains(err.Error(), "hush") {
				t.Errorf("got %v, want %q and none of the input", err, tc.words)
			}
		})
	}
}

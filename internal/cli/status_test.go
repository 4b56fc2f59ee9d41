package cli

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"
)

func TestStatusRefusesWrongUsageBeforeItConnects(t *testing.T) {
	for args, want := range map[string]string{
		"a b":                     "at most 1 arg",
		"a -A":                    "but not both",
		"a -o yaml":               "table, wide or json",
		"a --timeout 1m":          "needs --wait",
		"--workload-kubeconfig x": "needs a Cluster's name",
		"-l a==(":                 "--selector",
	} {
		var stdout, stderr bytes.Buffer
		all := append([]string{"status", "--kubeconfig", filepath.Join(t.TempDir(), "absent")}, strings.Fields(args)...)
		if code := Main(all, nil, &stdout, &stderr); code != exitUsage || !strings.Contains(stderr.String(), want) {
			t.Errorf("status %s exits %d with %q", args, code, stderr.String())
		}
	}
}

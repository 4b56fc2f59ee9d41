// Package node_test holds the scenarios that need a real kubelet. Cluster API's kubeadm provider writes
// the bootstrap data, and a real containerd and kubelet start from it, in place of a simulated node.
package node_test

import (
	"os"
	"testing"

	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

var latchkeyFlags = []string{
	// The registries' names are real or made up, and lead to the test's servers only on a node.
	"--early-warning=false",
	"--probe-retry=2s",
	// See expireLoginCache.
	"--kubelet-login-cache=10s",
}

func TestMain(m *testing.M) {
	os.Exit(sandboxtest.Main(m, sandbox.Options{LatchkeyFlags: latchkeyFlags}))
}

func must(t *testing.T, err error) {
	t.Helper()
	sandboxtest.Must(t, err)
}

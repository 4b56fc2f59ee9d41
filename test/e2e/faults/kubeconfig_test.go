package faults

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

func TestAKubeconfigThatNamesAFileIsNotUsed(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Start(t, sandbox.Options{NoCAPI: true, NoSimulator: true})
	var called atomic.Bool
	workload := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { called.Store(true) }))
	t.Cleanup(workload.Close)
	token := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(token, []byte(sandbox.Marker("token")), 0o600))

	c := newBareCluster(t, s, "files")
	must(t, c.PutSecret(ctx, c.Name+"-kubeconfig", map[string]string{"value": fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: u, user: {tokenFile: %q}}]`, workload.URL, token)}))
	must(t, c.Create(ctx, sandbox.Spec{Variables: sandbox.Variables{"pullCheck": "images: [{image: example.com/probe}]"}}))
	cluster, err := c.Get(ctx)
	must(t, err)
	must(t, s.Client.Status().Patch(ctx, cluster, client.RawPatch(types.MergePatchType,
		[]byte(`{"status": {"initialization": {"infrastructureProvisioned": true, "controlPlaneInitialized": true}}}`))))

	sandboxtest.Eventually(t, "Latchkey to refuse the kubeconfig", func() error {
		if !called.Load() && !strings.Contains(readLog(t, s.Latchkey), c.Name+"-kubeconfig names a file") {
			return errors.New("its log does not say so")
		}
		return nil
	})
	if called.Load() {
		t.Error("Latchkey has connected with the file's token")
	}
}

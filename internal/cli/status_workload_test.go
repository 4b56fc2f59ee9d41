package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestStatusReadsNodesWithTheWorkloadKubeconfigInPlaceOfTheSecret(t *testing.T) {
	kubeconfigFor := func(answer http.HandlerFunc) string {
		server := httptest.NewServer(answer)
		t.Cleanup(server.Close)
		path := filepath.Join(t.TempDir(), "kubeconfig")
		text := fmt.Appendf(nil, "apiVersion: v1\nkind: Config\ncurrent-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: %q}}]\n", server.URL)
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	o := &statusOptions{kubectl: genericclioptions.NewConfigFlags(true)}
	o.kubectl.KubeConfig = new(kubeconfigFor(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the management cluster was asked for %s", r.URL.Path)
		http.NotFound(w, r)
	}))
	o.workloadKubeconfig = kubeconfigFor(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "win-1"}}]}`)
	})

	reporter, _, err := o.connect()
	if err != nil {
		t.Fatal(err)
	}
	if nodes, err := reporter.Nodes(t.Context(), &clusterv1.Cluster{}); err != nil || len(nodes) != 1 || nodes[0].Name != "win-1" {
		t.Errorf("got %v, %v", nodes, err)
	}
}

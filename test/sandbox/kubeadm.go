package sandbox

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// kubeadmConfig names the version and an address, so that kubeadm looks for neither on a network.
const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {name: control-plane, criSocket: "unix:///nonexistent"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
controlPlaneEndpoint: %s
`

// AcceptJoins gives the server what "kubeadm join" needs, from the real "kubeadm init" and the real controllers.
// A node then joins through the Link. Further calls do nothing.
func (a *APIServer) AcceptJoins(ctx context.Context) error {
	a.joins.Do(func() { a.joinsErr = a.initKubeadm(ctx) })
	return a.joinsErr
}

func (a *APIServer) initKubeadm(ctx context.Context) error {
	version, err := kubeadm(ctx, "version", "--output=short")
	if err != nil {
		return err
	}
	admin, err := a.KubeconfigFor(a.Link.Addr(), "kubernetes-admin", "system:masters")
	if err != nil {
		return err
	}
	if err := writeFiles(a.dir, map[string][]byte{"admin.conf": admin, "kubeadm.yaml": fmt.Appendf(nil, kubeadmConfig, version, a.Link.Addr())}); err != nil {
		return err
	}
	for _, phase := range []string{"upload-config all", "bootstrap-token"} {
		args := append(strings.Fields("init phase "+phase), "--config="+filepath.Join(a.dir, "kubeadm.yaml"), a.kubeadmLogin())
		if _, err := kubeadm(ctx, args...); err != nil {
			return err
		}
	}
	return a.StartControllers("bootstrapsigner", "csrapproving", "csrsigning")
}

// JoinData returns a cloud-config that joins a node which Cluster API does not know, and does nothing else.
func (a *APIServer) JoinData(ctx context.Context) ([]byte, error) {
	if err := a.AcceptJoins(ctx); err != nil {
		return nil, err
	}
	join, err := kubeadm(ctx, "token", "create", "--print-join-command", "--config="+filepath.Join(a.dir, "kubeadm.yaml"), a.kubeadmLogin())
	const sentinel = "mkdir -p /run/cluster-api && touch /run/cluster-api/bootstrap-success.complete"
	return fmt.Appendf(nil, "#cloud-config\nruncmd: [%q]\n", join+" && "+sentinel), err
}

func (a *APIServer) kubeadmLogin() string {
	return "--kubeconfig=" + filepath.Join(a.dir, "admin.conf")
}

func kubeadm(ctx context.Context, args ...string) (string, error) {
	path, err := programs.Find("kubeadm")
	if err != nil {
		return "", err
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("kubeadm %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

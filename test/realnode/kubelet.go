package realnode

import (
	"context"
	"fmt"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// kubeletConfig turns off all that would act on the host's load, disks or firewall. The short periods
// spare tests a wait, and change nothing about pulls.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
enableServer: false
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
registryPullQPS: 0
syncFrequency: 3s
`

// KubeletVersion returns the version of the kubelet that nodes run. Cluster API takes a Machine of any
// other version for one that is still being upgraded.
func KubeletVersion(t testing.TB) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), programs.Path(t, "kubelet"), "--version").Output()
	if err != nil {
		t.Fatalf("kubelet --version: %v", err)
	}
	return strings.TrimSpace(strings.TrimPrefix(string(out), "Kubernetes"))
}

// Join starts the kubelet, as the last step of "kubeadm join" does, and waits until its Node is ready.
// The kubelet gets the flags that Boot found, then the given ones. It logs in with kubelet, and the
// node's methods with admin. The two may be the same.
func (n *Node) Join(admin, kubelet *rest.Config, flags ...string) {
	n.t.Helper()
	server, err := url.Parse(kubelet.Host)
	n.must(err)
	n.Route(server.Host, server.Host)
	n.client, err = kubernetes.NewForConfig(admin)
	n.must(err)

	const kubeconfigFile, configFile = "/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/config.yaml"
	args := append([]string{"--kubeconfig=" + kubeconfigFile, "--config=" + configFile, "--node-ip=" + nodeIP}, n.kubeletArgs...)
	n.WriteFile(kubeconfigFile, n.kubeconfig(kubelet), 0o600)
	n.WriteFile(configFile, []byte(kubeletConfig), 0o644)
	n.WriteFile(kubeletFlagsFile, fmt.Appendf(nil, "KUBELET_KUBEADM_ARGS=%q\n", strings.Join(append(args, flags...), " ")), 0o644)
	n.MustRun("systemctl", "restart", "kubelet")

	n.waitFor("the Node to be ready", func(ctx context.Context) (bool, error) {
		node, err := n.client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
				return false, fmt.Errorf("%s: %s", c.Reason, c.Message)
			}
		}
		return len(node.Status.Conditions) > 0, nil
	})
}

func (n *Node) kubeconfig(apiServer *rest.Config) []byte {
	n.t.Helper()
	c := rest.CopyConfig(apiServer)
	n.must(rest.LoadTLSFiles(c))
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"default": {Server: c.Host, CertificateAuthorityData: c.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"default": {ClientCertificateData: c.CertData, ClientKeyData: c.KeyData, Token: c.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"default": {Cluster: "default", AuthInfo: "default"}},
		CurrentContext: "default",
	})
	n.must(err)
	return content
}

// waitFor polls until check is true. An error from check only says why it is not true yet.
func (n *Node) waitFor(what string, check func(context.Context) (bool, error)) {
	n.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(250 * time.Millisecond) {
		done, err := check(n.t.Context())
		if done {
			return
		}
		if time.Now().After(deadline) {
			n.t.Fatalf("node %s: gave up waiting for %s: %v", n.Name, what, err)
		}
	}
}

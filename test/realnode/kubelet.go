package realnode

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// kubeletConfig is laid over kubeadm's. It turns off all that would act on the host's load, disks or firewall.
// The short periods spare tests a wait, and change nothing about pulls.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
enableServer: false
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

// WaitReady waits until the node has joined and its Node is ready. Pull and RunPod then act as that administrator.
func (n *Node) WaitReady(admin *rest.Config) {
	n.t.Helper()
	var err error
	n.client, err = kubernetes.NewForConfig(admin)
	n.must(err)
	if _, err := n.ReadFile(SentinelFile); err != nil {
		n.t.Fatalf("node %s has not joined: %v", n.Name, err)
	}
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

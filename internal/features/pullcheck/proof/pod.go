package proof

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/topology"
)

// Probes have a namespace and a ServiceAccount of their own in the workload cluster, because tools
// that hand out pull secrets attach them to the default ServiceAccount.
const (
	Namespace      = "latchkey-probe"
	ServiceAccount = "latchkey-probe"
)

// absentCommand is in no image, so the container fails to start once its image has been pulled.
const absentCommand = "/latchkey-probe/runs-nothing"

// Labels marks the probe pods and what they need.
func Labels() map[string]string {
	return map[string]string{"app.kubernetes.io/managed-by": "latchkey", "app.kubernetes.io/name": "latchkey-probe"}
}

// NewPod returns a pod that makes the node's kubelet pull the images with the node's own credentials.
// It asks for no resources, so that a full node still admits it.
func NewPod(name string, node *corev1.Node, images []string, timeout time.Duration) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: Namespace,
			Name:      name,
			Labels:    Labels(),
			// A pod without a controller would otherwise keep the autoscaler from removing its node.
			Annotations: map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"},
		},
		Spec: corev1.PodSpec{
			NodeName:                      node.Name,
			OS:                            &corev1.PodOS{Name: corev1.OSName(cluster.OSOf(node))},
			RestartPolicy:                 corev1.RestartPolicyNever,
			ServiceAccountName:            ServiceAccount,
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			TerminationGracePeriodSeconds: new(int64(0)),
			// If Latchkey dies, this ends the kubelet's retries against the registry.
			ActiveDeadlineSeconds: new(int64((timeout + time.Minute).Seconds())),
			Tolerations:           []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			SecurityContext:       &corev1.PodSecurityContext{RunAsNonRoot: new(true)},
		},
	}
	var security *corev1.SecurityContext
	if cluster.OSOf(node) == topology.Windows {
		pod.Spec.SecurityContext.WindowsOptions = &corev1.WindowsSecurityContextOptions{RunAsUserName: new("ContainerUser")}
	} else {
		pod.Spec.SecurityContext.RunAsUser = new(int64(65535))
		pod.Spec.SecurityContext.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
		security = &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		}
	}
	for i, image := range images {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
			Name:            containerName(i),
			Image:           image,
			ImagePullPolicy: corev1.PullAlways,
			Command:         []string{absentCommand},
			SecurityContext: security.DeepCopy(),
		})
	}
	return pod
}

func containerName(i int) string { return "image-" + strconv.Itoa(i) }

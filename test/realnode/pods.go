package realnode

import (
	"cmp"
	"context"
	"fmt"
	"net"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/test/realnode/cripull"
)

// RunPod creates the pod on this node, waits until done is true of it and its Events, and returns both.
// The pod is then deleted, so that the kubelet stops retrying it.
func (n *Node) RunPod(pod *corev1.Pod, done func(*corev1.Pod, []corev1.Event) bool) (*corev1.Pod, []corev1.Event) {
	n.t.Helper()
	namespace := cmp.Or(pod.Namespace, metav1.NamespaceDefault)
	pods := n.client.CoreV1().Pods(namespace)
	pod = pod.DeepCopy()
	pod.Spec.NodeName = n.Name
	pod, err := pods.Create(n.t.Context(), pod, metav1.CreateOptions{})
	n.must(err)

	var events []corev1.Event
	n.waitFor("pod "+pod.Name, func(ctx context.Context) (bool, error) {
		current, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		list, err := n.client.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(pod.UID)})
		if err != nil {
			return false, err
		}
		pod, events = current, list.Items
		return done(pod, events), fmt.Errorf("its status is %s, and its warnings are %q", &pod.Status, warnings(events, ""))
	})
	n.must(pods.Delete(n.t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
	return pod, events
}

// Pull has the kubelet pull an image, and returns the kubelet's words if the pull or the pod's sandbox
// fails. Nothing from the image runs. The pull secrets, if any, are in the default namespace.
func (n *Node) Pull(image string, pullSecrets ...corev1.LocalObjectReference) error {
	n.t.Helper()
	var failure error
	n.RunPod(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "pull-"},
		Spec: corev1.PodSpec{
			RestartPolicy:                corev1.RestartPolicyNever,
			AutomountServiceAccountToken: new(false),
			EnableServiceLinks:           new(false),
			ImagePullSecrets:             pullSecrets,
			DNSPolicy:                    corev1.DNSDefault,
			Containers: []corev1.Container{{
				Name: "image", Image: image, ImagePullPolicy: corev1.PullAlways, Command: []string{"/absent"},
			}},
		},
	}, func(pod *corev1.Pod, events []corev1.Event) bool {
		if messages := warnings(events, "FailedCreatePodSandBox"); len(messages) > 0 {
			failure = fmt.Errorf("the sandbox did not start: %s", messages[0])
			return true
		}
		if len(pod.Status.ContainerStatuses) == 0 {
			return false
		}
		status := pod.Status.ContainerStatuses[0]
		if w := status.State.Waiting; w != nil && (w.Reason == "ErrImagePull" || w.Reason == "ImagePullBackOff") {
			failure = fmt.Errorf("%s: %s", w.Reason, w.Message)
		}
		return failure != nil || status.ImageID != ""
	})
	return failure
}

// PullWithoutKubelet is Pull for a node that has not joined. It returns containerd's words if the pull fails.
func (n *Node) PullWithoutKubelet(image string) error {
	ctx, cancel := context.WithTimeout(n.t.Context(), patience)
	defer cancel()
	// A node without logins has no file.
	logins, _ := n.ReadFile("/var/lib/kubelet/config.json")
	return cripull.Pull(ctx, func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", n.proc("root")+"/run/containerd/containerd.sock")
	}, logins, image)
}

// warnings returns the messages of the warnings with that reason, or of all if it is empty.
func warnings(events []corev1.Event, reason string) []string {
	var messages []string
	for i := range events {
		if e := &events[i]; e.Type == corev1.EventTypeWarning && (reason == "" || e.Reason == reason) {
			messages = append(messages, e.Message)
		}
	}
	return messages
}

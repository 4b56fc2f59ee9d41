package proof

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// Result is how the pull of one image ended.
type Result struct {
	Image string `json:"image"`
	// Failure is empty if the image was pulled.
	Failure v1alpha1.PullFailure `json:"failure,omitempty"`
	// Detail is what the workload cluster said, scrubbed and cut short.
	Detail string `json:"detail,omitempty"`
}

// Observe reads a probe of the images on the named node from its pod and, where the caller has read
// them, the pod's Events. Until it is done, the results are what holds if time runs out now.
func Observe(pod *corev1.Pod, events []corev1.Event, node string, images []string) (results []Result, done bool) {
	if change := alteration(pod, node, images); change != "" {
		return FailAll(images, v1alpha1.PodAltered, change), true
	}
	done = true
	for i, image := range images {
		result, final := observeContainer(pod, events, containerName(i), image)
		result.Image = image
		result.Detail = problem.Scrub(strings.ReplaceAll(result.Detail, pod.Name, "probe"))
		results, done = append(results, result), done && final
	}
	return results, done
}

// FailAll returns the results of a probe that failed as a whole.
func FailAll(images []string, failure v1alpha1.PullFailure, detail string) []Result {
	results := make([]Result, len(images))
	for i, image := range images {
		results[i] = Result{Image: image, Failure: failure, Detail: problem.Scrub(detail)}
	}
	return results
}

// alteration says what admission did to the pod that would make its success prove nothing.
func alteration(pod *corev1.Pod, node string, images []string) string {
	switch {
	case len(pod.Spec.ImagePullSecrets) > 0:
		return "it was given a pull secret"
	case pod.Spec.NodeName != node:
		return "it was moved to another node"
	}
	for i, image := range images {
		at := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == containerName(i) })
		switch {
		case at < 0 || pod.Spec.Containers[at].Image != image:
			return "its image was replaced"
		case pod.Spec.Containers[at].ImagePullPolicy != corev1.PullAlways:
			return "its imagePullPolicy was changed"
		}
	}
	return ""
}

func observeContainer(pod *corev1.Pod, events []corev1.Event, name, image string) (result Result, final bool) {
	var waiting corev1.ContainerStateWaiting
	for i := range pod.Status.ContainerStatuses {
		status := &pod.Status.ContainerStatuses[i]
		if status.Name != name {
			continue
		}
		if status.State.Waiting != nil {
			waiting = *status.State.Waiting
		} else if status.ImageID != "" {
			return Result{}, true
		}
	}

	switch waiting.Reason {
	case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
		// The kubelet reaches these steps only after the pull.
		return Result{}, true
	case "ErrImagePull", "RegistryUnavailable", "SignatureValidationFailed", "ImageInspectError", "InvalidImageName":
		return Result{Failure: Classify(waiting.Message, image), Detail: waiting.Message}, true
	case "ImagePullBackOff":
		return observeBackOff(waiting.Message, events, name, image)
	}
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "DeadlineExceeded" {
		return Result{Failure: v1alpha1.PodRefused, Detail: pod.Status.Reason + ": " + pod.Status.Message}, true
	}
	return observeSandbox(events)
}

// observeBackOff finds the error behind a back-off. Kubelets before 1.32 keep it only in an Event.
func observeBackOff(message string, events []corev1.Event, name, image string) (Result, bool) {
	if strings.Contains(message, "ErrImagePull") {
		return Result{Failure: Classify(message, image), Detail: message}, true
	}
	for i := range events {
		e := &events[i]
		if strings.Contains(e.InvolvedObject.FieldPath, "{"+name+"}") && strings.HasPrefix(e.Message, "Failed to pull image") {
			return Result{Failure: Classify(e.Message, image), Detail: e.Message}, true
		}
	}
	return Result{Failure: v1alpha1.OtherPullFailure, Detail: message}, false
}

// observeSandbox explains a pod that has not begun to pull. A sandbox often fails for a while on a new
// node whose network is still coming up, so only a failure to get its image is final.
func observeSandbox(events []corev1.Event) (Result, bool) {
	result := Result{Failure: v1alpha1.TimedOut}
	for i := range events {
		switch e := &events[i]; e.Reason {
		case "Pulling":
			return Result{Failure: v1alpha1.TimedOut, Detail: "the pull began and did not end"}, false
		case "FailedCreatePodSandBox", "NetworkNotReady":
			result = Result{Failure: v1alpha1.SandboxFailure, Detail: e.Message}
		}
	}
	return result, strings.Contains(result.Detail, "sandbox image") || strings.Contains(result.Detail, "failed to pull image")
}

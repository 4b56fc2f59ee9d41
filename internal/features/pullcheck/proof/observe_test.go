package proof

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

func TestTheProbePodIsHarmless(t *testing.T) {
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"win-1", "linux-1"} {
		t.Run(name, func(t *testing.T) {
			node := verifiedFleet().node(name)
			pod := NewPod("probe", node, []string{testImage, "example.com/b"}, time.Minute)
			restricted := api.LevelVersion{Level: api.LevelRestricted, Version: api.LatestVersion()}
			if result := policy.AggregateCheckResults(evaluator.EvaluatePod(restricted, &pod.ObjectMeta, &pod.Spec)); !result.Allowed {
				t.Errorf("it is not restricted: %s", result.ForbiddenDetail())
			}
			spec := pod.Spec
			if *spec.AutomountServiceAccountToken || len(spec.ImagePullSecrets) > 0 || spec.ServiceAccountName != ServiceAccount ||
				spec.NodeName != name || string(spec.OS.Name) != node.Status.NodeInfo.OperatingSystem {
				t.Errorf("its spec is %+v", spec)
			}
			if len(spec.Tolerations) != 1 || spec.Tolerations[0] != (corev1.Toleration{Operator: corev1.TolerationOpExists}) {
				t.Errorf("its tolerations are %+v", spec.Tolerations)
			}
			for _, c := range spec.Containers {
				if c.ImagePullPolicy != corev1.PullAlways || len(c.Command) != 1 || c.Command[0] != absentCommand {
					t.Errorf("a container is %+v", c)
				}
			}
		})
	}
}

func TestAProbePodIsRead(t *testing.T) {
	const unauthorized = "unexpected status from HEAD request to https://registry.example.com/v2/x: 401 Unauthorized"
	pulled := corev1.ContainerStatus{ImageID: "other@sha256:1", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "StartError"}}}
	waiting := func(reason, message string) corev1.ContainerStatus {
		return corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}}
	}
	event := func(reason, message string) corev1.Event {
		return corev1.Event{Reason: reason, Message: message, InvolvedObject: corev1.ObjectReference{FieldPath: "spec.containers{image-1}"}}
	}
	creating := waiting("ContainerCreating", "")
	cached := waiting("ErrImagePull", unauthorized)
	cached.ImageID = "sha256:1"

	for name, tc := range map[string]struct {
		status corev1.ContainerStatus
		change func(*corev1.Pod)
		events []corev1.Event
		want   v1alpha1.PullFailure
		done   bool
	}{
		"as a pass once every image is there":          {status: pulled, done: true},
		"as a pass if only the container failed":       {status: waiting("CreateContainerError", "no such user"), done: true},
		"as unfinished while one image is not":         {status: creating, want: v1alpha1.TimedOut},
		"as a failure by the kubelet's words":          {status: waiting("ErrImagePull", unauthorized), want: v1alpha1.WrongLogin, done: true},
		"as a failure although the node has the image": {status: cached, want: v1alpha1.WrongLogin, done: true},
		"through a back-off that has the cause":        {status: waiting("ImagePullBackOff", "Back-off pulling image: ErrImagePull: "+unauthorized), want: v1alpha1.WrongLogin, done: true},
		"as unfinished in a back-off without it":       {status: waiting("ImagePullBackOff", "Back-off pulling image"), want: v1alpha1.OtherPullFailure},
		"through the Event behind such a back-off": {
			status: waiting("ImagePullBackOff", "Back-off pulling image"), events: []corev1.Event{event("Failed", "Failed to pull image: "+unauthorized)},
			want: v1alpha1.WrongLogin, done: true,
		},
		"as a sandbox failure at once if the pause image is refused": {
			status: creating, events: []corev1.Event{event("FailedCreatePodSandBox", `failed to pull image "pause": `+unauthorized)},
			want: v1alpha1.SandboxFailure, done: true,
		},
		"as a sandbox failure only in the end if the network is not up": {
			status: creating, events: []corev1.Event{event("FailedCreatePodSandBox", "failed to setup network")}, want: v1alpha1.SandboxFailure,
		},
		"as a slow pull if the sandbox came up after all": {
			status: creating, events: []corev1.Event{event("Pulling", ""), event("FailedCreatePodSandBox", "failed to get sandbox image")}, want: v1alpha1.TimedOut,
		},
		"as refused if the kubelet rejected it": {
			status: corev1.ContainerStatus{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "ContainerStatusUnknown"}}},
			change: func(p *corev1.Pod) { p.Status.Phase, p.Status.Reason = corev1.PodFailed, "OutOfpods" }, want: v1alpha1.PodRefused, done: true,
		},
		"as no proof with a pull secret": {
			status: pulled, change: func(p *corev1.Pod) { p.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "x"}} }, want: v1alpha1.PodAltered, done: true,
		},
		"as no proof if it may use a cached image": {
			status: pulled, change: func(p *corev1.Pod) { p.Spec.Containers[0].ImagePullPolicy = corev1.PullIfNotPresent }, want: v1alpha1.PodAltered, done: true,
		},
		"as no proof with another image": {
			status: pulled, change: func(p *corev1.Pod) { p.Spec.Containers[1].Image = "public/x" }, want: v1alpha1.PodAltered, done: true,
		},
		"as no proof on another node": {status: pulled, change: func(p *corev1.Pod) { p.Spec.NodeName = "x" }, want: v1alpha1.PodAltered, done: true},
	} {
		t.Run(name, func(t *testing.T) {
			images := []string{"example.com/first", testImage}
			pod := NewPod("probe-x", verifiedFleet().node("win-1"), images, time.Minute)
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{tc.status, pulled}
			pod.Status.ContainerStatuses[0].Name, pod.Status.ContainerStatuses[1].Name = "image-1", "image-0"
			if tc.change != nil {
				tc.change(pod)
			}
			if results, done := Observe(pod, tc.events, "win-1", images); done != tc.done || results[1].Image != testImage || results[1].Failure != tc.want {
				t.Errorf("got %+v, done %t", results, done)
			}
		})
	}
}

func TestAFailedPullIsClassified(t *testing.T) {
	const (
		head      = "unexpected status from HEAD request to https://HOST/v2/app/manifests/1: "
		denied    = "pull access denied, repository does not exist or may require authorization: "
		request   = `failed to do request: Head "https://HOST/v2/app/manifests/1": `
		authorize = "failed to authorize: failed to fetch "
	)
	for message, want := range map[string]v1alpha1.PullFailure{
		// These are what a kubelet reported with containerd 1.7 and 2.x.
		denied + "authorization failed: no basic auth credentials": v1alpha1.NoLogin,
		head + "401 Unauthorized":                                  v1alpha1.WrongLogin,
		authorize + "oauth token: unexpected status from GET request to https://HOST/token?scope=repository%3Aapp%3Apull&service=HOST: 401 Unauthorized": v1alpha1.WrongLogin,
		head + "403 Forbidden":         v1alpha1.NoPermission,
		head + "403 Forbidden\ndenied": v1alpha1.NoPermission,
		denied + "server message: insufficient_scope: authorization failed": v1alpha1.NoPermission,
		"IMAGE: not found": v1alpha1.NoSuchImage,
		"no match for platform in manifest: not found":                                               v1alpha1.WrongPlatform,
		"get image config descriptor: no match for platform in manifest sha256:34cc: not found":      v1alpha1.WrongPlatform,
		request + "tls: failed to verify certificate: x509: certificate signed by unknown authority": v1alpha1.UntrustedCertificate,
		head + "429 Too Many Requests":                                                               v1alpha1.RateLimited,
		request + "dial tcp: lookup HOST on 192.0.2.10:53: no such host":                             v1alpha1.DNSFailure,
		request + "dial tcp 127.1.0.1:5000: connect: connection refused":                             v1alpha1.RegistryUnreachable,
		// These are made up from the texts in containerd, the kubelet and Go.
		authorize + "anonymous token: unexpected status from GET request to https://HOST/oauth2/token?scope=x: 401 Unauthorized":                                              v1alpha1.NoLogin,
		authorize + `anonymous token: Get "https://HOST/token": dial tcp 192.0.2.1:443: i/o timeout`:                                                                          v1alpha1.RegistryUnreachable,
		request + "dial tcp 192.0.2.1:443: connectex: A connection attempt failed":                                                                                            v1alpha1.RegistryUnreachable,
		request + "read tcp 192.0.2.2:50000->192.0.2.1:443: wsarecv: A connection attempt failed because the connected party did not properly respond after a period of time": v1alpha1.RegistryUnreachable,
		request + "write tcp 192.0.2.2:50000->192.0.2.1:443: wsasend: An established connection was aborted by the software in your host machine.":                            v1alpha1.RegistryUnreachable,
		request + "No connection could be made because the target machine actively refused it.":                                                                               v1alpha1.RegistryUnreachable,
		request + "A socket operation was attempted to an unreachable network.":                                                                                               v1alpha1.RegistryUnreachable,
		head + "503 Service Unavailable": v1alpha1.RegistryUnreachable,
		"pull QPS exceeded":              v1alpha1.RateLimited,
		"context deadline exceeded":      v1alpha1.TimedOut,
		"no space left on device":        v1alpha1.OtherPullFailure,
	} {
		// The names hold the words of other causes.
		const host, image = "toomanyrequests.example.com", "toomanyrequests.example.com/x509:denied"
		whole := strings.NewReplacer("HOST", host, "IMAGE", image).Replace(`failed to pull and unpack image "IMAGE": failed to resolve reference "IMAGE": ` + message)
		if got := Classify(whole, image); got != want {
			t.Errorf("%s\nis %s, want %s", whole, got, want)
		}
	}
}

func TestAShortImageNameDoesNotHideTheCause(t *testing.T) {
	for _, image := range []string{"a", "auth", "host", "tcp"} {
		message := `failed to pull and unpack image "docker.io/library/` + image + `:latest": 401 Unauthorized`
		if got := Classify(message, image); got != v1alpha1.WrongLogin {
			t.Errorf("for %s it is %s", image, got)
		}
	}
}

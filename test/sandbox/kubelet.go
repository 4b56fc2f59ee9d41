package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// The kubelet's back-off after a failed pull.
const (
	firstBackOff = 10 * time.Second
	maxBackOff   = 5 * time.Minute
)

// kubelets plays the kubelet of every simulated node in one workload cluster.
type kubelets struct {
	*Workload
	cached client.Client
	// attempts holds each pod's latest attempt, by UID.
	attempts sync.Map
}

type attempt struct {
	at      time.Time
	backOff time.Duration
}

func (w *Workload) startKubelets() error {
	mgr, err := w.sandbox.newManager(w.APIServer)
	if err != nil {
		return err
	}
	k := &kubelets{Workload: w, cached: mgr.GetClient()}
	woken := make(chan event.TypedGenericEvent[string], 1024)
	w.wake = func(node string) { woken <- event.TypedGenericEvent[string]{Object: node} }
	err = errors.Join(
		builder.ControllerManagedBy(mgr).For(&corev1.Namespace{}).Complete(reconciler(k.cached, k.addServiceAccount)),
		builder.ControllerManagedBy(mgr).For(&corev1.Pod{}).
			WatchesRawSource(source.Channel(woken, handler.TypedEnqueueRequestsFromMapFunc(k.podsOn))).
			Complete(reconciler(k.cached, k.syncPod)),
	)
	if err != nil {
		return err
	}
	w.stopKubelets = runManager(mgr)
	return nil
}

func (k *kubelets) addServiceAccount(ctx context.Context, namespace *corev1.Namespace) (reconcile.Result, error) {
	if !namespace.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, nil
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "default"}}
	return reconcile.Result{}, client.IgnoreAlreadyExists(k.Client.Create(ctx, account))
}

func (k *kubelets) podsOn(ctx context.Context, node string) []reconcile.Request {
	var pods corev1.PodList
	// The cache fails only once it has been stopped.
	_ = k.cached.List(ctx, &pods)
	var requests []reconcile.Request
	for _, pod := range pods.Items {
		if pod.Spec.NodeName == node {
			requests = append(requests, reconcile.Request{NamespacedName: types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}})
		}
	}
	return requests
}

func (k *kubelets) syncPod(ctx context.Context, pod *corev1.Pod) (reconcile.Result, error) {
	n := k.Node(pod.Spec.NodeName)
	if n == nil || n.leftAlone.Load() || n.down.Load() {
		return reconcile.Result{}, nil
	}
	if !pod.DeletionTimestamp.IsZero() {
		k.attempts.Delete(pod.UID)
		return reconcile.Result{}, client.IgnoreNotFound(k.Client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID}))
	}
	k.nodesMu.Lock()
	hooks := slices.Clone(k.podHooks)
	k.nodesMu.Unlock()
	for _, hook := range hooks {
		if handled, err := hook(ctx, n, pod); handled || err != nil {
			return reconcile.Result{}, err
		}
	}
	if pod.Status.Phase != corev1.PodPending {
		return reconcile.Result{}, nil
	}

	next := attempt{at: time.Now(), backOff: firstBackOff}
	if value, ok := k.attempts.Load(pod.UID); ok {
		last := value.(attempt)
		if left := last.backOff - time.Since(last.at); left > 0 {
			return reconcile.Result{RequeueAfter: left}, nil
		}
		next.backOff = min(2*last.backOff, maxBackOff)
	}
	before := pod.DeepCopy()
	if err := k.startPod(ctx, n, pod); err != nil {
		return reconcile.Result{}, err
	}
	// With the UID in the patch, it cannot land on a later pod of the same name.
	before.UID = ""
	if err := k.Client.Status().Patch(ctx, pod, client.MergeFrom(before)); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	k.attempts.Store(pod.UID, next)
	return reconcile.Result{RequeueAfter: next.backOff}, nil
}

// startPod sets the pod's status to what one attempt to start it gives.
func (k *kubelets) startPod(ctx context.Context, n *Node, pod *corev1.Pod) error {
	if pod.Status.StartTime == nil {
		pod.Status.StartTime = ptr.To(metav1.Now())
	}
	if admitted, err := k.admit(ctx, n, pod); !admitted {
		return err
	}
	pod.Status.ContainerStatuses = nil
	if err := n.pullSandboxImage(ctx); err != nil {
		for _, c := range pod.Spec.Containers {
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, waiting(c, "ContainerCreating", ""))
		}
		return k.warn(ctx, pod, "FailedCreatePodSandBox", "Failed to create pod sandbox: rpc error: code = Unknown desc = "+err.Error())
	}

	pullSecrets := k.pullSecrets(ctx, pod)
	phase := corev1.PodRunning
	for _, c := range pod.Spec.Containers {
		id, err := n.Pull(ctx, c.Image, pullSecrets...)
		if err != nil {
			phase = corev1.PodPending
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, waiting(c, "ErrImagePull", err.Error()))
			if err := k.warn(ctx, pod, "Failed", fmt.Sprintf("Failed to pull image %q: %v", c.Image, err)); err != nil {
				return err
			}
			continue
		}
		status := pulled(c, id)
		if status.State.Terminated != nil && phase == corev1.PodRunning && pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
			phase = corev1.PodFailed
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status)
	}
	pod.Status.Phase = phase
	return nil
}

// admit fails a pod that does not belong on the node, as the kubelet's own admission does.
func (k *kubelets) admit(ctx context.Context, n *Node, pod *corev1.Pod) (bool, error) {
	o := &corev1.Node{}
	if err := k.Client.Get(ctx, client.ObjectKey{Name: n.Name}, o); err != nil {
		return false, err
	}
	switch {
	case pod.Spec.OS != nil && string(pod.Spec.OS.Name) != string(n.OS):
		pod.Status.Reason, pod.Status.Message = "PodOSNotSupported", "Pod was rejected: Failed to admit pod as the OS field doesn't match node OS"
	case !labels.SelectorFromSet(pod.Spec.NodeSelector).Matches(labels.Set(o.Labels)):
		pod.Status.Reason, pod.Status.Message = "NodeAffinity", "Pod was rejected: Predicate NodeAffinity failed"
	default:
		return true, nil
	}
	pod.Status.Phase = corev1.PodFailed
	return false, nil
}

// pullSandboxImage uses containerd's logins alone, since the kubelet has no part in that pull.
func (n *Node) pullSandboxImage(ctx context.Context) error {
	image := n.sandboxImage()
	if image == "" || n.hasSandboxImage.Load() {
		return nil
	}
	named, err := reference.ParseDockerRef(image)
	if err == nil {
		_, err = n.containerdPull(ctx, named, nil)
	}
	if err != nil {
		return fmt.Errorf("failed to get sandbox image %q: %w", image, err)
	}
	n.hasSandboxImage.Store(true)
	return nil
}

// pullSecrets passes over a Secret that it cannot read, as the kubelet does.
func (k *kubelets) pullSecrets(ctx context.Context, pod *corev1.Pod) [][]byte {
	var configs [][]byte
	for _, ref := range pod.Spec.ImagePullSecrets {
		secret := &corev1.Secret{}
		if k.Client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: ref.Name}, secret) == nil {
			configs = append(configs, secret.Data[corev1.DockerConfigJsonKey])
		}
	}
	return configs
}

func (k *kubelets) warn(ctx context.Context, pod *corev1.Pod, reason, message string) error {
	now := metav1.Now()
	return k.Client.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: pod.Namespace, GenerateName: pod.Name + "."},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Source:         corev1.EventSource{Component: "kubelet", Host: pod.Spec.NodeName},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: message,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
}

func waiting(c corev1.Container, reason, message string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: corev1.ContainerState{
		Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message},
	}}
}

// pulled gives a container with a command a StartError, because the test images hold no program.
func pulled(c corev1.Container, imageID string) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: c.Name, Image: c.Image, ImageID: imageID, ContainerID: "containerd://simulated"}
	if len(c.Command) == 0 {
		status.Ready, status.State.Running = true, &corev1.ContainerStateRunning{StartedAt: metav1.Now()}
		return status
	}
	status.State.Terminated = &corev1.ContainerStateTerminated{
		ExitCode: 128, Reason: "StartError", FinishedAt: metav1.Now(),
		Message: fmt.Sprintf("failed to create containerd task: exec: %q: no such file or directory", c.Command[0]),
	}
	return status
}

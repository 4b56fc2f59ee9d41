package pullcheck

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
)

func (s *session) createPod(ctx context.Context, pod *corev1.Pod) error {
	if _, err := s.prepare(ctx, false); err != nil {
		return err
	}
	err := s.workload.Create(ctx, pod)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		// Someone may have deleted the namespace or the ServiceAccount, and another probe may have made it again.
		if made, _ := s.prepare(ctx, true); made || apierrors.IsNotFound(err) {
			err = s.workload.Create(ctx, pod)
		}
	}
	return err
}

// prepare makes what probe pods need, and reports whether anything was missing.
func (s *session) prepare(ctx context.Context, again bool) (made bool, err error) {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	if s.prepared && !again {
		return false, nil
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: proof.Namespace, Labels: proof.Labels()}}
	namespace.Labels["pod-security.kubernetes.io/enforce"] = "restricted"
	for _, object := range []client.Object{namespace, serviceAccount()} {
		err := s.workload.Get(ctx, client.ObjectKeyFromObject(object), object)
		if apierrors.IsNotFound(err) {
			made, err = true, client.IgnoreAlreadyExists(s.workload.Create(ctx, object))
		}
		if err != nil {
			return false, err
		}
	}
	s.prepared = true
	return made, nil
}

func serviceAccount() *corev1.ServiceAccount {
	return &corev1.ServiceAccount{
		ObjectMeta:                   metav1.ObjectMeta{Namespace: proof.Namespace, Name: proof.ServiceAccount, Labels: proof.Labels()},
		AutomountServiceAccountToken: new(false),
	}
}

// deletePod goes ahead even for a probe that was stopped. With no grace period the pod goes even if its node has.
func (s *session) deletePod(ctx context.Context, pod *corev1.Pod) error {
	return client.IgnoreNotFound(s.workload.Delete(context.WithoutCancel(ctx), pod, client.GracePeriodSeconds(0)))
}

// sweep deletes the probe pods that no probe owns, such as those of a process that was killed.
func (s *session) sweep(ctx context.Context) error {
	s.mu.Lock()
	s.orphans = false
	// No probe begins during a sweep, so these are all that can own a pod in the list.
	var owned []string
	for _, p := range s.running {
		owned = append(owned, p.pod)
	}
	s.mu.Unlock()

	pods := &corev1.PodList{}
	err := s.workload.List(ctx, pods, client.InNamespace(proof.Namespace), client.MatchingLabels(proof.Labels()))
	for i := 0; i < len(pods.Items) && err == nil && ctx.Err() == nil; i++ {
		if pod := &pods.Items[i]; pod.DeletionTimestamp.IsZero() && !slices.Contains(owned, pod.Name) {
			err = s.deletePod(ctx, pod)
		}
	}
	if err == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.orphans = true
	return err
}

// untaint takes the start-up taint off the nodes, in the background.
func (s *session) untaint(nodes []*corev1.Node) {
	if len(nodes) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.task(untainting, func(ctx context.Context) error {
		var failed error
		for _, node := range nodes {
			if err := s.editNode(ctx, node, nil, true); err != nil {
				failed = err
			}
		}
		return failed
	})
}

// editNode sets the Node's annotations, or removes those that are nil, and removes its start-up taint if
// asked to. A Node that has gone needs neither.
func (s *session) editNode(ctx context.Context, node *corev1.Node, annotations map[string]*string, untaint bool) error {
	reader := s.workload.Cached
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		before := &corev1.Node{}
		if err := reader.Get(ctx, client.ObjectKeyFromObject(node), before); err != nil || before.UID != node.UID {
			return err
		}
		reader = s.workload
		switch after := before.DeepCopy(); {
		case untaint && tainted(before):
			// A patch replaces the whole list of taints, so this one needs the lock.
			after.Spec.Taints = slices.DeleteFunc(after.Spec.Taints, proof.IsStartupTaint)
			for name, value := range annotations {
				if delete(after.Annotations, name); value != nil {
					metav1.SetMetaDataAnnotation(&after.ObjectMeta, name, *value)
				}
			}
			return s.workload.Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
		case len(annotations) > 0:
			return s.workload.Patch(ctx, after, annotationPatch(node.UID, annotations))
		}
		return nil
	})
	return client.IgnoreNotFound(err)
}

package controllers

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// The API server refuses an Event whose note is longer. A condition may be longer, but nobody reads that.
const (
	maxEventNote        = 1024
	maxConditionMessage = 4096
)

// ConditionTypes lists the conditions that Latchkey sets on a Cluster.
var ConditionTypes = []string{
	v1alpha1.NodeCredentialsReadyCondition,
	v1alpha1.NodeCredentialsDeliveredCondition,
	v1alpha1.CloudConfigReadyCondition,
	v1alpha1.RegistryPullVerifiedCondition,
	v1alpha1.RegistryAccessibleCondition,
	v1alpha1.WindowsNetworkingReadyCondition,
}

// Report shows the outcome of a reconcile in a condition: true with the message, or false with the
// Problem. It returns the error only if it is one to retry.
func (e *Env) Report(ctx context.Context, cluster *clusterv1.Cluster, conditionType string, err error, message string) error {
	condition := metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: v1alpha1.UpToDateReason, Message: message}
	if p := problem.As(err); p != nil {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, p.Reason, p.Message
		return e.SetCondition(ctx, cluster, condition)
	}
	if err == nil {
		return e.SetCondition(ctx, cluster, condition)
	}
	// These mean that a cache is a moment behind, which is not worth a flicker in the condition.
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || errors.Is(err, context.Canceled) {
		return err
	}
	condition.Status, condition.Reason = metav1.ConditionUnknown, v1alpha1.InternalErrorReason
	condition.Message = "A request to an API server failed, and Latchkey is retrying it. If this lasts, read Latchkey's log."
	return errors.Join(err, e.SetCondition(ctx, cluster, condition))
}

// SetCondition records a condition that was judged on this generation of the Cluster. It writes only
// if that is news, and leaves an Event if the status or the reason changed.
func (e *Env) SetCondition(ctx context.Context, cluster *clusterv1.Cluster, condition metav1.Condition) error {
	condition.ObservedGeneration = cluster.Generation
	condition.Message = truncate(condition.Message, maxConditionMessage)

	turned := false
	err := e.patchConditions(ctx, cluster, func(latest *clusterv1.Cluster) bool {
		old := conditions.Get(latest, condition.Type)
		turned = old == nil || old.Status != condition.Status || old.Reason != condition.Reason
		if !turned && old.Message == condition.Message && old.ObservedGeneration == condition.ObservedGeneration {
			return false
		}
		// Set keeps Cluster API's order, but would claim the latest generation for an older judgement.
		conditions.Set(latest, condition)
		meta.FindStatusCondition(latest.Status.Conditions, condition.Type).ObservedGeneration = condition.ObservedGeneration
		return true
	})
	if err == nil && turned {
		kind := corev1.EventTypeNormal
		if condition.Status == metav1.ConditionFalse && condition.Reason != v1alpha1.ProofPendingReason {
			kind = corev1.EventTypeWarning
		}
		e.Event(cluster, kind, condition.Reason, condition.Type, fmt.Sprintf("%s is %s: %s", condition.Type, condition.Status, condition.Message))
	}
	return err
}

// RemoveCondition takes a condition off the Cluster, if it is there.
func (e *Env) RemoveCondition(ctx context.Context, cluster *clusterv1.Cluster, conditionType string) error {
	return e.patchConditions(ctx, cluster, func(latest *clusterv1.Cluster) bool {
		return meta.RemoveStatusCondition(&latest.Status.Conditions, conditionType)
	})
}

// Event records an Event on an object. The action says what Latchkey was doing.
func (e *Env) Event(object client.Object, kind, reason, action, note string) {
	e.Recorder.Eventf(object, nil, kind, reason, action, "%s", truncate(note, maxEventNote))
}

// patchConditions locks on the resource version, because a patch replaces the whole list and Cluster
// API writes to it too.
func (e *Env) patchConditions(ctx context.Context, cluster *clusterv1.Cluster, change func(*clusterv1.Cluster) bool) error {
	latest := cluster
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if latest == nil {
			latest = &clusterv1.Cluster{}
			if err := e.APIReader.Get(ctx, client.ObjectKeyFromObject(cluster), latest); err != nil {
				return err
			}
		}
		before, after := latest, latest.DeepCopy()
		latest = nil
		if before.UID != cluster.UID || !change(after) {
			return nil
		}
		return e.Client.Status().Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("updating the conditions of Cluster %s/%s: %w", cluster.Namespace, cluster.Name, err)
	}
	return nil
}

func truncate(text string, limit int) string {
	const ellipsis = " ..."
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}

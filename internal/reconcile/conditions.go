package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strconv"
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
)

// The API server refuses an Event whose note is longer. A condition may be longer, but nobody reads that.
const (
	maxEventNote        = 1024
	maxConditionMessage = 4096
)

// Condition describes a condition that a controller sets on a Cluster.
type Condition struct {
	Type string
	// Unreachable and Refused are its status and reason while the workload cluster does not answer, and while
	// it refuses a call. They are zero for a controller that has no work there.
	Unreachable, Refused Outcome
}

// Outcome is what a pass has found. The zero value leaves the condition as it is.
type Outcome struct {
	Status          metav1.ConditionStatus
	Reason, Message string
}

// Absent takes the condition off the Cluster.
var Absent = Outcome{Reason: "Absent"}

// True returns an Outcome with that status.
func True(reason, message string) Outcome { return Outcome{metav1.ConditionTrue, reason, message} }

// False returns an Outcome with that status.
func False(reason, message string) Outcome { return Outcome{metav1.ConditionFalse, reason, message} }

// Unknown returns an Outcome with that status.
func Unknown(reason, message string) Outcome {
	return Outcome{metav1.ConditionUnknown, reason, message}
}

func (o Outcome) saying(message string) Outcome { return Outcome{o.Status, o.Reason, message} }

// write records an Outcome that was judged on this generation of the Cluster. It writes only
// if that is news, and leaves an Event if the status or the reason changed.
func (p *Pass) write(ctx context.Context, o Outcome) error {
	condition := metav1.Condition{
		Type: p.controller.Condition.Type, Status: o.Status, Reason: o.Reason, Message: truncate(o.Message, maxConditionMessage),
		ObservedGeneration: p.Cluster.Generation,
	}
	switch o {
	case Outcome{}:
		return nil
	case Absent:
		return p.patchConditions(ctx, p.Cluster, condition.Type, func(latest *clusterv1.Cluster) bool {
			return meta.RemoveStatusCondition(&latest.Status.Conditions, condition.Type)
		})
	}

	turned := false
	err := p.patchConditions(ctx, p.Cluster, condition.Type, func(latest *clusterv1.Cluster) bool {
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
		p.Event(p.Cluster, kind, condition.Reason, condition.Type, fmt.Sprintf("%s is %s: %s", condition.Type, condition.Status, condition.Message))
	}
	return err
}

// Event records an Event on an object. The action says what Latchkey was doing.
func (e *Env) Event(object client.Object, kind, reason, action, note string) {
	e.Recorder.Eventf(object, nil, kind, reason, action, "%s", truncate(note, maxEventNote))
}

// patchConditions changes one condition, in its place if it can. Otherwise it replaces the whole list, and locks on
// the resource version, because Cluster API writes to that too.
func (e *Env) patchConditions(ctx context.Context, cluster *clusterv1.Cluster, conditionType string, change func(*clusterv1.Cluster) bool) error {
	latest := cluster
	outdated := func(err error) bool { return apierrors.IsConflict(err) || IsTestFailure(err) }
	err := retry.OnError(retry.DefaultRetry, outdated, func() error {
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
		patch := client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
		if inPlace := replaceCondition(before, after, conditionType); inPlace != nil && before == cluster {
			patch = inPlace
		}
		return e.Client.Status().Patch(ctx, after, patch)
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("updating the conditions of Cluster %s/%s: %w", cluster.Namespace, cluster.Name, err)
	}
	return nil
}

// replaceCondition returns a patch that conflicts with no write to another condition. It is nil if the condition comes or goes.
func replaceCondition(before, after *clusterv1.Cluster, conditionType string) JSONPatch {
	at := slices.IndexFunc(before.Status.Conditions, func(c metav1.Condition) bool { return c.Type == conditionType })
	wanted := conditions.Get(after, conditionType)
	if at < 0 || wanted == nil {
		return nil
	}
	path := "/status/conditions/" + strconv.Itoa(at)
	return JSONPatch{{"test", "/metadata/uid", before.UID}, {"test", path, before.Status.Conditions[at]}, {"replace", path, wanted}}
}

func truncate(text string, limit int) string {
	const ellipsis = " ..."
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}

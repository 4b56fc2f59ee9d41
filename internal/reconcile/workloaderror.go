package reconcile

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/internal/problem"
)

// WorkloadError is a call to a workload cluster that failed. Its text is fit for a condition: it names the
// call, the cause and the fix, and has no more of the cluster's own words than is safe.
type WorkloadError struct {
	// Doing continues "Latchkey could not".
	Doing string
	Cause error

	namespace string
	// secret withholds the cluster's words, since an admission webhook may quote the object.
	secret bool
}

func (e *WorkloadError) Unwrap() error { return e.Cause }

func (e *WorkloadError) Error() string {
	cause := problem.Scrub(e.Cause.Error())
	if status, ok := errors.AsType[*apierrors.StatusError](e.Cause); ok && e.secret {
		cause = fmt.Sprintf("it answered with HTTP status %d", status.Status().Code)
	}
	return fmt.Sprintf("Latchkey could not %s in the workload cluster: %s. %s", problem.Scrub(e.Doing), strings.TrimSuffix(cause, "."), e.fix())
}

// unanswered is true if the server said nothing, or a cache of it did not fill in time.
func (e *WorkloadError) unanswered() bool {
	_, network := errors.AsType[net.Error](e.Cause)
	return network || apierrors.IsTimeout(e.Cause)
}

// ByPolicy reports whether a policy, a quota or a webhook of the cluster's refused the object, rather than
// its API server failing or Latchkey lacking a right.
func ByPolicy(err error) bool {
	e, ok := errors.AsType[*WorkloadError](err)
	return ok && e.says("admission webhook", "failed calling webhook", "AdmissionPolicy", "violates PodSecurity", "exceeded quota", "failed quota")
}

func (e *WorkloadError) says(phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(e.Cause.Error(), phrase) })
}

func (e *WorkloadError) fix() string {
	exempt := "Exempt that call"
	if e.namespace != "" {
		exempt = "Exempt the namespace " + e.namespace
	}
	switch err := e.Cause; {
	case e.says("failed calling webhook"):
		return "An admission webhook does not answer. Repair it."
	case e.says("exceeded quota", "failed quota"):
		return "A ResourceQuota has no room for it. Raise or remove that quota."
	case ByPolicy(e):
		return "An admission policy refuses it. " + exempt + " from that policy."
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return "The namespace is being deleted. If that lasts, see its conditions."
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		return "The user in the Cluster's kubeconfig Secret lacks the right. Grant it, or put another user in that Secret."
	case apierrors.IsRequestEntityTooLargeError(err), apierrors.HasStatusCause(err, metav1.CauseTypeTooLong):
		return "The object is too large. Give it less content."
	default:
		return "Latchkey is retrying. If this lasts, read the log of that cluster's API server."
	}
}

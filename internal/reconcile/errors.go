package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// faultInterval is the wait for the end of a fault that no watch may tell of, such as a template that comes back.
const faultInterval = 10 * time.Second

var (
	// ErrConnecting means that no connection to the workload cluster has been tried since Latchkey started.
	// The last condition stands meanwhile, or each restart would flicker it on every Cluster.
	ErrConnecting = errors.New("the connection to the workload cluster is being made")
	// ErrUnreachable means that the workload cluster does not answer, or does not exist yet.
	ErrUnreachable = errors.New("the workload cluster does not answer")
)

type quietError struct{ error }

func (e quietError) Unwrap() error { return e.error }

// Quiet marks an error that is to be retried and not shown. The Outcome that comes with it is written. It passes nil through.
func Quiet(err error) error {
	if err == nil {
		return nil
	}
	return quietError{err}
}

// OutcomeOf is the one policy for errors. It returns what the condition should say, which is the zero
// Outcome if it should stay as it is, and whether to retry with back-off rather than wait for a change.
func (c Condition) OutcomeOf(err error, object *clusterv1.Cluster) (outcome Outcome, retry bool) {
	_, quiet := errors.AsType[quietError](err)
	failed, inWorkload := errors.AsType[*WorkloadError](err)
	switch p := problem.As(err); {
	case quiet:
		return Outcome{}, true
	case p != nil:
		return False(p.Reason, p.Message), false
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), errors.Is(err, context.Canceled):
		// Another writer came first, which is not worth a flicker in the condition.
		return Outcome{}, true
	case errors.Is(err, ErrConnecting) && conditions.Has(object, c.Type):
		return Outcome{}, false
	case errors.Is(err, ErrConnecting), errors.Is(err, ErrUnreachable), inWorkload && failed.unanswered():
		return c.Unreachable.saying(fmt.Sprintf(
			"Waiting for the workload cluster's API server. If this lasts, check it and the Secret %s/%s-kubeconfig.", object.Namespace, object.Name)), false
	case inWorkload:
		return c.Refused.saying(failed.Error()), false
	default:
		return Unknown(v1alpha1.InternalErrorReason, "A request to an API server failed, and Latchkey is retrying it. If this lasts, read Latchkey's log."), true
	}
}

// handle returns what to write after a pass that failed, and the error if it is one to retry.
func (p *Pass) handle(ctx context.Context, outcome Outcome, err error) (Outcome, error) {
	shown, retry := p.controller.Condition.OutcomeOf(err, p.Cluster)
	if outcome = cmp.Or(shown, outcome); retry {
		return outcome, err
	}
	if failed, ok := errors.AsType[*WorkloadError](err); ok {
		ctrl.LoggerFrom(ctx).Error(failed, "A call to the workload cluster failed")
	}
	p.Requeue(faultInterval)
	return outcome, nil
}

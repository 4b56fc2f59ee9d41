package windowscalico

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// The objects are polled, because their kinds come and go with Calico, and a watch on each would cost
// every workload cluster several informers for three small objects.
const (
	readyInterval = time.Minute
	faultInterval = 10 * time.Second
)

// run judges one Cluster's Calico settings. It only reads the workload cluster.
func run(ctx context.Context, p *reconcile.Pass) (reconcile.Outcome, error) {
	switch c, err := cluster.Declared(ctx, p.Client, p.Cluster, v1alpha1.WindowsCalicoVariable); {
	case err != nil:
		return reconcile.Outcome{}, err
	case c == nil:
		return reconcile.Absent, nil
	}
	workload, err := p.Workload(ctx)
	if err != nil {
		return reconcile.Outcome{}, err
	}
	settings, err := Read(ctx, workload)
	if err != nil {
		return reconcile.Outcome{}, err
	}
	outcome := settings.Diagnose()
	if p.Requeue(readyInterval); outcome.Status != metav1.ConditionTrue {
		p.Requeue(faultInterval)
	}
	return outcome, nil
}

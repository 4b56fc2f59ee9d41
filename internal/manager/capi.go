package manager

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// checkClusterAPI sets cannotHold for a Cluster API that is too old, and clears it once that has been upgraded.
func checkClusterAPI(ctx context.Context, reader client.Reader, cannotHold *atomic.Bool) error {
	if canHold, err := cluster.CanHold(ctx, reader); err != nil || canHold {
		return err
	}
	cannotHold.Store(true)
	ctrl.Log.Error(nil, cluster.CannotHold)
	go func() {
		upgraded := func(ctx context.Context) (bool, error) {
			// A failed read is repeated.
			canHold, _ := cluster.CanHold(ctx, reader)
			return canHold, nil
		}
		if wait.PollUntilContextCancel(ctx, reconcile.CannotHoldInterval, false, upgraded) == nil {
			cannotHold.Store(false)
			ctrl.Log.Info("Cluster API has been upgraded, and can hold an upgrade")
		}
	}()
	return nil
}

package manager

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	ctrl "sigs.k8s.io/controller-runtime"
)

// outlastOutage returns when the API server answers, or the context ends.
//
// An outage costs the leader its Lease. If it exited then, it could not start again, and would be deep in
// the kubelet's back-off when the outage ends. Meanwhile the Service, which only the API server can
// change, would keep sending it calls.
func outlastOutage(ctx context.Context, mgr ctrl.Manager) {
	client, err := discovery.NewDiscoveryClientForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return
	}
	answers := func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		err := client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
		return err == nil || apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err), nil
	}
	if up, _ := answers(ctx); up || ctx.Err() != nil {
		return
	}
	ctrl.Log.Info("The controllers have stopped, and the API server does not answer. Serving hooks until it does, and then exiting")
	_ = wait.PollUntilContextCancel(ctx, time.Second, false, answers)
}

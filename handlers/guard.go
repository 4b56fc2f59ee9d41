package handlers

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// readTimeout leaves time to answer within Cluster API's ten seconds when a read hangs.
const readTimeout = 5 * time.Second

var hookDuration = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
	Name:    "latchkey_hook_duration_seconds",
	Help:    "Time that a handler took to answer, by result: success, hold, failure or panic.",
	Buckets: prometheus.ExponentialBuckets(0.00025, 4, 9),
}, []string{"handler", "result"})

type handlerFunc[Request any, Response runtimehooksv1.ResponseObject] = func(context.Context, Request, Response)

// guard adds what the SDK's server lacks: it recovers a panic, and lets a call in flight finish at shutdown.
func guard[Request any, Response runtimehooksv1.ResponseObject](name string, handle handlerFunc[Request, Response]) handlerFunc[Request, Response] {
	return func(ctx context.Context, req Request, resp Response) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
		defer cancel()
		start := time.Now()
		defer func() {
			result := resultOf(resp)
			if cause := recover(); cause != nil {
				result = "panic"
				log.FromContext(ctx).Error(panicError(cause), "A handler panicked", "handler", name, "stack", string(debug.Stack()))
				answer(resp, fmt.Errorf("the handler %s failed on an internal error. Please report it with the stack from Latchkey's log", name))
			}
			hookDuration.WithLabelValues(name, result).Observe(time.Since(start).Seconds())
		}()
		handle(ctx, req, resp)
	}
}

// panicError keeps the text only of the runtime's own panics. Any other value might hold a secret.
func panicError(cause any) error {
	if err, ok := cause.(runtime.Error); ok {
		return err
	}
	return fmt.Errorf("panic with a value of type %T", cause)
}

func resultOf(resp runtimehooksv1.ResponseObject) string {
	if resp.GetStatus() != runtimehooksv1.ResponseStatusSuccess {
		return "failure"
	}
	if retry, ok := resp.(runtimehooksv1.RetryResponseObject); ok && retry.GetRetryAfterSeconds() > 0 {
		return "hold"
	}
	return "success"
}

// answer makes the response a Success, or a Failure that carries the error.
func answer(resp runtimehooksv1.ResponseObject, err error) {
	if err != nil {
		resp.SetStatus(runtimehooksv1.ResponseStatusFailure)
		resp.SetMessage(err.Error())
		return
	}
	resp.SetStatus(runtimehooksv1.ResponseStatusSuccess)
}

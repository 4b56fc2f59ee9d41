package handlers

import (
	"context"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

func TestAPanicBecomesAFailureThatTellsNothing(t *testing.T) {
	var logged strings.Builder
	ctx := log.IntoContext(t.Context(), funcr.New(func(_, line string) { logged.WriteString(line) }, funcr.Options{}))
	resp := &runtimehooksv1.AfterClusterUpgradeResponse{}
	guard("after-cluster-upgrade", func(_ context.Context, _ int, resp *runtimehooksv1.AfterClusterUpgradeResponse) {
		answer(resp, nil)
		panic("the-password")
	})(ctx, 0, resp)

	wantFailure(t, resp, "after-cluster-upgrade", "internal error")
	if strings.Contains(resp.Message+logged.String(), "the-password") || !strings.Contains(logged.String(), "guard_test.go") {
		t.Errorf("want a stack and not the panic's value, got %q and %q", resp.Message, logged.String())
	}
}

func TestACallInFlightOutlivesTheServersContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	resp := &runtimehooksv1.ValidateTopologyResponse{}
	guard("validate-topology-v1", func(ctx context.Context, _ int, resp *runtimehooksv1.ValidateTopologyResponse) {
		cancel()
		answer(resp, ctx.Err())
	})(ctx, 0, resp)
	if resp.Status != runtimehooksv1.ResponseStatusSuccess {
		t.Error(resp.Message)
	}
}

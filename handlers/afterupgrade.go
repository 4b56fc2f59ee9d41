package handlers

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// AfterClusterUpgrade holds until every node that counts has current proof.
func (h *Handlers) AfterClusterUpgrade(ctx context.Context, req *runtimehooksv1.AfterClusterUpgradeRequest, resp *runtimehooksv1.AfterClusterUpgradeResponse) {
	object, err := h.readCluster(ctx, &req.Cluster)
	if err != nil {
		hold(resp, retryLater, err.Error())
		return
	}
	mayFinish, err := pullcheck.MayFinish(ctx, h.options.Reader, h.deriver, object, h.options.Clock.Now())
	verified := cluster.Condition(object, v1alpha1.RegistryPullVerifiedCondition)
	switch {
	case problem.As(err) != nil:
		hold(resp, retryLater, problem.As(err).Message)
	case err != nil:
		hold(resp, retryLater, unreadable(ctx, err).Error())
	case mayFinish:
		answer(resp, nil)
	case verified != nil && verified.Status != metav1.ConditionTrue:
		hold(resp, retryLater, pullcheck.WithoutWarnings(verified.Message))
	default:
		hold(resp, retrySoon, pullcheck.AwaitingPermit)
	}
}

package handlers

import (
	"context"

	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
)

// AfterClusterUpgrade holds until every node in scope has proof.
func (h *Handlers) AfterClusterUpgrade(_ context.Context, _ *runtimehooksv1.AfterClusterUpgradeRequest, resp *runtimehooksv1.AfterClusterUpgradeResponse) {
	hold(resp, retryLater, "not written yet")
}

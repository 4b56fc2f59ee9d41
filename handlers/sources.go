package handlers

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/inventory"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
)

// BeforeClusterCreate holds while a Secret or a ConfigMap that the variables name is missing or malformed.
func (h *Handlers) BeforeClusterCreate(ctx context.Context, req *runtimehooksv1.BeforeClusterCreateRequest, resp *runtimehooksv1.BeforeClusterCreateResponse) {
	cluster, err := h.readCluster(ctx, &req.Cluster)
	if err != nil {
		hold(resp, retryLater, err.Error())
		return
	}
	h.holdForSources(ctx, cluster, resp)
}

// BeforeClusterUpgrade holds while the derived Secret cannot be brought up to date. A hold here freezes
// the workers, so it is only for what an edit to a Secret can fix.
func (h *Handlers) BeforeClusterUpgrade(ctx context.Context, req *runtimehooksv1.BeforeClusterUpgradeRequest, resp *runtimehooksv1.BeforeClusterUpgradeResponse) {
	cluster, err := h.readCluster(ctx, &req.Cluster)
	switch {
	case err != nil:
		hold(resp, retryLater, err.Error())
	case pullcheck.NamesSkip(cluster):
		answer(resp, nil)
	default:
		h.holdForSources(ctx, cluster, resp)
	}
}

func (h *Handlers) holdForSources(ctx context.Context, cluster *clusterv1.Cluster, resp runtimehooksv1.RetryResponseObject) {
	answer(resp, nil)
	if !inventory.NamesVariables(cluster) {
		return
	}
	class, err := inventory.Class(ctx, h.options.Reader, cluster)
	ready := conditions.Get(cluster, v1alpha1.NodeCredentialsReadyCondition)
	switch {
	case err != nil:
		hold(resp, retrySoon, unreadable(ctx, err).Error())
	case class == nil:
	case ready == nil || ready.ObservedGeneration != cluster.Generation:
		hold(resp, retrySoon, "Waiting for Latchkey to read the Secrets that the variables name")
	case ready.Status != metav1.ConditionTrue:
		hold(resp, retryLater, ready.Message)
	}
}

package handlers

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// BeforeClusterCreate holds while a Secret or a ConfigMap that the variables name is missing or malformed.
func (h *Handlers) BeforeClusterCreate(ctx context.Context, req *runtimehooksv1.BeforeClusterCreateRequest, resp *runtimehooksv1.BeforeClusterCreateResponse) {
	object, err := h.readCluster(ctx, &req.Cluster)
	if err != nil {
		hold(resp, retryLater, err.Error())
		return
	}
	h.holdForSources(ctx, object, resp)
}

// BeforeClusterUpgrade holds while new machines would fail: the derived Secret cannot be brought up to
// date, the registry settings are rejected or known to fail, or nodes cannot pull the new version's images.
// A hold here freezes the topology, so every cause must be one that an edit to a source, a push or an annotation ends.
func (h *Handlers) BeforeClusterUpgrade(ctx context.Context, req *runtimehooksv1.BeforeClusterUpgradeRequest, resp *runtimehooksv1.BeforeClusterUpgradeResponse) {
	object, err := h.readCluster(ctx, &req.Cluster)
	switch {
	case err != nil:
		hold(resp, retryLater, err.Error())
	case cluster.NamesSkip(object):
		answer(resp, nil)
	default:
		if h.holdForSources(ctx, object, resp); resp.RetryAfterSeconds == 0 {
			h.holdForFeatures(ctx, object, resp)
		}
	}
}

func (h *Handlers) holdForFeatures(ctx context.Context, object *clusterv1.Cluster, resp runtimehooksv1.RetryResponseObject) {
	var message string
	v, err := cluster.Load(ctx, h.options.Reader, object, h.deriver.Platforms)
	if err == nil && v.Topology != nil {
		message, err = h.deriver.HoldUpgrade(ctx, h.options.Reader, v)
	}
	switch {
	case problem.As(err) != nil:
		hold(resp, retryLater, err.Error())
	case err != nil:
		hold(resp, retryLater, unreadable(ctx, err).Error())
	case message != "":
		hold(resp, retryLater, message)
	}
}

func (h *Handlers) holdForSources(ctx context.Context, object *clusterv1.Cluster, resp runtimehooksv1.RetryResponseObject) {
	declared, err := cluster.Declared(ctx, h.options.Reader, object, cluster.AnyVariable)
	switch ready := cluster.Condition(object, v1alpha1.NodeCredentialsReadyCondition); {
	case problem.As(err) != nil:
		hold(resp, retryLater, err.Error())
	case err != nil:
		hold(resp, retrySoon, unreadable(ctx, err).Error())
	case declared != nil && ready == nil:
		hold(resp, retrySoon, "Waiting for Latchkey to read the Secrets that the variables name")
	case declared != nil && ready.Status != metav1.ConditionTrue:
		hold(resp, retryLater, ready.Message)
	default:
		answer(resp, nil)
	}
}

package handlers

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/gate"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
)

// AfterClusterUpgrade holds until every node that counts has current proof.
//
// It goes by the controller's release and not by the Cluster's condition, which stays true for as long
// as no controller runs. The skip annotation and the mode Warn work without a controller.
func (h *Handlers) AfterClusterUpgrade(ctx context.Context, req *runtimehooksv1.AfterClusterUpgradeRequest, resp *runtimehooksv1.AfterClusterUpgradeResponse) {
	cluster, err := h.readCluster(ctx, &req.Cluster)
	if err != nil {
		hold(resp, retryLater, err.Error())
		return
	}
	released, err := h.released(ctx, cluster)
	verified := conditions.Get(cluster, v1alpha1.RegistryPullVerifiedCondition)
	switch {
	case problem.As(err) != nil:
		hold(resp, retryLater, problem.As(err).Message)
	case err != nil:
		hold(resp, retryLater, unreadable(ctx, err).Error())
	case released:
		answer(resp, nil)
	case verified != nil && verified.Status != metav1.ConditionTrue && verified.ObservedGeneration == cluster.Generation:
		hold(resp, retryLater, gate.WithoutWarnings(verified.Message))
	default:
		hold(resp, retrySoon, gate.AwaitingRelease)
	}
}

func (h *Handlers) released(ctx context.Context, cluster *clusterv1.Cluster) (bool, error) {
	if pullcheck.NamesSkip(cluster) {
		return true, nil
	}
	declared, err := gate.Declared(ctx, h.options.Reader, cluster)
	if err != nil {
		return false, err
	}
	if declared == nil || !pullcheck.Enforced(declared) {
		return true, nil
	}

	view, err := gate.Load(ctx, h.options.Reader, h.options.Platforms, cluster)
	if err != nil || view.Topology == nil {
		return false, err
	}
	state := controllers.SecretMetadata()
	if err := h.options.Reader.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: gate.StateSecret(cluster).Name}, state); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	_, released := view.Released(state.Annotations, time.Now())
	return released, nil
}

package calico

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/calico"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/inventory"
)

// The objects are polled, because their kinds come and go with Calico, and a watch on each would cost
// every workload cluster several informers for three small objects.
const (
	readyInterval = time.Minute
	faultInterval = 10 * time.Second

	// readTimeout keeps a workload cluster that hangs from holding a worker.
	readTimeout = 10 * time.Second
)

type reconciler struct{ env *controllers.Env }

// Reconcile judges one Cluster's Calico settings.
func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cluster, err := r.env.Cluster(ctx, req.NamespacedName)
	if cluster == nil {
		return ctrl.Result{}, err
	}
	wanted, err := r.wanted(ctx, cluster)
	if err != nil {
		return ctrl.Result{}, err
	}
	if !wanted {
		return ctrl.Result{}, r.env.RemoveCondition(ctx, cluster, v1alpha1.WindowsNetworkingReadyCondition)
	}

	var condition metav1.Condition
	switch settings, err := r.read(ctx, req.NamespacedName); {
	case err == nil:
		condition = settings.Diagnose()
	case !errors.Is(err, clustercache.ErrClusterNotConnected):
		// The error may quote the workload cluster, so it goes to the log and not into the condition.
		ctrl.LoggerFrom(ctx).Error(err, "Failed to read Calico's settings")
		condition = unreadable("Calico's objects could not be read from the workload cluster, and Latchkey is retrying. If this lasts, read Latchkey's log.")
	case r.reconnecting(ctx, cluster):
		return ctrl.Result{RequeueAfter: faultInterval}, nil
	default:
		condition = unreadable("Waiting for the workload cluster's API server.")
	}

	if err := r.env.SetCondition(ctx, cluster, condition); err != nil {
		return ctrl.Result{}, err
	}
	if condition.Status == metav1.ConditionTrue {
		return ctrl.Result{RequeueAfter: readyInterval}, nil
	}
	return ctrl.Result{RequeueAfter: faultInterval}, nil
}

func (r *reconciler) wanted(ctx context.Context, cluster *clusterv1.Cluster) (bool, error) {
	for _, v := range cluster.Spec.Topology.Variables {
		if v.Name == v1alpha1.WindowsCalicoVariable {
			class, err := inventory.Class(ctx, r.env.Client, cluster)
			return class != nil, err
		}
	}
	return false, nil
}

func (r *reconciler) read(ctx context.Context, key client.ObjectKey) (*calico.Settings, error) {
	workload, err := r.env.Workload.GetUncachedClient(ctx, key)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return calico.Read(ctx, workload)
}

// reconnecting is true just after Latchkey has started. The last verdict stands until a connection has
// been tried, or each restart would flicker the condition of every Cluster.
func (r *reconciler) reconnecting(ctx context.Context, cluster *clusterv1.Cluster) bool {
	return conditions.Has(cluster, v1alpha1.WindowsNetworkingReadyCondition) &&
		r.env.Workload.GetHealthCheckingState(ctx, client.ObjectKeyFromObject(cluster)).ConsecutiveFailures == 0
}

func unreadable(message string) metav1.Condition {
	return metav1.Condition{
		Type: v1alpha1.WindowsNetworkingReadyCondition, Status: metav1.ConditionUnknown, Reason: v1alpha1.CalicoUnreadableReason, Message: message,
	}
}

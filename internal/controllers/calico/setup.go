// Package calico keeps the WindowsNetworkingReady condition current. It only reads the workload cluster.
package calico

import (
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
)

const name = "windows-calico"

// Setup adds the controller to the manager.
func Setup(mgr ctrl.Manager, env *controllers.Env) error {
	return env.ForClusters(mgr, name, v1alpha1.WindowsNetworkingReadyCondition).
		WatchesRawSource(env.Workload.GetClusterSource(name, controllers.ToCluster)).
		Complete(&reconciler{env})
}

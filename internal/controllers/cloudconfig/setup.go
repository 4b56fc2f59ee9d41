// Package cloudconfig delivers a cloud's config to workload clusters, and keeps it current there.
//
// Each reconcile has two halves. The first takes a config from the source into the derived Secret, if it
// is good. The second brings the workload cluster in line with the derived Secret, whatever the first found.
package cloudconfig

import (
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
)

// name is the controller's name, and the value of v1alpha1.DerivedLabel on its Secrets.
const name = "cloud-config"

// minWorkers is high because a worker that meets a hanging Keystone or workload cluster waits out a time-out.
const minWorkers = 256

// The labels of namespaces decide who may use a cluster-wide identity.
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch

// Setup adds the controller to the manager.
func Setup(mgr ctrl.Manager, env *controllers.Env) (err error) {
	r := newReconciler(env)
	options := env.ControllerOptions()
	options.MaxConcurrentReconciles = max(options.MaxConcurrentReconciles, minWorkers)
	r.controller, err = r.sources.Watch(env.ForClusters(mgr, name, v1alpha1.CloudConfigReadyCondition)).
		WatchesRawSource(env.Workload.GetClusterSource(name, controllers.ToCluster)).
		WithOptions(options).
		Build(r)
	r.providers = controllers.NewProviderWatcher(mgr, r.controller)
	return err
}

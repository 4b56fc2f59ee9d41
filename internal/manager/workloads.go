package manager

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// connectWorkloads returns the connections to the workload clusters in which a feature has work.
//
// Their caches hold Nodes, Latchkey's own pods, DaemonSets and ConfigMaps, and Secrets that have
// v1alpha1.DerivedLabel, without their data.
func connectWorkloads(ctx context.Context, mgr ctrl.Manager, o *Options) (clustercache.ClusterCache, error) {
	ours := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{reconcile.ManagedByLabel: reconcile.ManagedByValue})}
	derived, err := labels.Parse(v1alpha1.DerivedLabel)
	if err != nil {
		return nil, err
	}
	return clustercache.SetupWithManager(ctx, mgr, clustercache.Options{
		SecretClient:  reconcile.KubeconfigGuard{Reader: mgr.GetAPIReader()},
		ClusterFilter: func(object *clusterv1.Cluster) bool { return needsWorkload(ctx, mgr.GetClient(), o.features, object) },
		Cache: clustercache.CacheOptions{
			SyncPeriod:       &o.syncPeriod,
			DefaultTransform: trim,
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Pod{}: ours, &appsv1.DaemonSet{}: ours, &corev1.ConfigMap{}: ours, &corev1.Secret{}: {Label: derived},
			},
		},
		Client: clustercache.ClientOptions{QPS: o.workloadQPS, Burst: o.workloadBurst, UserAgent: mgr.GetConfig().UserAgent},
	}, controller.Options{MaxConcurrentReconciles: reconcile.SlowWorkers})
}

func needsWorkload(ctx context.Context, reader client.Reader, all []reconcile.Feature, object *clusterv1.Cluster) bool {
	held := func(c reconcile.Condition) bool { return c.UsesWorkload() && conditions.Has(object, c.Type) }
	return slices.ContainsFunc(all, func(f reconcile.Feature) bool { return slices.ContainsFunc(f.Conditions, held) }) ||
		slices.ContainsFunc(all, func(f reconcile.Feature) bool {
			declared, _ := cluster.Declared(ctx, reader, object, f.Variable)
			return declared != nil && f.Connects != nil && f.Connects(declared)
		})
}

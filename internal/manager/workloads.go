package manager

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// connections have caches that hold Nodes, Latchkey's own pods and ConfigMaps, and Secrets that
// have v1alpha1.DerivedLabel, without their data.
func connections(ctx context.Context, mgr ctrl.Manager, o *Options) (*reconcile.Connections, error) {
	ours := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{reconcile.ManagedByLabel: reconcile.ManagedByValue})}
	derived, err := labels.Parse(v1alpha1.DerivedLabel)
	return &reconcile.Connections{
		Life:   ctx,
		Scheme: mgr.GetScheme(),
		Tune: func(config *rest.Config) {
			config.QPS, config.Burst, config.UserAgent = o.workloadQPS, o.workloadBurst, mgr.GetConfig().UserAgent
		},
		Cache: func() cache.Options {
			return cache.Options{SyncPeriod: &o.syncPeriod, DefaultTransform: trim, ByObject: map[client.Object]cache.ByObject{
				&corev1.Pod{}: ours, &corev1.ConfigMap{}: ours, &corev1.Secret{}: {Label: derived},
			}}
		},
	}, err
}

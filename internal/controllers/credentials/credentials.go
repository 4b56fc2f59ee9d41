// Package credentials keeps the derived Secret, from which machines get their installer and bundles,
// in step with a Cluster's variables and sources.
package credentials

import (
	"cmp"
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// recheckInterval covers what is not watched: the end of a rollout that still needs an old key, and a
// fix to an object that only a platform knows.
const recheckInterval = 30 * time.Second

type reconciler struct {
	*controllers.Env
	sources   controllers.Tracker
	providers *controllers.ProviderWatcher
}

// Setup adds the controller to the manager.
func Setup(mgr ctrl.Manager, env *controllers.Env) error {
	r := &reconciler{Env: env}
	c, err := r.sources.Watch(env.ForClusters(mgr, "credentials", v1alpha1.NodeCredentialsReadyCondition)).Build(r)
	r.providers = controllers.NewProviderWatcher(mgr, c)
	return err
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	reader := r.sources.Reader(r.Client, req.NamespacedName)
	cluster, err := r.Cluster(ctx, req.NamespacedName)
	if cluster == nil {
		return ctrl.Result{}, err
	}
	c, err := r.Load(ctx, cluster)
	if c == nil && err == nil {
		return r.retire(ctx, cluster)
	}

	message, waiting := "", false
	if err == nil {
		message, waiting, err = r.derive(ctx, cluster, c, reader)
	}
	if retry := r.Report(ctx, cluster, v1alpha1.NodeCredentialsReadyCondition, err, message); retry != nil {
		return ctrl.Result{}, retry
	}
	return recheckIf(waiting || err != nil), nil
}

// derive writes all that can be built, even when it returns a Problem about the rest.
func (r *reconciler) derive(ctx context.Context, cluster *clusterv1.Cluster, c *topology.Cluster, reader client.Reader) (message string, waiting bool, err error) {
	for _, o := range []*topology.Object{c.Infrastructure, c.ControlPlane} {
		if err := r.providers.Watch(ctx, o, predicate.GenerationChangedPredicate{}); err != nil {
			return "", false, err
		}
	}
	result := derive.Build(ctx, r.Platforms, c, reader)
	if checker, ok := r.Platforms.For(c).(platform.SourceChecker); ok {
		result.Err = cmp.Or(result.Err, checker.CheckSources(ctx, c, reader))
	}
	waiting, err = r.write(ctx, cluster, result)
	return strings.Join(append([]string{"What the nodes get matches its sources."}, result.Notes...), " "), waiting, cmp.Or(err, result.Err)
}

// retire cleans up after a Cluster that no longer uses Latchkey, or never did.
func (r *reconciler) retire(ctx context.Context, cluster *clusterv1.Cluster) (ctrl.Result, error) {
	if err := r.RemoveCondition(ctx, cluster, v1alpha1.NodeCredentialsReadyCondition); err != nil {
		return ctrl.Result{}, err
	}
	if exists, err := r.HasDerived(ctx, cluster, controllers.NodeSecret(cluster)); !exists {
		return ctrl.Result{}, err
	}
	waiting, err := r.write(ctx, cluster, &derive.Result{})
	if err != nil {
		return ctrl.Result{}, err
	}
	return recheckIf(waiting), nil
}

// write reports whether it kept a key only because something still refers to it.
func (r *reconciler) write(ctx context.Context, cluster *clusterv1.Cluster, result *derive.Result) (waiting bool, err error) {
	d := controllers.NodeSecret(cluster)
	r.sources.TrackSecret(client.ObjectKeyFromObject(cluster), client.ObjectKey{Namespace: cluster.Namespace, Name: d.Name})
	err = r.WriteDerived(ctx, cluster, d, func(secret *corev1.Secret) error {
		unwanted := result.Unwanted(secret)
		unused, err := r.Unreferenced(ctx, cluster, unwanted)
		if err != nil {
			// Keeping an old key is harmless, and must not delay a new password.
			ctrl.LoggerFrom(ctx).Error(err, "Failed to find out which keys are still in use")
		}
		waiting = len(unused) < len(unwanted)
		return result.Apply(secret, unused, time.Now())
	})
	return waiting, err
}

func recheckIf(needed bool) ctrl.Result {
	if needed {
		return ctrl.Result{RequeueAfter: recheckInterval}
	}
	return ctrl.Result{}
}

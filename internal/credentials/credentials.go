// Package credentials keeps the derived Secret, from which machines get their installer and the bundles
// of all features, in step with a Cluster's variables and sources.
package credentials

import (
	"cmp"
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/store"
	"github.com/capi-latchkey/latchkey/topology"
)

// Condition is true on a Cluster whose derived Secret matches its sources.
var Condition = reconcile.Condition{Type: v1alpha1.NodeCredentialsReadyCondition}

// rolloutInterval is the wait for the end of a rollout that still needs an old key, which is not watched.
const rolloutInterval = 30 * time.Second

// Setup adds the controller to the manager.
func Setup(env *reconcile.Env, features []reconcile.Feature) error {
	return env.Start(&reconcile.Controller{Name: "credentials", Condition: Condition, Reconcile: reconciler{features}.run})
}

type reconciler struct{ features []reconcile.Feature }

// run writes all that can be built, even when it returns a Problem about the rest.
func (r reconciler) run(ctx context.Context, p *reconcile.Pass) (reconcile.Outcome, error) {
	v, err := cluster.Load(ctx, p.Client, p.Cluster, p.Deriver.Platforms)
	if err != nil {
		return reconcile.Outcome{}, err
	}
	c := v.Topology
	if c == nil {
		return reconcile.Absent, reconcile.Quiet(retire(ctx, p, v))
	}
	for _, o := range []*topology.Object{c.Infrastructure, c.ControlPlane} {
		if err := p.WatchProvider(ctx, o, predicate.GenerationChangedPredicate{}); err != nil {
			return reconcile.Outcome{}, err
		}
	}
	result := p.Deriver.Build(ctx, c, p.Client)
	if checker, ok := p.Deriver.Platforms.For(c).(platform.SourceChecker); ok {
		result.Err = cmp.Or(result.Err, checker.CheckSources(ctx, c, p.Client))
	}
	err = write(ctx, p, v, result, r.features...)
	if err = cmp.Or(err, v.Problem(), result.Err); err != nil {
		return reconcile.Outcome{}, err
	}
	return reconcile.True(v1alpha1.UpToDateReason, strings.Join(append([]string{"What the nodes get matches its sources."}, result.Notes...), " ")), nil
}

// retire cleans up after a Cluster that no longer uses Latchkey, or never did.
func retire(ctx context.Context, p *reconcile.Pass, v *cluster.View) error {
	if secret, err := store.Nodes.Metadata(ctx, p.Client, p.Cluster); secret.ResourceVersion == "" {
		return err
	}
	return write(ctx, p, v, &derive.Result{})
}

func write(ctx context.Context, p *reconcile.Pass, v *cluster.View, result *derive.Result, features ...reconcile.Feature) error {
	return store.Nodes.Write(ctx, p.Client, p.Cluster, func(secret *corev1.Secret) error {
		for _, f := range features {
			if f.Serve != nil {
				if err := f.Serve(ctx, p, v, secret, result); err != nil {
					return err
				}
			}
		}
		var unwanted []string
		// The keys of a pool whose templates cannot be read only look unwanted.
		if v.Problem() == nil {
			unwanted = result.Unwanted(secret)
		}
		unused, err := cluster.Unreferenced(ctx, p.Client, p.Cluster, unwanted)
		if err != nil {
			// Keeping an old key is harmless, and must not delay a new password.
			ctrl.LoggerFrom(ctx).Error(err, "Failed to find out which keys are still in use")
		}
		if len(unused) < len(unwanted) {
			p.Requeue(rolloutInterval)
		}
		return result.Apply(secret, unused, p.Now)
	})
}

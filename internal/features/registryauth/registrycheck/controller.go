// Package registrycheck asks registries, from the management cluster, whether the logins and the probe
// images look right. What it sees is not what a node sees, so it only warns.
package registrycheck

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/source"
)

// Options are the controller's settings.
type Options struct {
	enabled  bool
	interval time.Duration
}

// AddFlags registers the controller's flags.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&o.enabled, "early-warning", true, "Try logins and probe images from the management cluster, and warn about those that look wrong.")
	fs.DurationVar(&o.interval, "early-warning-interval", time.Hour, "How long a registry's answer is reused, by every Cluster that has the same question.")
}

// revisit lets the check see the platforms of new Machines. It costs no request to a registry.
const revisit = 10 * time.Minute

// Condition is false on a Cluster whose logins or probe images look wrong from the management cluster.
var Condition = reconcile.Condition{Type: v1alpha1.RegistryAccessibleCondition}

type reconciler struct {
	options Options
	asker   *asker
}

// Setup adds the controller to the manager. Switched off, it only removes its condition.
func Setup(env *reconcile.Env, options Options) error {
	r := &reconciler{options: options, asker: newAsker(env.Dialer, options.interval)}
	return env.Start(&reconcile.Controller{Name: "earlywarning", Condition: Condition, Reconcile: r.run})
}

func (r *reconciler) run(ctx context.Context, p *reconcile.Pass) (reconcile.Outcome, error) {
	if !r.options.enabled || strings.EqualFold(strings.TrimSpace(p.Cluster.Annotations[v1alpha1.EarlyWarningAnnotation]), "false") {
		return reconcile.Absent, nil
	}
	var questions []check
	v, err := cluster.Load(ctx, p.Client, p.Cluster, p.Deriver.Platforms.Inspect)
	if err == nil {
		questions, err = plan(ctx, v, source.NewSet(p.Client, p.Cluster.Namespace))
	}
	if err != nil && problem.As(err) == nil {
		return reconcile.Outcome{}, reconcile.Quiet(err)
	}
	// NodeCredentialsReady reports a Problem. An answer about the sources from before it would mislead.
	if len(questions) == 0 {
		return reconcile.Absent, nil
	}
	p.Requeue(min(revisit, r.options.interval))
	return r.asker.run(ctx, questions), nil
}

// Package earlywarning asks registries, from the management cluster, whether the logins and the probe
// images look right. What it sees is not what a node sees, so it only warns.
package earlywarning

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/inventory"
	"github.com/capi-latchkey/latchkey/internal/problem"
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

type reconciler struct {
	*controllers.Env
	options Options
	asker   *asker
	sources controllers.Tracker
}

// Setup adds the controller to the manager. Switched off, it only removes its condition.
func Setup(mgr ctrl.Manager, env *controllers.Env, options Options) error {
	r := &reconciler{Env: env, options: options, asker: newAsker(env.Dialer, options.interval)}
	return r.sources.Watch(env.ForClusters(mgr, "earlywarning")).Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	reader := r.sources.Reader(r.Client, req.NamespacedName)
	cluster, err := r.Cluster(ctx, req.NamespacedName)
	if cluster == nil {
		return ctrl.Result{}, err
	}
	var questions []check
	if r.options.enabled && !strings.EqualFold(strings.TrimSpace(cluster.Annotations[v1alpha1.EarlyWarningAnnotation]), "false") {
		questions, err = r.plan(ctx, cluster, source.NewSet(reader, cluster.Namespace))
	}
	if err != nil && problem.As(err) == nil {
		return ctrl.Result{}, err
	}
	// NodeCredentialsReady reports a Problem. A verdict on the sources from before it would mislead.
	if len(questions) == 0 {
		return ctrl.Result{}, r.RemoveCondition(ctx, cluster, v1alpha1.RegistryAccessibleCondition)
	}
	return ctrl.Result{RequeueAfter: min(revisit, r.options.interval)}, r.SetCondition(ctx, cluster, r.asker.run(ctx, questions))
}

func (r *reconciler) plan(ctx context.Context, cluster *clusterv1.Cluster, sources *source.Set) ([]check, error) {
	c, err := r.Load(ctx, cluster)
	if c == nil {
		return nil, err
	}
	var machines clusterv1.MachineList
	if c.Uses(v1alpha1.PullCheckVariable) {
		if err := inventory.List(ctx, r.Client, cluster, &machines); err != nil {
			return nil, err
		}
	}
	return plan(ctx, c, machines.Items, sources)
}

func condition(status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: v1alpha1.RegistryAccessibleCondition, Status: status, Reason: reason, Message: message}
}

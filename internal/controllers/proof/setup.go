// Package proof probes nodes, and records what it finds on Nodes, Machines and Clusters.
//
// A reconcile surveys a whole Cluster from caches. A session, one for each workload cluster, runs the
// probes that the survey asks for in the background. So a pod's event costs no survey, and a workload
// cluster that hangs keeps no worker.
package proof

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
)

const name = "proof"

// Options are the controller's settings.
type Options struct {
	probesPerCluster int
	timing           pullcheck.Timing
}

// AddFlags registers the controller's flags.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.IntVar(&o.probesPerCluster, "probes-per-cluster", 20, "Probe pods that may exist in one workload cluster at once.")
	fs.DurationVar(&o.timing.Retry, "probe-retry", 10*time.Second, "Wait after a node's first failed probe. It doubles up to five minutes.")
	fs.DurationVar(&o.timing.LoginCache, "kubelet-login-cache", 5*time.Minute,
		"How long a kubelet caches its logins. After a live update a node is not probed for this long.")
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Setup adds the controller to the manager.
func Setup(mgr ctrl.Manager, env *controllers.Env, options Options) error {
	if options.probesPerCluster < 1 || options.timing.Retry <= 0 || options.timing.LoginCache < 0 {
		return errors.New("--probes-per-cluster and --probe-retry must be above zero, and --kubelet-login-cache must not be below")
	}
	r := &reconciler{Env: env, options: options, clusters: map[client.ObjectKey]*memory{}}
	derived := predicate.NewPredicateFuncs(func(o client.Object) bool { return o.GetLabels()[v1alpha1.DerivedLabel] != "" })

	var err error
	r.controller, err = env.ForClusters(mgr, name, v1alpha1.NodeCredentialsReadyCondition, v1alpha1.RegistryPullVerifiedCondition).
		WatchesRawSource(source.Func(func(_ context.Context, q queue) error {
			r.queue = q
			return nil
		})).
		Watches(&clusterv1.Machine{}, r.gathering(controllers.ToCluster), builder.WithPredicates(changed(machineChanged))).
		Watches(&clusterv1.MachinePool{}, r.gathering(controllers.ToCluster), builder.WithPredicates(changed(machinePoolChanged))).
		Watches(controllers.SecretMetadata(), handler.EnqueueRequestsFromMapFunc(controllers.ToCluster), builder.WithPredicates(derived)).
		WatchesRawSource(env.Workload.GetClusterSource(name, controllers.ToCluster)).
		Build(r)
	if err != nil {
		return err
	}
	r.providers = controllers.NewProviderWatcher(mgr, r.controller)
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		<-ctx.Done()
		r.shutDown()
		return nil
	}))
}

// gathering lets the events of a large Cluster gather, so that surveys take a fixed share of the time.
func (r *reconciler) gathering(toClusters handler.MapFunc) handler.EventHandler {
	add := func(ctx context.Context, o client.Object, q queue) {
		for _, request := range toClusters(ctx, o) {
			q.AddAfter(request, r.gatherFor(request.NamespacedName))
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { add(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) { add(ctx, e.ObjectNew, q) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { add(ctx, e.Object, q) },
	}
}

func changed[T client.Object](differ func(before, after T) bool) predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || differ(e.ObjectOld.(T), e.ObjectNew.(T))
	}}
}

func machineChanged(before, after *clusterv1.Machine) bool {
	kubelet := func(m *clusterv1.Machine) string {
		if m.Status.NodeInfo == nil {
			return ""
		}
		return m.Status.NodeInfo.KubeletVersion
	}
	return before.Generation != after.Generation || before.Status.NodeRef != after.Status.NodeRef || kubelet(before) != kubelet(after) ||
		before.Annotations[v1alpha1.AdmittedAnnotation] != after.Annotations[v1alpha1.AdmittedAnnotation] ||
		!equality.Semantic.DeepEqual(before.Labels, after.Labels) ||
		!equality.Semantic.DeepEqual(conditions.Get(before, v1alpha1.RegistryPullVerifiedCondition), conditions.Get(after, v1alpha1.RegistryPullVerifiedCondition))
}

func machinePoolChanged(before, after *clusterv1.MachinePool) bool {
	return !slices.Equal(before.Status.NodeRefs, after.Status.NodeRefs)
}

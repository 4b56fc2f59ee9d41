package cloudconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/inventory"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// The intervals cover what is not watched: cluster-wide identities, their Secrets outside the watched
// namespaces, and whatever a user fixes in the workload cluster beside our own Secrets.
const (
	faultInterval = 15 * time.Second
	restInterval  = 10 * time.Minute
)

// errConnecting means that no connection has been tried since Latchkey started. The last condition
// stands until then, or each restart would flicker it on every Cluster.
var errConnecting = errors.New("still connecting to the workload cluster")

type reconciler struct {
	*controllers.Env
	controller controller.Controller
	providers  *controllers.ProviderWatcher
	sources    controllers.Tracker
	logins     *loginTrials
	repairs    *repairLog
}

func newReconciler(env *controllers.Env) *reconciler {
	return &reconciler{Env: env, logins: newLoginTrials(env.Dialer), repairs: newRepairLog()}
}

// Reconcile brings one Cluster's config up to date.
func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	reader := r.sources.Reader(r.Client, req.NamespacedName)
	cluster, err := r.Cluster(ctx, req.NamespacedName)
	if cluster == nil {
		return ctrl.Result{}, err
	}

	var message string
	switch c, loadErr := r.load(ctx, cluster); {
	case loadErr != nil:
		err = loadErr
	case c != nil:
		message, err = r.sync(ctx, cluster, c, reader)
	default:
		var result ctrl.Result
		// Without a condition there is no connection, and a Cluster that never asked must not get one.
		if result, err = r.retire(ctx, cluster); err == nil || !conditions.Has(cluster, v1alpha1.CloudConfigReadyCondition) {
			return result, err
		}
	}

	if !errors.Is(err, errConnecting) {
		if retry := r.Report(ctx, cluster, v1alpha1.CloudConfigReadyCondition, err, message); retry != nil {
			return ctrl.Result{}, retry
		}
	}
	next := restInterval
	if err != nil {
		next = faultInterval
	}
	return ctrl.Result{RequeueAfter: next}, nil
}

// load returns nil for a Cluster that does not ask for the config. It reads no pool, so that a fault in
// one cannot stop a rotation.
func (r *reconciler) load(ctx context.Context, cluster *clusterv1.Cluster) (*topology.Cluster, error) {
	variables := cluster.Spec.Topology.Variables
	at := slices.IndexFunc(variables, func(v clusterv1.ClusterVariable) bool { return v.Name == v1alpha1.CloudConfigVariable })
	if at < 0 {
		return nil, nil
	}
	class, err := inventory.Class(ctx, r.Client, cluster)
	if class == nil {
		return nil, err
	}
	c := &topology.Cluster{
		Namespace: cluster.Namespace, Name: cluster.Name,
		Infrastructure: &topology.Object{Kind: strings.TrimSuffix(class.Spec.Infrastructure.TemplateRef.Kind, clusterv1.TemplateSuffix)},
	}
	if err := c.SetVariable(variables[at].Name, variables[at].Value.Raw); err != nil || c.Variables.CloudConfig == nil {
		return nil, problem.Wrap(v1alpha1.TopologyInvalidReason, err)
	}
	if err := r.Platforms.Check(c); err != nil {
		return nil, problem.Wrap(v1alpha1.TopologyInvalidReason, err)
	}
	if ref := cluster.Spec.InfrastructureRef; ref.IsDefined() {
		if c.Infrastructure, err = inventory.Object(ctx, r.Client, cluster.Namespace, ref); err != nil {
			return nil, err
		}
	}
	return c, r.providers.Watch(ctx, c.Infrastructure)
}

func (r *reconciler) sync(ctx context.Context, cluster *clusterv1.Cluster, c *topology.Cluster, reader client.Reader) (message string, err error) {
	s, err := r.openStore(ctx, cluster)
	if err != nil {
		return "", err
	}
	note, sourceErr := r.refresh(ctx, s, c, reader)
	// What is delivered must be on record first: a crash would otherwise lose the restart that it needs.
	if err := s.save(ctx); err != nil || len(s.Secrets) == 0 {
		return "", cmp.Or(err, sourceErr)
	}
	if p := problem.As(sourceErr); p != nil {
		sourceErr = problem.New(p.Reason, "%s The last good config stays in place.", p.Message)
	}

	w, err := r.connect(ctx, cluster, s)
	if err == nil {
		err = cmp.Or(r.watch(ctx, cluster), w.deliver(ctx, c.Variables.CloudConfig))
	}
	message = fmt.Sprintf("The workload cluster has the current config in %s. %s", s.describeSecrets(), note)
	return strings.TrimSpace(message), cmp.Or(sourceErr, err)
}

// refresh takes the source's config as the last good one, unless it returns an error.
func (r *reconciler) refresh(ctx context.Context, s *store, c *topology.Cluster, reader client.Reader) (note string, err error) {
	cloud, ok := r.Platforms.For(c).(platform.CloudConfigurer)
	if !ok {
		return "", problem.New(v1alpha1.TopologyInvalidReason, "Latchkey has no cloud config for %s. Remove the variable cloudConfig.", c.Infrastructure.Kind)
	}
	config, err := cloud.CloudConfig(ctx, c, reader)
	if err != nil {
		return "", err
	}
	if ptr.Deref(c.Variables.CloudConfig.VerifyLogin, true) {
		if err := r.logins.admit(ctx, s, &config.Login); err != nil {
			return "", err
		}
	} else {
		s.Login = loginRecord{}
	}
	s.accept(config)
	if s.Login.Verdict == platform.Unanswered {
		note = "The login is unverified: the management cluster got no definite answer from the cloud."
	}
	return strings.TrimSpace(note + " " + config.Note), nil
}

func (r *reconciler) connect(ctx context.Context, cluster *clusterv1.Cluster, s *store) (*workload, error) {
	key := client.ObjectKeyFromObject(cluster)
	c, err := r.Workload.GetUncachedClient(ctx, key)
	switch {
	case err == nil:
		return &workload{client: client.WithFieldOwner(c, fieldOwner), store: s, repairs: r.repairs}, nil
	case !errors.Is(err, clustercache.ErrClusterNotConnected):
		return nil, err
	case conditions.IsTrue(cluster, v1alpha1.CloudConfigReadyCondition) && !s.pending() &&
		r.Workload.GetHealthCheckingState(ctx, key).ConsecutiveFailures == 0:
		return nil, errConnecting
	default:
		return nil, errNoAnswer
	}
}

// watch reports drift. The cache behind it holds only Latchkey's Secrets, without their data.
func (r *reconciler) watch(ctx context.Context, cluster *clusterv1.Cluster) error {
	key := client.ObjectKeyFromObject(cluster)
	err := r.Workload.Watch(ctx, key, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name: name, Watcher: r.controller, Kind: &corev1.Secret{},
		EventHandler: handler.EnqueueRequestsFromMapFunc(func(_ context.Context, secret client.Object) []ctrl.Request {
			if secret.GetLabels()[v1alpha1.DerivedLabel] != name {
				return nil
			}
			return []ctrl.Request{{NamespacedName: key}}
		}),
	}))
	if errors.Is(err, clustercache.ErrClusterNotConnected) {
		return errNoAnswer
	}
	return err
}

// retire cleans up after a Cluster that no longer asks for the config. The workload cluster keeps it,
// because its cloud controller would not start again without.
func (r *reconciler) retire(ctx context.Context, cluster *clusterv1.Cluster) (result ctrl.Result, err error) {
	exists, err := r.HasDerived(ctx, cluster, derivedSecret(cluster))
	if err != nil {
		return result, err
	}
	if exists {
		s, err := r.openStore(ctx, cluster)
		if err != nil {
			return result, err
		}
		if len(s.Deliveries) > 0 && conditions.Has(cluster, v1alpha1.CloudConfigReadyCondition) {
			w, err := r.connect(ctx, cluster, s)
			if err != nil {
				return result, err
			}
			if err := w.releaseAll(ctx); err != nil {
				return result, err
			}
		}
		inUse, err := s.discard(ctx)
		if err != nil {
			return result, err
		}
		if inUse {
			result.RequeueAfter = faultInterval
		}
	}
	return result, r.RemoveCondition(ctx, cluster, v1alpha1.CloudConfigReadyCondition)
}

func (r *reconciler) openStore(ctx context.Context, cluster *clusterv1.Cluster) (*store, error) {
	r.sources.TrackSecret(client.ObjectKeyFromObject(cluster), client.ObjectKey{Namespace: cluster.Namespace, Name: derivedSecret(cluster).Name})
	return openStore(ctx, r.Env, cluster)
}

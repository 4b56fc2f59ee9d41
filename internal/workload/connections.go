// Package workload keeps a connection to each workload cluster in which Latchkey has work.
//
// It implements Cluster API's ClusterCache, with the same intervals. It exists because each connection of
// Cluster API's own holds a discovery cache and full informers, which is too much memory for a fleet.
package workload

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const (
	probeInterval = 10 * time.Second
	probeTimeout  = 5 * time.Second
	// maxFailures is how many probes in a row may fail before the connection is dropped.
	maxFailures   = 5
	retryInterval = 30 * time.Second

	// workers is high because one that meets a hanging cluster waits out a time-out.
	workers = 256
)

// Options configure the connections.
type Options struct {
	// Secrets reads the kubeconfig Secrets.
	Secrets client.Reader
	// Wanted reports whether a Cluster should have a connection.
	Wanted func(context.Context, *clusterv1.Cluster) bool
	// Selectors limit, by kind, the objects that are cached.
	Selectors map[string]labels.Selector
	// Trim may remove from an object what need not be cached.
	Trim func(client.Object)
	// QPS and Burst limit the requests for each kind of object in each cluster.
	QPS   float32
	Burst int
}

// Connections holds the connections. It is safe for concurrent use.
type Connections struct {
	options  Options
	clusters client.Reader
	scheme   *runtime.Scheme
	codecs   serializer.CodecFactory

	mu     sync.RWMutex
	states map[client.ObjectKey]state
	// listeners tell the controllers that a connection has changed.
	listeners []func(client.ObjectKey)
}

var _ clustercache.ClusterCache = (*Connections)(nil)

// state is what is known of one Cluster. Only that Cluster's reconcile replaces it.
type state struct {
	// connection is nil while there is none.
	connection *connection
	health     clustercache.HealthCheckingState
	// headStart brings a connection's first probe forward. A fleet connects all at once, and would otherwise
	// probe in step for ever, and report a shared outage in one burst of writes.
	headStart time.Duration
}

// Setup adds to the manager the controller that makes, probes and drops the connections.
func Setup(mgr ctrl.Manager, options Options) (*Connections, error) {
	c := newConnections(mgr.GetClient(), mgr.GetScheme(), options)
	return c, ctrl.NewControllerManagedBy(mgr).
		Named("workload").
		For(&clusterv1.Cluster{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(reconcile.Func(c.reconcile))
}

func newConnections(clusters client.Reader, scheme *runtime.Scheme, options Options) *Connections {
	return &Connections{
		options: options, clusters: clusters, scheme: scheme, codecs: serializer.NewCodecFactory(scheme),
		states: map[client.ObjectKey]state{},
	}
}

func (c *Connections) reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	key, cluster := req.NamespacedName, &clusterv1.Cluster{}
	err := c.clusters.Get(ctx, key, cluster, client.UnsafeDisableDeepCopy)
	switch s := c.state(key); {
	case client.IgnoreNotFound(err) != nil:
		return ctrl.Result{}, err
	case apierrors.IsNotFound(err) || !c.options.Wanted(ctx, cluster):
		c.forget(key)
		return ctrl.Result{}, nil
	case s.connection != nil && s.connection.uid != cluster.UID:
		c.forget(key)
		return ctrl.Result{RequeueAfter: time.Millisecond}, nil
	case !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false):
		return ctrl.Result{}, nil
	default:
		if time.Until(s.due()) <= 0 {
			s = c.attend(ctx, cluster, s)
		}
		return ctrl.Result{RequeueAfter: max(time.Until(s.due()), time.Millisecond)}, nil
	}
}

func (s state) due() time.Time {
	if s.connection == nil {
		return s.health.LastProbeTime.Add(retryInterval)
	}
	return s.health.LastProbeTime.Add(probeInterval - s.headStart)
}

// attend connects or probes, and tells the controllers if that changed what they can count on.
func (c *Connections) attend(ctx context.Context, cluster *clusterv1.Cluster, before state) state {
	var err error
	s := before
	if s.connection == nil {
		s.connection, err = c.connect(ctx, cluster)
		s.headStart = rand.N(probeInterval)
	} else {
		err = s.connection.probe(ctx)
		s.headStart = 0
	}

	s.health.LastProbeTime = time.Now()
	if err == nil {
		s.health.LastProbeSuccessTime, s.health.ConsecutiveFailures = s.health.LastProbeTime, 0
	} else {
		s.health.ConsecutiveFailures++
		ctrl.LoggerFrom(ctx).Error(err, "Failed to reach the workload cluster", "failures", s.health.ConsecutiveFailures)
	}
	if rejected := apierrors.IsUnauthorized(err); s.connection != nil && (rejected || s.health.ConsecutiveFailures >= maxFailures) {
		s.connection.close()
		s.connection = nil
		if rejected {
			// The kubeconfig has most likely been renewed, so there is no reason to wait.
			s.health.LastProbeTime = time.Time{}
		}
	}

	key := client.ObjectKeyFromObject(cluster)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.states[key] = s
	if s.connection != before.connection || (s.health.ConsecutiveFailures == 0) != (before.health.ConsecutiveFailures == 0) {
		c.announce(key)
	}
	return s
}

func (c *Connections) forget(key client.ObjectKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if connection := c.states[key].connection; connection != nil {
		connection.close()
		c.announce(key)
	}
	delete(c.states, key)
}

// announce needs the lock.
func (c *Connections) announce(key client.ObjectKey) {
	for _, listener := range c.listeners {
		listener(key)
	}
}

// GetClusterSource requeues a Cluster when its connection is made or dropped, and when it stops or begins
// to answer. So there is no need for options. The Cluster that toRequests gets has only its name.
func (c *Connections) GetClusterSource(_ string, toRequests func(context.Context, client.Object) []ctrl.Request, _ ...clustercache.GetClusterSourceOption) source.Source {
	return source.Func(func(ctx context.Context, q workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.listeners = append(c.listeners, func(key client.ObjectKey) {
			for _, request := range toRequests(ctx, &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}) {
				q.Add(request)
			}
		})
		return nil
	})
}

func (c *Connections) state(key client.ObjectKey) state {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.states[key]
}

func (c *Connections) connection(key client.ObjectKey) (*connection, error) {
	if connection := c.state(key).connection; connection != nil {
		return connection, nil
	}
	return nil, clustercache.ErrClusterNotConnected
}

// GetHealthCheckingState returns the outcome of the last tries to reach the cluster.
func (c *Connections) GetHealthCheckingState(_ context.Context, key client.ObjectKey) clustercache.HealthCheckingState {
	return c.state(key).health
}

// GetRESTConfig returns the connection's config, which the caller must not change. A new connection has a new one.
func (c *Connections) GetRESTConfig(_ context.Context, key client.ObjectKey) (*rest.Config, error) {
	connection, err := c.connection(key)
	if err != nil {
		return nil, err
	}
	return connection.config, nil
}

// GetUncachedClient returns a client whose calls go to the API server, and time out after ten seconds.
func (c *Connections) GetUncachedClient(_ context.Context, key client.ObjectKey) (client.Client, error) {
	connection, err := c.connection(key)
	if err != nil {
		return nil, err
	}
	return connection.client, nil
}

// GetClient returns a client that reads from a cache, but for Secrets and ConfigMaps. The first read of a
// kind starts to cache it, and waits for that.
func (c *Connections) GetClient(_ context.Context, key client.ObjectKey) (client.Client, error) {
	connection, err := c.connection(key)
	if err != nil {
		return nil, err
	}
	return cachedClient{connection.client, connection}, nil
}

// GetReader is GetClient.
func (c *Connections) GetReader(ctx context.Context, key client.ObjectKey) (client.Reader, error) {
	return c.GetClient(ctx, key)
}

// Watch feeds a controller with a kind's events for as long as the connection lasts. It does nothing if
// the connection has a watch of that name. The watcher's handler must not block.
func (c *Connections) Watch(_ context.Context, key client.ObjectKey, watcher clustercache.Watcher) error {
	connection, err := c.connection(key)
	if err != nil {
		return err
	}
	m, err := connection.mirrorOf(watcher.Object())
	if err != nil || !m.claim(watcher.Name()) {
		return err
	}
	return watcher.Watch(mirrorCache{mirror: m})
}

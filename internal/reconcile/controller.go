package reconcile

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const (
	// slowWorkers is high because a worker that meets a hanging server waits out a time-out.
	slowWorkers = 256
	// passTimeout begins when a pass has its turn.
	passTimeout = time.Minute
)

// Queue is a controller's queue of Clusters.
type Queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// Controller keeps one condition of each Cluster current. It is woken by changes to the Cluster, its class
// and its pools, and to each Secret and ConfigMap that its last pass read.
type Controller struct {
	Name      string
	Condition Condition
	// Reconcile does the work on one Cluster. It is not called for one that is gone, paused or being
	// deleted: Forget is, unless it is nil. See Condition.OutcomeOf for what an error leads to.
	Reconcile func(context.Context, *Pass) (Outcome, error)
	Forget    func(client.ObjectKey)
	// Finalize is called for a Cluster that is being deleted and is not paused. It may be nil.
	Finalize func(context.Context, *Pass) error
	// Follows lists the other conditions whose changes wake it.
	Follows []string
	// Slow says that a pass may wait for a server outside the management cluster. See Outside.
	Slow bool
	// Watches adds further watches. It may be nil.
	Watches func(*builder.Builder)

	queue     atomic.Pointer[Queue]
	sources   tracker
	providers external.ObjectTracker
}

// Start adds the controller to the manager.
func (e *Env) Start(c *Controller) error {
	options := controller.Options{
		MaxConcurrentReconciles: e.Concurrency,
		// The default backs off for 16 minutes, which would outlast the outage that caused it.
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](50*time.Millisecond, 30*time.Second),
		// This is the default queue without its logger: from verbosity 5 it prints its items outside its lock, a data race.
		NewQueue: func(name string, limiter workqueue.TypedRateLimiter[ctrl.Request]) Queue {
			return priorityqueue.New(name, func(o *priorityqueue.Opts[ctrl.Request]) { o.RateLimiter = limiter })
		},
	}
	if c.Slow {
		options.MaxConcurrentReconciles = max(e.Concurrency, slowWorkers)
	}
	b := e.watches(ctrl.NewControllerManagedBy(e.Manager).Named(c.Name).WithOptions(options), append(c.Follows, c.Condition.Type))
	c.sources.watch(b)
	b.WatchesRawSource(source.Func(func(_ context.Context, q Queue) error {
		c.queue.Store(&q)
		return nil
	}))
	if c.Watches != nil {
		c.Watches(b)
	}
	working := make(turns, max(e.Concurrency, 1))
	running, err := b.Build(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		ctx, giveBack, err := working.take(ctx)
		if err != nil {
			return ctrl.Result{}, err
		}
		defer giveBack()
		ctx, cancel := context.WithTimeout(ctx, passTimeout)
		defer cancel()
		return e.run(ctx, c, req.NamespacedName)
	}))
	c.providers = external.ObjectTracker{Controller: running, Cache: e.Manager.GetCache(), Scheme: e.Manager.GetScheme(), PredicateLogger: new(e.Manager.GetLogger())}
	return err
}

// Wake asks for a pass over a Cluster, from outside one. A controller that has not started will make one anyway.
func (c *Controller) Wake(key client.ObjectKey, after time.Duration) {
	if q := c.queue.Load(); q != nil {
		(*q).AddAfter(ctrl.Request{NamespacedName: key}, after)
	}
}

// Pass is one reconcile of one Cluster.
type Pass struct {
	*Env
	// Client is Env.Client, and notes the Secrets and ConfigMaps that are read through it.
	Client  client.Client
	Key     client.ObjectKey
	Cluster *clusterv1.Cluster
	Now     time.Time

	controller *Controller
	next       time.Duration
	connected  bool
}

// NewPass begins a pass.
func (e *Env) NewPass(c *Controller, object *clusterv1.Cluster) *Pass {
	key := client.ObjectKeyFromObject(object)
	return &Pass{Env: e, Client: c.sources.client(e.Client, key), Key: key, Cluster: object, Now: e.Clock.Now(), controller: c}
}

// Requeue asks for the next pass, for something that no event would tell of. The earliest request wins.
func (p *Pass) Requeue(after time.Duration) {
	if after = max(after, time.Millisecond); p.next == 0 || after < p.next {
		p.next = after
	}
}

// Waker returns a function that asks for another pass over this Cluster. It does not keep this pass in memory.
func (p *Pass) Waker() (name string, wake func()) {
	c, key := p.controller, p.Key
	return c.Name + " " + key.String(), func() { c.Wake(key, 0) }
}

// Have returns the controller's condition as the pass found it, or nil.
func (p *Pass) Have() *metav1.Condition {
	return conditions.Get(p.Cluster, p.controller.Condition.Type)
}

func (e *Env) run(ctx context.Context, c *Controller, key client.ObjectKey) (ctrl.Result, error) {
	c.sources.forget(key)
	object := &clusterv1.Cluster{}
	err := e.Client.Get(ctx, key, object)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if err != nil || annotations.IsPaused(object, object) || !object.DeletionTimestamp.IsZero() {
		if e.Workloads.Release(c, key); c.Forget != nil {
			c.Forget(key)
		}
		if err != nil || c.Finalize == nil || annotations.IsPaused(object, object) {
			return ctrl.Result{}, nil //nolint:nilerr // The Cluster has gone.
		}
		p := e.NewPass(c, object)
		if err := c.Finalize(ctx, p); err != nil {
			return ctrl.Result{}, err
		}
		return ctrl.Result{RequeueAfter: p.next}, nil
	}
	p := e.NewPass(c, object)
	outcome, err := c.Reconcile(ctx, p)
	if err != nil {
		outcome, err = p.handle(ctx, outcome, err)
	} else if !p.connected {
		e.Workloads.Release(c, key)
	}
	if err := errors.Join(err, p.write(ctx, outcome)); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: p.next}, nil
}

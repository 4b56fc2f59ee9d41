package reconcile

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	ctrlsource "sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
)

const (
	callTimeout    = 10 * time.Second
	healthInterval = 10 * time.Second
	healthTimeout  = 5 * time.Second
	// After this many failed health probes in a row, the cache is dropped. It could not be trusted to catch up soon.
	maxHealthFailures = 3
)

// Connections holds one connection to each workload cluster in which a controller has work.
//
// It stands in for Cluster API's ClusterCache, which keeps each cluster's whole API discovery in memory:
// see docs/performance.md. The caches are controller-runtime's.
type Connections struct {
	// Life ends all connections.
	Life   context.Context //nolint:containedctx // It is that of the connections' goroutines.
	Scheme *runtime.Scheme
	// Tune sets the client's rate and name, and Cache returns the options of a new cache.
	Tune  func(*rest.Config)
	Cache func() cache.Options

	mu        sync.Mutex
	byCluster map[client.ObjectKey]*connection
}

// connection is one kubeconfig's. The lock of Connections guards it.
type connection struct {
	// version is the kubeconfig Secret's, and digest that of its content.
	version string
	digest  [sha256.Size]byte
	cancel  context.CancelFunc
	users   sets.Set[*Controller]

	// err is nil while the last health probe has passed.
	err     error
	session *session
}

// session is a connection's clients, and the watches on its cache.
type session struct {
	*Workload
	cache   cache.Cache
	stop    context.CancelFunc
	watches sets.Set[string]
}

// Connect implements Connector. A changed kubeconfig Secret wakes the controller, and makes a new connection.
func (cs *Connections) Connect(ctx context.Context, p *Pass, watches []Watch) (*Workload, error) {
	if err := cs.followKubeconfig(ctx, p); err != nil {
		return nil, err
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byCluster[p.Key]
	if c == nil {
		return nil, ErrConnecting
	}
	if c.users.Insert(p.controller); c.err != nil {
		return nil, c.err
	}
	for _, w := range watches {
		if err := c.session.watch(cs.Life, p.controller, p.Key, w); err != nil {
			return nil, err
		}
	}
	return c.session.Workload, nil
}

// Release implements Connector.
func (cs *Connections) Release(user *Controller, key client.ObjectKey) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c := cs.byCluster[key]; c != nil && c.users.Delete(user).Len() == 0 {
		c.cancel()
		delete(cs.byCluster, key)
	}
}

func (cs *Connections) followKubeconfig(ctx context.Context, p *Pass) error {
	key, cached := client.ObjectKey{Namespace: p.Key.Namespace, Name: p.Key.Name + "-kubeconfig"}, source.MetadataOf("Secret")
	err := p.Client.Get(ctx, key, cached)
	cs.mu.Lock()
	c := cs.byCluster[p.Key]
	// A connection outlasts its Secret, which some tools delete and create again.
	current := c != nil && (err != nil || c.version == cached.ResourceVersion)
	cs.mu.Unlock()
	if current {
		return nil
	}
	secret := &corev1.Secret{}
	if err == nil {
		err = p.Client.Get(ctx, key, secret)
	}
	if apierrors.IsNotFound(err) {
		return ErrUnreachable
	} else if err != nil {
		return err
	}

	cs.mu.Lock()
	defer cs.mu.Unlock()
	old, digest := cs.byCluster[p.Key], sha256.Sum256(secret.Data["value"])
	if old != nil && old.digest == digest {
		old.version = secret.ResourceVersion
		return nil
	}
	life, cancel := context.WithCancel(cs.Life)
	c = &connection{version: secret.ResourceVersion, digest: digest, cancel: cancel, users: sets.New(p.controller), err: ErrConnecting}
	if old != nil {
		old.cancel()
		c.users = c.users.Union(old.users)
	}
	if cs.byCluster == nil {
		cs.byCluster = map[client.ObjectKey]*connection{}
	}
	cs.byCluster[p.Key] = c
	config, err := ParseKubeconfig(secret.Data["value"])
	if err != nil {
		c.err = ErrUnreachable
		ctrl.LoggerFrom(ctx).Error(fmt.Errorf("the kubeconfig in Secret %s %w", key, err), "Failed to connect to the workload cluster")
		return nil
	}
	cs.Tune(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return smallFrames{next} })
	go cs.maintain(life, c, p.Key, config)
	return nil
}

// maintain probes the server, keeps a session while it answers, and wakes the users when that changes.
func (cs *Connections) maintain(life context.Context, c *connection, key client.ObjectKey, config *rest.Config) {
	var s *session
	failures := 0
	wait.JitterUntilWithContext(life, func(ctx context.Context) {
		err := probe(ctx, config)
		if err == nil && s == nil {
			s, err = cs.newSession(life, config)
		}
		if failures++; err == nil {
			failures = 0
		} else if failures == 1 && life.Err() == nil {
			ctrl.Log.Info("The workload cluster does not answer", "Cluster", key, "cause", problem.Scrub(err.Error()))
		}
		if failures >= maxHealthFailures && s != nil {
			s.stop()
			s = nil
		}

		cs.mu.Lock()
		defer cs.mu.Unlock()
		before := c.err
		if c.session, c.err = s, nil; err != nil {
			c.err = ErrUnreachable
		}
		for user := range c.users {
			if !errors.Is(c.err, before) {
				user.Wake(key, 0)
			}
		}
	}, healthInterval, 0.1, true)
}

// probe shares its TCP connection with the session, since client-go keeps one transport for each TLS config.
func probe(ctx context.Context, config *rest.Config) error {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	api, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	return api.RESTClient().Get().AbsPath("/version").Do(ctx).Error()
}

func (cs *Connections) newSession(life context.Context, config *rest.Config) (*session, error) {
	// Watches must not time out. Calls get their time-out from workloadClient.
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	mapper, err := newMapper(config)
	if err != nil {
		return nil, err
	}
	live, err := client.New(config, client.Options{Scheme: cs.Scheme, Mapper: mapper, HTTPClient: httpClient})
	if err != nil {
		return nil, err
	}
	options := cs.Cache()
	options.Scheme, options.Mapper, options.HTTPClient = cs.Scheme, mapper, httpClient
	informers, err := cache.New(config, options)
	if err != nil {
		return nil, err
	}
	cached, err := client.New(config, client.Options{Scheme: cs.Scheme, Mapper: mapper, HTTPClient: httpClient, Cache: &client.CacheOptions{Reader: informers}})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(life)
	// It fails only if it is started twice.
	go func() { _ = informers.Start(ctx) }()
	informers.WaitForCacheSync(ctx)
	return &session{Workload: NewWorkload(live, cached, rest.CopyConfig(config)), cache: informers, stop: stop, watches: sets.New[string]()}, nil
}

// watch makes changes to one kind wake the controller, for as long as the session lasts.
func (s *session) watch(ctx context.Context, c *Controller, key client.ObjectKey, w Watch) error {
	name := fmt.Sprintf("%s %T", c.Name, w.Kind)
	if s.watches.Has(name) {
		return nil
	}
	informer, err := s.cache.GetInformer(ctx, w.Kind, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	toCluster := func(context.Context, client.Object) []ctrl.Request { return []ctrl.Request{{NamespacedName: key}} }
	events := &ctrlsource.Informer{Informer: informer, Handler: handler.EnqueueRequestsFromMapFunc(toCluster), Predicates: w.Predicates}
	if w.Wait != nil {
		events.Handler = Gathering(toCluster, w.Wait)
	}
	if err := events.Start(ctx, *c.queue.Load()); err != nil {
		return err
	}
	s.watches.Insert(name)
	return nil
}

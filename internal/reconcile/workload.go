package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// The label of the pods, DaemonSets and ConfigMaps that Latchkey keeps in a workload cluster.
const (
	ManagedByLabel = "app.kubernetes.io/managed-by"
	ManagedByValue = "latchkey"
)

// Workload is a connection to a workload cluster. Each error of its clients is a *WorkloadError.
type Workload struct {
	// Client writes, and reads from the API server.
	client.Client
	// Cached reads Nodes, and Latchkey's own pods and DaemonSets, from a cache. The first read of a kind waits for that to fill.
	Cached client.Reader
	// Config is another one after each new connection. It must not be changed.
	Config *rest.Config
}

// Watch says which changes to one kind of object in a workload cluster wake a controller.
type Watch struct {
	Kind       client.Object
	Predicates []predicate.Predicate
	// Handler is nil to wake the controller at once.
	Handler handler.EventHandler
}

// Workload returns the connection to the Cluster's workload cluster, with the watches on it, or else
// ErrConnecting or ErrUnreachable. It never waits.
func (p *Pass) Workload(ctx context.Context, watches ...Watch) (*Workload, error) {
	if !ptr.Deref(p.Cluster.Status.Initialization.InfrastructureProvisioned, false) ||
		p.Workloads.GetHealthCheckingState(ctx, p.Key).ConsecutiveFailures > 0 {
		return nil, ErrUnreachable
	}
	config, configErr := p.Workloads.GetRESTConfig(ctx, p.Key)
	cached, cachedErr := p.Workloads.GetClient(ctx, p.Key)
	live, liveErr := p.Workloads.GetUncachedClient(ctx, p.Key)
	err := cmp.Or(configErr, cachedErr, liveErr)
	// A handler lives as long as the connection, and must not keep the pass.
	requests := []ctrl.Request{{NamespacedName: p.Key}}
	for _, w := range watches {
		if w.Handler == nil {
			w.Handler = handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request { return requests })
		}
		err = cmp.Or(err, p.Workloads.Watch(ctx, p.Key, clustercache.NewWatcher(clustercache.WatcherOptions{
			Name: fmt.Sprintf("%s %T", p.controller.Name, w.Kind), Watcher: p.controller.running,
			Kind: w.Kind, EventHandler: w.Handler, Predicates: w.Predicates,
		})))
	}
	switch {
	case errors.Is(err, clustercache.ErrClusterNotConnected):
		return nil, ErrConnecting
	case err != nil:
		return nil, err
	}
	return &Workload{Client: workloadClient{client.WithFieldOwner(live, ManagedByValue)}, Cached: workloadClient{cached}, Config: config}, nil
}

// workloadClient says in each error what was being done, so that no caller has to.
type workloadClient struct{ client.Client }

func (c workloadClient) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	return c.failed(c.Client.Get(ctx, key, into, options...), "read", into, key)
}

func (c workloadClient) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	return c.failed(c.Client.List(ctx, into, options...), "read a", into, client.ObjectKey{})
}

func (c workloadClient) Create(ctx context.Context, o client.Object, options ...client.CreateOption) error {
	return c.failed(c.Client.Create(ctx, o, options...), "create", o, client.ObjectKeyFromObject(o))
}

func (c workloadClient) Update(ctx context.Context, o client.Object, options ...client.UpdateOption) error {
	return c.failed(c.Client.Update(ctx, o, options...), "update", o, client.ObjectKeyFromObject(o))
}

func (c workloadClient) Patch(ctx context.Context, o client.Object, patch client.Patch, options ...client.PatchOption) error {
	return c.failed(c.Client.Patch(ctx, o, patch, options...), "update", o, client.ObjectKeyFromObject(o))
}

func (c workloadClient) Delete(ctx context.Context, o client.Object, options ...client.DeleteOption) error {
	return c.failed(c.Client.Delete(ctx, o, options...), "delete", o, client.ObjectKeyFromObject(o))
}

func (c workloadClient) DeleteAllOf(ctx context.Context, o client.Object, options ...client.DeleteAllOfOption) error {
	return c.failed(c.Client.DeleteAllOf(ctx, o, options...), "delete each", o, client.ObjectKey{})
}

func (c workloadClient) failed(err error, verb string, o runtime.Object, key client.ObjectKey) error {
	if err == nil {
		return nil
	}
	// Without a kind, the verb and the name still tell enough.
	kind, _ := c.GroupVersionKindFor(o)
	doing := strings.TrimSpace(verb + " " + kind.Kind + " " + path.Join(key.Namespace, key.Name))
	return &WorkloadError{Doing: doing, Cause: err, namespace: key.Namespace, secret: kind.Kind == "Secret"}
}

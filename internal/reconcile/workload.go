package reconcile

import (
	"context"
	"path"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
	// Cached reads Nodes, and Latchkey's own pods and ConfigMaps, from a cache. The first read of a kind waits for that to fill.
	Cached client.Reader
	// Config is another one after each new connection. It must not be changed.
	Config *rest.Config
}

// Watch says which changes to one kind of object in a workload cluster wake a controller.
type Watch struct {
	Kind       client.Object
	Predicates []predicate.Predicate
	// Wait is how long events gather. It is nil to wake the controller at once.
	Wait func(client.ObjectKey) time.Duration
}

// Connector gives controllers their connections to workload clusters.
type Connector interface {
	// Connect returns the connection, with the watches on it, or else ErrConnecting or ErrUnreachable. It never waits for it.
	Connect(context.Context, *Pass, []Watch) (*Workload, error)
	// Release says that a controller has no more work in the cluster.
	Release(*Controller, client.ObjectKey)
}

// Workload is Connector.Connect. The connection stays until no controller's last pass has asked for it.
func (p *Pass) Workload(ctx context.Context, watches ...Watch) (*Workload, error) {
	if !ptr.Deref(p.Cluster.Status.Initialization.InfrastructureProvisioned, false) {
		return nil, ErrUnreachable
	}
	p.connected = true
	return p.Workloads.Connect(ctx, p, watches)
}

// NewWorkload returns a connection through the two clients.
func NewWorkload(live, cached client.Client, config *rest.Config) *Workload {
	return &Workload{Client: workloadClient{client.WithFieldOwner(live, ManagedByValue)}, Cached: workloadClient{cached}, Config: config}
}

// workloadClient bounds each call, and says in each error what was being done, so that no caller has to.
type workloadClient struct{ client.Client }

func (c workloadClient) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	return c.do(ctx, "read", into, key, func(ctx context.Context) error { return c.Client.Get(ctx, key, into, options...) })
}

func (c workloadClient) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	return c.do(ctx, "read a", into, client.ObjectKey{}, func(ctx context.Context) error { return c.Client.List(ctx, into, options...) })
}

func (c workloadClient) Create(ctx context.Context, o client.Object, options ...client.CreateOption) error {
	return c.do(ctx, "create", o, client.ObjectKeyFromObject(o), func(ctx context.Context) error { return c.Client.Create(ctx, o, options...) })
}

func (c workloadClient) Update(ctx context.Context, o client.Object, options ...client.UpdateOption) error {
	return c.do(ctx, "update", o, client.ObjectKeyFromObject(o), func(ctx context.Context) error { return c.Client.Update(ctx, o, options...) })
}

func (c workloadClient) Patch(ctx context.Context, o client.Object, patch client.Patch, options ...client.PatchOption) error {
	return c.do(ctx, "update", o, client.ObjectKeyFromObject(o), func(ctx context.Context) error { return c.Client.Patch(ctx, o, patch, options...) })
}

func (c workloadClient) Delete(ctx context.Context, o client.Object, options ...client.DeleteOption) error {
	return c.do(ctx, "delete", o, client.ObjectKeyFromObject(o), func(ctx context.Context) error { return c.Client.Delete(ctx, o, options...) })
}

func (c workloadClient) DeleteAllOf(ctx context.Context, o client.Object, options ...client.DeleteAllOfOption) error {
	return c.do(ctx, "delete each", o, client.ObjectKey{}, func(ctx context.Context) error { return c.Client.DeleteAllOf(ctx, o, options...) })
}

func (c workloadClient) do(ctx context.Context, verb string, o runtime.Object, key client.ObjectKey, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer Outside(ctx)()
	err := call(ctx)
	if err == nil {
		return nil
	}
	// Without a kind, the verb and the name still tell enough.
	kind, _ := c.GroupVersionKindFor(o)
	doing := strings.TrimSpace(verb + " " + kind.Kind + " " + path.Join(key.Namespace, key.Name))
	return &WorkloadError{Doing: doing, Cause: err, namespace: key.Namespace, secret: kind.Kind == "Secret"}
}

package workload

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/kubeconfig"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

const callTimeout = 10 * time.Second

// connection is the way to one workload cluster.
type connection struct {
	owner     *Connections
	uid       types.UID
	config    *rest.Config
	transport http.RoundTripper
	client    client.Client
	prober    rest.Interface

	ctx  context.Context //nolint:containedctx // It is the life of the mirrors.
	stop context.CancelFunc

	mu      sync.Mutex
	mirrors map[schema.GroupVersionKind]*mirror
}

func (c *Connections) connect(ctx context.Context, cluster *clusterv1.Cluster) (*connection, error) {
	key := client.ObjectKeyFromObject(cluster)
	text, err := kubeconfig.FromSecret(ctx, c.options.Secrets, key)
	if err != nil {
		return nil, fmt.Errorf("reading Secret %s-kubeconfig: %w", key, err)
	}
	config, err := ParseKubeconfig(text)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig in Secret %s-kubeconfig %w", key, err)
	}
	config.UserAgent, config.Timeout, config.QPS, config.Burst = "latchkey", callTimeout, c.options.QPS, c.options.Burst

	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	n := &connection{owner: c, uid: cluster.UID, config: config, transport: httpClient.Transport, mirrors: map[schema.GroupVersionKind]*mirror{}}
	if n.prober, err = apiutil.RESTClientForGVK(corev1.SchemeGroupVersion.WithKind("Status"), false, false, config, c.codecs, httpClient); err != nil {
		return nil, err
	}
	discovered, err := apiutil.NewDynamicRESTMapper(config, httpClient)
	if err != nil {
		return nil, err
	}
	if n.client, err = client.New(config, client.Options{Scheme: c.scheme, Mapper: mapper{discovered}, HTTPClient: httpClient}); err != nil {
		return nil, err
	}
	// The reconcile's own context would keep all that it refers to.
	n.ctx, n.stop = context.WithCancel(ctrl.LoggerInto(context.Background(), ctrl.Log.WithValues("Cluster", klog.KObj(cluster))))
	if err := n.probe(ctx); err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

// probe asks for the version, which is short, needs no storage, and is refused for a login that has expired.
func (n *connection) probe(ctx context.Context) error {
	return n.prober.Get().AbsPath("/version").SetHeader("Accept", runtime.ContentTypeJSON).Timeout(probeTimeout).Do(ctx).Error()
}

func (n *connection) close() {
	n.stop()
	utilnet.CloseIdleConnectionsFor(n.transport)
}

// mirrorOf returns the mirror of an object's or a list's kind, and starts it if need be.
func (n *connection) mirrorOf(o runtime.Object) (*mirror, error) {
	kind, err := apiutil.GVKForObject(o, n.owner.scheme)
	if err != nil {
		return nil, err
	}
	if meta.IsListType(o) {
		kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.mirrors[kind] == nil {
		if n.mirrors[kind], err = n.startMirror(kind); err != nil {
			return nil, err
		}
	}
	return n.mirrors[kind], nil
}

func (n *connection) startMirror(kind schema.GroupVersionKind) (*mirror, error) {
	mapping, err := builtIn.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, fmt.Errorf("only built-in kinds can be cached: %w", err)
	}
	example, err := n.owner.scheme.New(kind)
	if err != nil {
		return nil, err
	}
	api, err := apiutil.RESTClientForGVK(kind, false, false, n.config, n.owner.codecs, &http.Client{Transport: n.transport})
	if err != nil {
		return nil, err
	}
	f := &feed{api: api, objectType: reflect.TypeOf(example), mirror: newMirror(mapping.Resource.GroupResource(), n.owner.options.Trim)}
	f.protobuf, _ = runtime.SerializerInfoForMediaType(n.owner.codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	if selector := n.owner.options.Selectors[kind.Kind]; selector != nil {
		f.selector = selector.String()
	}
	go f.run(n.ctx)
	return f.mirror, nil
}

// synced waits for the mirror's first list. It refuses a mirror that has stopped or cannot list, since that may be stale.
func (n *connection) synced(ctx context.Context, o runtime.Object) (*mirror, error) {
	m, err := n.mirrorOf(o)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	select {
	case <-m.listed:
	case <-n.ctx.Done():
	case <-ctx.Done():
		return nil, apierrors.NewTimeoutError("the workload cluster has not listed its "+m.resource.Resource, 0)
	}
	if n.ctx.Err() != nil {
		return nil, clustercache.ErrClusterNotConnected
	}
	return m, m.stale()
}

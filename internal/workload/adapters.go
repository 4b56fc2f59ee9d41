package workload

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// cachedClient reads from a connection's mirrors. Those of Secrets and ConfigMaps are only for events.
type cachedClient struct {
	client.Client
	connection *connection
}

func (c cachedClient) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	switch into.(type) {
	case *corev1.Secret, *corev1.ConfigMap:
		return c.Client.Get(ctx, key, into, options...)
	}
	m, err := c.connection.synced(ctx, into)
	if err != nil {
		return err
	}
	return m.get(key, into)
}

func (c cachedClient) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	switch into.(type) {
	case *corev1.SecretList, *corev1.ConfigMapList:
		return c.Client.List(ctx, into, options...)
	}
	m, err := c.connection.synced(ctx, into)
	if err != nil {
		return err
	}
	return m.list(into, new(client.ListOptions).ApplyOptions(options))
}

// mirrorCache, mirrorInformer and registration have the methods that source.Kind calls to subscribe, and no
// others. They say that all is in sync, because nothing waits for a watch that is added to a running controller.
type mirrorCache struct {
	cache.Cache
	mirror *mirror
}

func (c mirrorCache) GetInformer(context.Context, client.Object, ...cache.InformerGetOption) (cache.Informer, error) {
	return mirrorInformer{mirror: c.mirror}, nil
}

func (mirrorCache) WaitForCacheSync(context.Context) bool { return true }

type mirrorInformer struct {
	cache.Informer
	mirror *mirror
}

func (i mirrorInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, _ toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	i.mirror.subscribe(handler)
	return registration{}, nil
}

type registration struct {
	toolscache.ResourceEventHandlerRegistration
}

func (registration) HasSynced() bool { return true }

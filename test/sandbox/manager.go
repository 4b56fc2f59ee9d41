package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// newManager returns a manager for the simulator's controllers.
func (s *Sandbox) newManager(a *APIServer) (manager.Manager, error) {
	return manager.New(a.Config, manager.Options{
		Scheme:     scheme(),
		Logger:     funcr.New(func(_, entry string) { s.logCloud(a.name, entry) }, funcr.Options{}),
		Metrics:    server.Options{BindAddress: "0"},
		Cache:      cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Client:     client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		Controller: config.Controller{SkipNameValidation: ptr.To(true), MaxConcurrentReconciles: 8, CacheSyncTimeout: Patience},
	})
}

func (s *Sandbox) logCloud(server, entry string) {
	if file, err := os.OpenFile(filepath.Join(s.logDir, "cloud.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600); err == nil {
		_, _ = file.WriteString(time.Now().Format(time.StampMilli) + " " + server + " " + entry + "\n")
		_ = file.Close()
	}
}

// runManager runs a manager until the function that it returns is called.
func runManager(mgr manager.Manager) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := mgr.Start(ctx); err != nil {
			mgr.GetLogger().Error(err, "The simulator has stopped")
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

type reconcileFunc[T client.Object] func(context.Context, T) (reconcile.Result, error)

func (f reconcileFunc[T]) Reconcile(ctx context.Context, o T) (reconcile.Result, error) {
	return f(ctx, o)
}

// reconciler calls f with each object that still exists.
func reconciler[T client.Object](c client.Client, f func(context.Context, T) (reconcile.Result, error)) reconcile.Reconciler {
	return reconcile.AsReconciler(c, reconcileFunc[T](f))
}

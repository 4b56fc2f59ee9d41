// Package manager runs the hooks and the controllers in one controller-runtime manager.
package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/flags"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/capi-latchkey/latchkey/handlers"
	"github.com/capi-latchkey/latchkey/internal/credentials"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/version"
)

// The diagnostics endpoint asks the API server who its callers are.
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// Leader election keeps a Lease, and leaves Events on it, in Latchkey's own namespace.
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;create;update,namespace=latchkey-system
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch,namespace=latchkey-system

// Run serves until the context ends or the Lease is lost. It does not end during an API server outage.
func Run(ctx context.Context, o *Options) error {
	if err := setUpLogging(o.logs); err != nil {
		return err
	}
	defer klog.Flush()
	ctx = ctrl.LoggerInto(ctx, ctrl.Log)
	// clusterctl passes an empty --namespace to mean all.
	o.namespaces = slices.DeleteFunc(o.namespaces, func(namespace string) bool { return namespace == "" })

	reads := &router{}
	mgr, hooks, err := newManager(o, reads)
	if err != nil {
		return err
	}
	if err := warmCache(ctx, mgr); err != nil {
		return fmt.Errorf("watching Cluster API's objects (is Cluster API v1.12 or later installed?): %w", err)
	}
	h := handlers.New(handlers.Options{Platforms: o.Platforms, Reader: mgr.GetClient(), APIReader: mgr.GetAPIReader(), Namespaces: o.namespaces})
	if err := errors.Join(h.Register(hooks.Server), addControllers(ctx, mgr, o)); err != nil {
		return err
	}

	health := &probes{hooksStarted: mgr.GetWebhookServer().StartedChecker()}
	stopProbes, err := health.serve(ctx, o.healthAddr)
	if err != nil {
		return err
	}
	defer stopProbes()

	ctrl.Log.Info("Starting Latchkey", "version", version.String())
	err = mgr.Start(ctx)
	reads.bypassCache()
	health.leaving.Store(true)
	outlastOutage(ctx, mgr)
	hooks.drain()
	return err
}

func newManager(o *Options, reads *router) (ctrl.Manager, *hookServer, error) {
	config, err := restConfig(o)
	if err != nil {
		return nil, nil, err
	}
	tlsOptions, metricsOptions, err := flags.GetManagerOptions(o.tlsAndDiagnostics)
	if err != nil {
		return nil, nil, err
	}
	hooks, err := newHookServer(o.webhook, tlsOptions)
	if err != nil {
		return nil, nil, err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), clusterv1.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)); err != nil {
		return nil, nil, err
	}
	cache := cacheOptions(o.namespaces)
	cache.SyncPeriod = &o.syncPeriod

	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                        scheme,
		Cache:                         cache,
		NewClient:                     reads.newClient,
		WebhookServer:                 hooks,
		Metrics:                       *metricsOptions,
		PprofBindAddress:              o.profilerAddr,
		LeaderElection:                o.election.enabled,
		LeaderElectionID:              o.election.id,
		LeaderElectionNamespace:       o.election.namespace,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &o.election.lease,
		RenewDeadline:                 &o.election.renew,
		RetryPeriod:                   &o.election.retry,
	})
	return mgr, hooks, err
}

func restConfig(o *Options) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("finding the management cluster (outside a pod, give --kubeconfig): %w", err)
	}
	config.QPS, config.Burst, config.UserAgent = o.qps, o.burst, "latchkey/"+version.String()
	return config, nil
}

func addControllers(ctx context.Context, mgr ctrl.Manager, o *Options) error {
	workloads, err := connections(ctx, mgr, o)
	if err != nil {
		return err
	}
	env := &reconcile.Env{
		Manager:     mgr,
		Client:      mgr.GetClient(),
		APIReader:   mgr.GetAPIReader(),
		Workloads:   workloads,
		Recorder:    mgr.GetEventRecorder("latchkey"),
		Clock:       clock.RealClock{},
		Deriver:     features.Deriver(o.Platforms),
		Dialer:      netguard.Dialer{AllowLocal: o.allowLocal},
		Concurrency: o.concurrency,
		LoginCache:  o.loginCache,
	}
	err = errors.Join(checkClusterAPI(ctx, env.APIReader, &env.CannotHold), credentials.Setup(env, o.features), metrics.Registry.Register(Collector{reader: env.Client, clock: env.Clock}))
	for _, f := range o.features {
		if f.Setup != nil {
			err = errors.Join(err, f.Setup(env))
		}
	}
	return err
}

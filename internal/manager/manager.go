// Package manager runs the hooks and the controllers in one controller-runtime manager.
package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/flags"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/capi-latchkey/latchkey/handlers"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/controllers/calico"
	"github.com/capi-latchkey/latchkey/internal/controllers/cloudconfig"
	"github.com/capi-latchkey/latchkey/internal/controllers/credentials"
	"github.com/capi-latchkey/latchkey/internal/controllers/earlywarning"
	"github.com/capi-latchkey/latchkey/internal/controllers/live"
	"github.com/capi-latchkey/latchkey/internal/controllers/proof"
	"github.com/capi-latchkey/latchkey/internal/heap"
	"github.com/capi-latchkey/latchkey/internal/netguard"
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
	go heap.Pace(ctx)
	// clusterctl passes an empty --namespace to mean all.
	o.namespaces = slices.DeleteFunc(o.namespaces, func(namespace string) bool { return namespace == "" })

	router := &controllers.Router{}
	mgr, hooks, err := newManager(o, router)
	if err != nil {
		return err
	}
	if err := controllers.WarmCache(ctx, mgr); err != nil {
		return fmt.Errorf("watching Cluster API's objects (is Cluster API v1.11 or later installed?): %w", err)
	}
	h := handlers.New(handlers.Options{Platforms: o.Platforms, Reader: mgr.GetClient(), APIReader: mgr.GetAPIReader(), Namespaces: o.namespaces})
	if err := errors.Join(
		h.Register(hooks.Server),
		addControllers(mgr, o),
		metrics.Registry.Register(controllers.Collector{Reader: mgr.GetClient()}),
	); err != nil {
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
	router.Bypass()
	health.leaving.Store(true)
	outlastOutage(ctx, mgr)
	hooks.drain()
	return err
}

func newManager(o *Options, router *controllers.Router) (ctrl.Manager, *hookServer, error) {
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
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), clusterv1.AddToScheme(scheme)); err != nil {
		return nil, nil, err
	}
	cache := controllers.CacheOptions(o.namespaces)
	cache.SyncPeriod = &o.syncPeriod

	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:                        scheme,
		Cache:                         cache,
		NewClient:                     router.NewClient,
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

func addControllers(mgr ctrl.Manager, o *Options) error {
	workload, err := controllers.ConnectWorkloads(mgr, o.workloadQPS, o.workloadBurst)
	if err != nil {
		return err
	}
	env := &controllers.Env{
		Client:      mgr.GetClient(),
		APIReader:   mgr.GetAPIReader(),
		Workload:    workload,
		Recorder:    mgr.GetEventRecorder("latchkey"),
		Platforms:   o.Platforms,
		Dialer:      netguard.Dialer{AllowLocal: o.allowLocal},
		Concurrency: o.concurrency,
	}
	return errors.Join(
		credentials.Setup(mgr, env),
		live.Setup(mgr, env),
		proof.Setup(mgr, env, o.proof),
		earlywarning.Setup(mgr, env, o.earlyWarning),
		cloudconfig.Setup(mgr, env),
		calico.Setup(mgr, env),
	)
}

package manager

import (
	"time"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	logsv1 "k8s.io/component-base/logs/api/v1"
	"sigs.k8s.io/cluster-api/util/flags"

	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// Options are the settings of "latchkey serve". Call AddFlags to get the defaults.
type Options struct {
	Platforms platform.List

	kubeconfig        string
	namespaces        []string
	qps, workloadQPS  float32
	burst             int
	workloadBurst     int
	concurrency       int
	syncPeriod        time.Duration
	loginCache        time.Duration
	allowLocal        bool
	healthAddr        string
	profilerAddr      string
	webhook           webhookOptions
	election          electionOptions
	tlsAndDiagnostics flags.ManagerOptions
	logs              *logsv1.LoggingConfiguration
	features          []reconcile.Feature
}

type webhookOptions struct {
	host                                 string
	port                                 int
	certDir, certName, keyName, clientCA string
	shutdownDelay                        time.Duration
}

type electionOptions struct {
	enabled             bool
	namespace, id       string
	lease, renew, retry time.Duration
}

// AddFlags registers the flags, under the names that Cluster API's own managers use where they have one.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	o.logs = logsv1.NewLoggingConfiguration()
	logsv1.AddFlags(o.logs, fs)
	flags.AddManagerOptions(fs, &o.tlsAndDiagnostics)

	fs.StringVar(&o.kubeconfig, "kubeconfig", "", "Path of a kubeconfig for the management cluster. Not needed in a pod.")
	fs.StringSliceVar(&o.namespaces, "namespace", nil, "Namespaces to serve, with those that hold their ClusterClasses. Default: all.")
	fs.Float32Var(&o.qps, "kube-api-qps", 200, "Requests per second to the management cluster.")
	fs.IntVar(&o.burst, "kube-api-burst", 200, "Requests in one burst to the management cluster.")
	fs.Float32Var(&o.workloadQPS, "clustercache-client-qps", 100, "Requests per second to each workload cluster.")
	fs.IntVar(&o.workloadBurst, "clustercache-client-burst", 30, "Requests in one burst to each workload cluster.")
	fs.IntVar(&o.concurrency, "cluster-concurrency", 16, "Clusters that each controller works on at once. One that is stalled by another server does not count.")
	fs.DurationVar(&o.syncPeriod, "sync-period", 10*time.Hour, "Interval at which the cache replays its objects.")
	fs.DurationVar(&o.loginCache, "kubelet-login-cache", 5*time.Minute, "How long a kubelet caches its logins. After a live update a node is not probed for this long.")
	fs.BoolVar(&o.allowLocal, "allow-local-addresses", false, "Let checks of registries and of a cloud's login dial loopback and link-local addresses.")
	fs.StringVar(&o.healthAddr, "health-addr", ":9440", "Address of /healthz and /readyz.")
	fs.StringVar(&o.profilerAddr, "profiler-address", "", "Address of pprof, without authentication, such as localhost:6060. Default: off.")

	fs.StringVar(&o.webhook.host, "webhook-host", "", "Address on which to serve the hooks. Default: all.")
	fs.IntVar(&o.webhook.port, "webhook-port", 9443, "Port on which to serve the hooks.")
	fs.StringVar(&o.webhook.certDir, "webhook-cert-dir", "/tmp/k8s-webhook-server/serving-certs", "Folder of the serving certificate, which is reloaded when it changes.")
	fs.StringVar(&o.webhook.certName, "webhook-cert-name", "tls.crt", "Name of the certificate in that folder.")
	fs.StringVar(&o.webhook.keyName, "webhook-key-name", "tls.key", "Name of the key in that folder.")
	fs.StringVar(&o.webhook.clientCA, "webhook-client-ca", "", "Name of a CA bundle in that folder. If set, callers need a client certificate that it signed.")
	fs.DurationVar(&o.webhook.shutdownDelay, "shutdown-delay", 5*time.Second, "How long to keep answering hooks when stopping, while the Service takes this pod out.")

	fs.BoolVar(&o.election.enabled, "leader-elect", false, "Run the controllers on one replica at a time. Needed with more than one.")
	fs.StringVar(&o.election.namespace, "leader-elect-namespace", "", "Namespace of the Lease. Default: the pod's.")
	fs.StringVar(&o.election.id, "leader-elect-id", "latchkey", "Name of the Lease.")
	fs.DurationVar(&o.election.lease, "leader-elect-lease-duration", 15*time.Second, "How long the other replicas wait for a silent leader.")
	fs.DurationVar(&o.election.renew, "leader-elect-renew-deadline", 10*time.Second, "How long the leader tries to renew its Lease before it stops.")
	fs.DurationVar(&o.election.retry, "leader-elect-retry-period", 2*time.Second, "Interval between tries to get or renew the Lease.")

	o.features = features.All()
	for _, f := range o.features {
		if f.AddFlags != nil {
			f.AddFlags(fs)
		}
	}
}

// Package reconcile is what Latchkey's controllers share: watches, access to workload clusters, conditions,
// Events, and one policy for errors.
//
// A controller is a function from a Pass to an Outcome. Controllers run on the leader only, and are the
// only code that writes to an API server.
package reconcile

import (
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/topology"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;clusterclasses;machinedeployments;machinepools;machinesets;machines,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io;bootstrap.cluster.x-k8s.io;controlplane.cluster.x-k8s.io,resources=*,verbs=get;list;watch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// Feature is all that one variable adds to Latchkey.
type Feature struct {
	derive.Feature
	// Conditions are those that its controllers set on a Cluster.
	Conditions []Condition
	// Connects reports whether its controllers have work in the workload cluster. It is asked only
	// about a Cluster that uses the variable. Nil means never.
	Connects func(*topology.Cluster) bool
	// AddFlags registers its flags of "latchkey serve", and Setup starts its controllers. Either may be nil.
	AddFlags func(*pflag.FlagSet)
	Setup    func(*Env) error
}

// Always is a Feature.Connects for a feature whose work is all in the workload cluster.
func Always(*topology.Cluster) bool { return true }

// Env is what every controller is given.
type Env struct {
	Manager ctrl.Manager
	// Client reads from the cache, providers' objects included. It reads a Secret or a ConfigMap from
	// the API server, unless only its metadata is asked for.
	Client client.Client
	// APIReader always reads from the API server.
	APIReader client.Reader
	// Workloads holds the connections to workload clusters. Use them through Pass.Workload.
	Workloads clustercache.ClusterCache
	Recorder  events.EventRecorder
	Clock     clock.PassiveClock
	Deriver   derive.Deriver
	// Dialer is for every address that a tenant chose.
	Dialer netguard.Dialer
	// Concurrency is how many Clusters a controller works on at once.
	Concurrency int
}

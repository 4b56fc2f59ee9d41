// Package reconcile is what Latchkey's controllers share: watches, access to workload clusters, conditions,
// Events, and one policy for errors.
//
// A controller is a function from a Pass to an Outcome. Controllers run on the leader only, and are the
// only code that writes to an API server.
package reconcile

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/netguard"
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
	// Serve may change what the derived Secret is about to get, and keep its own keys there. It is called
	// for each Cluster that uses Latchkey, with the Secret as it was read. It may be nil.
	Serve func(context.Context, *Pass, *cluster.View, *corev1.Secret, *derive.Result) error
	// Conditions are those that its controllers set on a Cluster.
	Conditions []Condition
	// AddFlags registers its flags of "latchkey serve", and Setup starts its controllers. Either may be nil.
	AddFlags func(*pflag.FlagSet)
	Setup    func(*Env) error
}

// Env is what every controller is given.
type Env struct {
	Manager ctrl.Manager
	// Client reads from the cache, providers' objects included. It reads a Secret or a ConfigMap from
	// the API server, unless only its metadata is asked for.
	Client client.Client
	// APIReader always reads from the API server.
	APIReader client.Reader
	// Workloads holds the connections to workload clusters. Use them through Pass.Workload.
	Workloads Connector
	Recorder  events.EventRecorder
	Clock     clock.PassiveClock
	Deriver   derive.Deriver
	// Dialer is for every address that a tenant chose.
	Dialer netguard.Dialer
	// LoginCache is how long a kubelet may go on using the logins from before a live update.
	LoginCache time.Duration
	// Concurrency is how many Clusters a controller works on at once.
	Concurrency int
	// CannotHold is set while Cluster API is too old for the upgrade gate. No event tells of its end.
	CannotHold atomic.Bool
}

// CannotHoldInterval is how often to look at Env.CannotHold, and at what it stands for, while it is set.
const CannotHoldInterval = 15 * time.Second

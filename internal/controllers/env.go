// Package controllers holds what the reconcilers below it share. They are the only code that writes
// to an API server, and they run on the leader only.
package controllers

import (
	"context"

	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/inventory"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;clusterclasses;machinedeployments;machinepools;machinesets;machines,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io;bootstrap.cluster.x-k8s.io;controlplane.cluster.x-k8s.io,resources=*,verbs=get;list;watch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// Env is what a reconciler is given.
type Env struct {
	// Client reads from the cache, providers' objects included. It reads a Secret or a ConfigMap from
	// the API server, unless only its metadata is asked for.
	Client client.Client
	// APIReader always reads from the API server.
	APIReader client.Reader
	// Workload connects to the workload clusters that need it. See NeedsWorkload.
	Workload clustercache.ClusterCache
	Recorder events.EventRecorder

	Platforms platform.List
	// Dialer is for every address that a tenant chose.
	Dialer netguard.Dialer
	// Concurrency is how many Clusters each controller works on at once.
	Concurrency int
}

// Cluster reads a Cluster. It returns nil for one that must be left alone: gone, paused or being deleted.
func (e *Env) Cluster(ctx context.Context, key client.ObjectKey) (*clusterv1.Cluster, error) {
	cluster := &clusterv1.Cluster{}
	if err := e.Client.Get(ctx, key, cluster); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if annotations.IsPaused(cluster, cluster) || !cluster.DeletionTimestamp.IsZero() {
		return nil, nil
	}
	return cluster, nil
}

// Load returns the view of a Cluster, or nil if it does not use Latchkey. See inventory.Load.
func (e *Env) Load(ctx context.Context, cluster *clusterv1.Cluster) (*topology.Cluster, error) {
	return inventory.Load(ctx, e.Client, cluster, e.Platforms.Inspect)
}

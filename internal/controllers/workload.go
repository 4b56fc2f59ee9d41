package controllers

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/inventory"
	"github.com/capi-latchkey/latchkey/internal/workload"
	"github.com/capi-latchkey/latchkey/topology"
)

// The label of the pods and DaemonSets that Latchkey runs in a workload cluster.
const (
	ManagedByLabel = "app.kubernetes.io/managed-by"
	ManagedByValue = "latchkey"
)

// ConnectWorkloads returns the connections to the workload clusters for which NeedsWorkload holds.
//
// Their caches hold Nodes, Latchkey's own pods, DaemonSets and ConfigMaps, and Secrets that have v1alpha1.DerivedLabel.
// Their clients read Secrets and ConfigMaps from the API server.
func ConnectWorkloads(mgr ctrl.Manager, qps float32, burst int) (clustercache.ClusterCache, error) {
	ours := labels.SelectorFromSet(labels.Set{ManagedByLabel: ManagedByValue})
	derived, err := labels.Parse(v1alpha1.DerivedLabel)
	if err != nil {
		return nil, err
	}
	return workload.Setup(mgr, workload.Options{
		Secrets: mgr.GetAPIReader(),
		Wanted: func(ctx context.Context, cluster *clusterv1.Cluster) bool {
			return NeedsWorkload(ctx, mgr.GetClient(), cluster)
		},
		Selectors: map[string]labels.Selector{"Pod": ours, "DaemonSet": ours, "ConfigMap": ours, "Secret": derived},
		Trim:      trimWorkload,
		QPS:       qps,
		Burst:     burst,
	})
}

// NeedsWorkload reports whether Latchkey has work in the workload cluster. A condition that is still
// there after its variable has gone keeps the connection, so a controller cleans up first and removes
// its condition last.
func NeedsWorkload(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster) bool {
	for _, conditionType := range []string{
		v1alpha1.NodeCredentialsDeliveredCondition, v1alpha1.CloudConfigReadyCondition, v1alpha1.RegistryPullVerifiedCondition,
	} {
		if conditions.Has(cluster, conditionType) {
			return true
		}
	}
	if !inventory.NamesVariables(cluster) {
		return false
	}
	c, err := inventory.Variables(cluster)
	connecting := []string{v1alpha1.PullCheckVariable, v1alpha1.CloudConfigVariable, v1alpha1.WindowsCalicoVariable}
	if err != nil || !slices.ContainsFunc(connecting, c.Uses) && !UsesLiveDelivery(c) {
		return false
	}
	class, _ := inventory.Class(ctx, reader, cluster)
	return class != nil
}

// UsesLiveDelivery reports whether registry settings go to any running node.
func UsesLiveDelivery(c *topology.Cluster) bool {
	live := func(v *v1alpha1.RegistryAuth) bool { return v != nil && v.Delivery.ToRunningNodes() }
	return live(c.Variables.RegistryAuth) ||
		slices.ContainsFunc(c.Pools, func(p *topology.Pool) bool { return live(p.Variables.RegistryAuth) })
}

func trimWorkload(cached client.Object) {
	switch object := cached.(type) {
	case *corev1.Node:
		object.Status.Images = nil
	case *corev1.Secret:
		object.Data = nil
	}
	trimMetadata(cached)
}

package status

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// NodeLister lists the nodes of a Cluster's workload cluster.
type NodeLister func(context.Context, *clusterv1.Cluster) ([]corev1.Node, error)

// NodesOf returns a NodeLister that asks one API server, whatever the Cluster.
func NodesOf(config *rest.Config, timeout time.Duration) NodeLister {
	return func(ctx context.Context, _ *clusterv1.Cluster) ([]corev1.Node, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		config := rest.CopyConfig(config)
		config.WarningHandler = rest.NoWarnings{}
		workload, err := corev1client.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		nodes, err := workload.Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		return nodes.Items, nil
	}
}

// NodesByKubeconfigSecret returns a NodeLister that connects as Cluster API does.
func NodesByKubeconfigSecret(management client.Reader, timeout time.Duration) NodeLister {
	return func(ctx context.Context, cluster *clusterv1.Cluster) ([]corev1.Node, error) {
		key, secret := client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Name + "-kubeconfig"}, &corev1.Secret{}
		if err := management.Get(ctx, key, secret); err != nil {
			return nil, err
		}
		config, err := reconcile.ParseKubeconfig(secret.Data["value"])
		if err != nil {
			return nil, fmt.Errorf("the kubeconfig in Secret %s %w, or give --workload-kubeconfig", key, err)
		}
		return NodesOf(config, timeout)(ctx, cluster)
	}
}

package status

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
		config, err := selfContained(secret.Data["value"])
		if err != nil {
			return nil, fmt.Errorf("the Secret %s %w. Give --workload-kubeconfig", key, err)
		}
		return NodesOf(config, timeout)(ctx, cluster)
	}
}

// selfContained refuses a kubeconfig that would run a program or read a file. A tenant may have
// written it, and this is an administrator's machine.
func selfContained(kubeconfig []byte) (*rest.Config, error) {
	// The parser's errors quote their input.
	unusable := errors.New("holds no usable kubeconfig")
	parsed, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, unusable
	}
	if reachesOut(parsed) {
		return nil, errors.New("holds a kubeconfig that runs a program or reads a file")
	}
	config, err := clientcmd.NewDefaultClientConfig(*parsed, nil).ClientConfig()
	if err != nil {
		return nil, unusable
	}
	return config, nil
}

func reachesOut(config *clientcmdapi.Config) bool {
	for _, user := range config.AuthInfos {
		if user.Exec != nil || user.AuthProvider != nil || user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "" {
			return true
		}
	}
	for _, cluster := range config.Clusters {
		if cluster.CertificateAuthority != "" {
			return true
		}
	}
	return false
}

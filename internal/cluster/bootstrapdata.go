package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/node"
)

// ReadBootstrapData returns what a Machine booted with. That is empty if it has no bootstrap data, or no longer has.
func ReadBootstrapData(ctx context.Context, reader client.Reader, machine *clusterv1.Machine) (node.BootstrapData, error) {
	if machine == nil || machine.Spec.Bootstrap.DataSecretName == nil {
		return nil, nil
	}
	secret := &corev1.Secret{}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: machine.Namespace, Name: *machine.Spec.Bootstrap.DataSecretName}, secret); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return node.ParseBootstrapData(secret.Data["value"]), nil
}

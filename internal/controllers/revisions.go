package controllers

import (
	"context"
	"fmt"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/node"
)

// NodeSecret describes the derived Secret that holds a Cluster's installers and bundles.
func NodeSecret(cluster *clusterv1.Cluster) Derived {
	return Derived{Name: node.SecretName(cluster.Name), Purpose: "nodes", Format: "1"}
}

// ReadRevisions returns the revisions of a Cluster's bundles, from the derived Secret's metadata.
// Without that Secret there are none.
func ReadRevisions(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster) (derive.Revisions, error) {
	d, secret := NodeSecret(cluster), SecretMetadata()
	key := client.ObjectKey{Namespace: cluster.Namespace, Name: d.Name}
	if err := reader.Get(ctx, key, secret); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading Secret %s: %w", key, err)
	}
	if !d.owns(cluster, secret) {
		return derive.Revisions{}, nil
	}
	return derive.ReadRevisions(secret.Annotations), nil
}

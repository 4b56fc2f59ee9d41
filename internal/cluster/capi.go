package cluster

import (
	"context"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// CannotHold is what to say where CanHold is false.
const CannotHold = "Cluster API is older than v1.12, so it ends an upgrade without waiting for the nodes' proof. Upgrade Cluster API."

// CanHold reports whether the installed Cluster API lets AfterClusterUpgrade hold. Before v1.12 it takes a hold for a pass.
//
// No API tells its version, and a distribution may rename and retag its manager. So this goes by a field of
// ClusterClass that came in the same release. The reader should not be a cache, which would keep every CRD.
func CanHold(ctx context.Context, reader client.Reader) (bool, error) {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := reader.Get(ctx, client.ObjectKey{Name: "clusterclasses." + clusterv1.GroupVersion.Group}, crd); err != nil {
		return false, fmt.Errorf("reading the CRD of ClusterClass: %w", err)
	}
	for _, version := range crd.Spec.Versions {
		if version.Name == clusterv1.GroupVersion.Version && version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
			_, found := version.Schema.OpenAPIV3Schema.Properties["spec"].Properties["kubernetesVersions"]
			return found, nil
		}
	}
	return false, nil
}

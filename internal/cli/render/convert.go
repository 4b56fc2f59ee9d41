package render

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	bootstrapv1beta1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta1"
	controlplanev1beta1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta1"
	clusterv1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	bootstrapconversion "sigs.k8s.io/cluster-api/bootstrap/kubeadm/webhooks/conversion"
	controlplaneconversion "sigs.k8s.io/cluster-api/controlplane/kubeadm/webhooks/conversion"
	"sigs.k8s.io/cluster-api/core/webhooks/conversion"
	conversionutil "sigs.k8s.io/cluster-api/util/conversion"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
)

func decodeCluster(ctx context.Context, o *manifest.Object) (*clusterv1.Cluster, error) {
	return decodeCore(ctx, o, conversion.ConvertClusterV1Beta1ToHub)
}

func decodeClass(ctx context.Context, o *manifest.Object) (*clusterv1.ClusterClass, error) {
	class, err := decodeCore(ctx, o, conversion.ConvertClusterClassV1Beta1ToHub)
	// The opt-in is often copied from a class of the other version.
	if err != nil && strings.Contains(err.Error(), ".external.") {
		err = fmt.Errorf("%w: generatePatchesExtension and validateTopologyExtension are named generateExtension and validateExtension in v1beta1", err)
	}
	return class, err
}

func decodeCore[Old, Hub any](ctx context.Context, o *manifest.Object, convert func(context.Context, *Old, *Hub) error) (*Hub, error) {
	var (
		old Old
		hub Hub
	)
	switch o.GroupVersionKind().GroupVersion() {
	case clusterv1.GroupVersion:
		return &hub, o.Decode(&hub)
	case clusterv1beta1.GroupVersion:
		if err := o.Decode(&old); err != nil {
			return nil, err
		}
		if err := convert(ctx, &old, &hub); err != nil {
			return nil, fmt.Errorf("%s: %w", o, err)
		}
		return &hub, nil
	}
	return nil, fmt.Errorf("%s has the apiVersion %s. Write it for %s or %s", o, o.GetAPIVersion(), clusterv1.GroupVersion, clusterv1beta1.GroupVersion)
}

type converter func(context.Context, map[string]any) (map[string]any, error)

// kubeadmConverters are by kind and by the version that they convert to.
var kubeadmConverters = map[[2]string]converter{
	{"KubeadmConfig", "v1beta2"}:               converterOf(bootstrapconversion.ConvertKubeadmConfigV1Beta1ToHub),
	{"KubeadmConfigTemplate", "v1beta1"}:       converterOf(bootstrapconversion.ConvertKubeadmConfigTemplateHubToV1Beta1),
	{"KubeadmConfigTemplate", "v1beta2"}:       converterOf(bootstrapconversion.ConvertKubeadmConfigTemplateV1Beta1ToHub),
	{"KubeadmControlPlane", "v1beta2"}:         converterOf(controlplaneconversion.ConvertKubeadmControlPlaneV1Beta1ToHub),
	{"KubeadmControlPlaneTemplate", "v1beta1"}: converterOf(controlplaneconversion.ConvertKubeadmControlPlaneTemplateHubToV1Beta1),
	{"KubeadmControlPlaneTemplate", "v1beta2"}: converterOf(controlplaneconversion.ConvertKubeadmControlPlaneTemplateV1Beta1ToHub),
}

func converterOf[From, To any](convert func(context.Context, *From, *To) error) converter {
	return func(ctx context.Context, fields map[string]any) (map[string]any, error) {
		var (
			from From
			to   To
		)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &from); err != nil {
			return nil, err
		}
		if err := convert(ctx, &from, &to); err != nil {
			return nil, err
		}
		return runtime.DefaultUnstructuredConverter.ToUnstructured(&to)
	}
}

// Convert returns a copy of an object at another version of its API, as an API server would serve it.
// It returns nil if that takes a provider's own webhook: only kubeadm's are built in.
func Convert(ctx context.Context, o *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	kind := o.GroupVersionKind()
	if kind.Version == version {
		return o.DeepCopy(), nil
	}
	convert := kubeadmConverters[[2]string{kind.Kind, version}]
	known := kind.Group == bootstrapv1beta1.GroupVersion.Group || kind.Group == controlplanev1beta1.GroupVersion.Group
	if convert == nil || !known || kind.Version != "v1beta1" && kind.Version != "v1beta2" {
		return nil, nil
	}
	fields, err := convert(ctx, o.Object)
	if err != nil {
		return nil, fmt.Errorf("converting to %s: %w", version, err)
	}
	converted := &unstructured.Unstructured{Object: fields}
	kind.Version = version
	converted.SetGroupVersionKind(kind)
	unstructured.RemoveNestedField(fields, "metadata", "annotations", conversionutil.DataAnnotation)
	return converted, nil
}

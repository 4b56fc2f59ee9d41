package doctor

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cluster"
)

const (
	capi        = "Cluster API"
	coreManager = "capi-controller-manager"
)

// checkVersion returns whether there is a Cluster API to ask further.
func (d *doctor) checkVersion(ctx context.Context) bool {
	switch canHold, err := cluster.CanHold(ctx, d.client); {
	case apierrors.IsNotFound(err):
		d.report(Failed, capi, "It is not installed. Point --kubeconfig or --context at the management cluster, or run: clusterctl init")
		return false
	case err != nil:
		d.unread(capi, err)
		return false
	case !canHold:
		d.report(Failed, capi, cluster.CannotHold)
	default:
		d.report(Passed, capi, "It is v1.12 or later, and can hold an upgrade.")
	}
	return true
}

// checkFeatureGates asks Cluster API's own webhooks, which refuse these kinds while their gate is off.
// That holds wherever a distribution runs the manager, and however it passes the flags.
func (d *doctor) checkFeatureGates(ctx context.Context, namespace string) {
	const name = "latchkey-doctor-"
	config := &runtimev1.ExtensionConfig{ObjectMeta: metav1.ObjectMeta{GenerateName: name}}
	config.Spec.ClientConfig.URL = "https://latchkey.invalid"
	class := &clusterv1.ClusterClass{ObjectMeta: metav1.ObjectMeta{GenerateName: name, Namespace: namespace}}
	template := clusterv1.ClusterClassTemplateReference{APIVersion: "latchkey.invalid/v1", Kind: "DryRunTemplate", Name: "none"}
	class.Spec.Infrastructure.TemplateRef, class.Spec.ControlPlane.TemplateRef = template, template

	controlPlane := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "controlplane.cluster.x-k8s.io/v1beta2", "kind": "KubeadmControlPlaneTemplate",
		"metadata": map[string]any{"generateName": name, "namespace": namespace},
		"spec":     map[string]any{"template": map[string]any{"metadata": map[string]any{"labels": map[string]any{"dry": "run"}}}},
	}}

	for _, gate := range []struct {
		name, manager string
		object        client.Object
	}{
		{"RuntimeSDK", coreManager, config},
		{"ClusterTopology", coreManager, class},
		{"ClusterTopology", "capi-kubeadm-control-plane-controller-manager", controlPlane},
	} {
		subject := "feature gate " + gate.name + " of " + gate.manager
		switch err := d.client.Create(ctx, gate.object, client.DryRunAll); {
		case gate.object == controlPlane && meta.IsNoMatchError(err):
			// A fleet with other control planes needs no such provider.
		case err != nil && strings.Contains(err.Error(), gate.name+" feature flag is enabled"):
			d.report(Failed, subject, "It is off. Set %s=true in --feature-gates of that Deployment.", gate.name)
		case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
			d.report(Unchecked, subject, "It is found by a dry run, which was refused: %v", err)
		case err != nil:
			d.unread(subject, err)
		case gate.object == config && config.Spec.NamespaceSelector == nil:
			// The webhook would have filled that in.
			d.report(Failed, capi, "Its webhooks are not registered, so its feature gates cannot be checked. Install it again.")
			return
		default:
			d.report(Passed, subject, "It is on.")
		}
	}
}

package live

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
)

// providerAnnotation on a Node names the credential provider's bundle that live delivery has brought there.
const providerAnnotation = v1alpha1.Prefix + "provider"

// mark sets the label that brings the updater, and the annotations that say what the node holds.
func (m *member) mark(marks *metav1.ObjectMeta, now time.Time) {
	metav1.SetMetaDataLabel(marks, updater.PoolLabel, updater.Name(m.Pool.Pool))
	if !m.succeeded() {
		return
	}
	name := m.assignment().Revision
	if m.assignment().Mode == updater.Back {
		name = ""
	}
	if had, has := marks.Annotations[providerAnnotation], m.assignment().Provider; has != "" && has != had && name != "" {
		if metav1.SetMetaDataAnnotation(marks, providerAnnotation, has); had != "" {
			metav1.SetMetaDataAnnotation(marks, v1alpha1.NodeUpdatedAnnotation, now.UTC().Format(time.RFC3339))
		}
	}
	// A canary's proof from before containerd's restart says nothing about what that has loaded.
	_, waited := marks.Annotations[v1alpha1.NodeRestartPendingAnnotation]
	canary, pending := m.assignment().Mode == updater.Trial, m.result() == updater.RestartPending
	if delete(marks.Annotations, v1alpha1.NodeRestartPendingAnnotation); canary && pending {
		metav1.SetMetaDataAnnotation(marks, v1alpha1.NodeRestartPendingAnnotation, "true")
	}
	if restarted := canary && waited && !pending; name == m.revision() && !restarted {
		return
	}
	metav1.SetMetaDataAnnotation(marks, v1alpha1.NodeRevisionAnnotation, name)
	if name == "" {
		delete(marks.Annotations, v1alpha1.NodeRevisionAnnotation)
	}
	if m.report.Changed {
		metav1.SetMetaDataAnnotation(marks, v1alpha1.NodeUpdatedAnnotation, now.UTC().Format(time.RFC3339))
	}
}

// unmark leaves the time of the last update, for the pull check must still wait out the kubelet's cache.
func (d *delivery) unmark(ctx context.Context, nodes []*corev1.Node) error {
	for _, node := range nodes {
		if _, err := d.patchNode(ctx, node, func(marks *metav1.ObjectMeta) {
			delete(marks.Annotations, v1alpha1.NodeRestartPendingAnnotation)
			delete(marks.Annotations, providerAnnotation)
			delete(marks.Labels, updater.PoolLabel)
			delete(marks.Annotations, v1alpha1.NodeRevisionAnnotation)
		}); err != nil {
			return err
		}
	}
	return nil
}

// patchNode leaves the given Node, which is the cache's own, as it is. The lock keeps a cache that is
// behind from stamping one update twice.
func (d *delivery) patchNode(ctx context.Context, node *corev1.Node, change func(*metav1.ObjectMeta)) (*corev1.Node, error) {
	marks := metav1.ObjectMeta{Labels: maps.Clone(node.Labels), Annotations: maps.Clone(node.Annotations)}
	change(&marks)
	if maps.Equal(marks.Labels, node.Labels) && maps.Equal(marks.Annotations, node.Annotations) {
		return node, nil
	}
	patched := node.DeepCopy()
	patched.Labels, patched.Annotations = marks.Labels, marks.Annotations
	if err := d.workload.Patch(ctx, patched, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{})); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	return patched, nil
}

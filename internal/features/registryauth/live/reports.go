package live

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

const (
	// reportAnnotation on an updater's pod holds a report that was moved out of the ConfigMap. A report that is there is newer.
	reportAnnotation = v1alpha1.Prefix + "report-v1"
	// batch bounds the orders of one pass, and the reports that stay in the ConfigMap. Each report rewrites
	// that whole object, so without a bound a rotation's bytes would grow with the square of the nodes.
	batch = 25
)

// readReports returns each pod's latest report, by UID. It also keeps the ConfigMap small.
func (d *delivery) readReports(ctx context.Context) (map[string]string, error) {
	reports, pods := map[string]string{}, map[string]*corev1.Pod{}
	for i := range d.pods {
		pod := &d.pods[i]
		pods[string(pod.UID)], reports[string(pod.UID)] = pod, pod.Annotations[reportAnnotation]
	}
	inbox := &corev1.ConfigMap{ObjectMeta: updater.Meta(updater.ReportsConfigMap)}
	// A report goes only once the cache shows its copy, so that no later pass sees an older one.
	obsolete := func(uid, report string) bool { return pods[uid] == nil || report == reports[uid] }
	err := d.workload.Get(ctx, client.ObjectKeyFromObject(inbox), inbox)
	if apierrors.IsNotFound(err) {
		err = d.workload.Create(ctx, inbox)
	}
	if err != nil {
		return nil, err
	}
	if err := d.tidy(ctx, inbox, obsolete); err != nil {
		return nil, err
	}
	maps.DeleteFunc(inbox.Data, obsolete)
	maps.Copy(reports, inbox.Data)
	for uid, report := range inbox.Data {
		// An older report must not stay on the pod, or it would count again if the ConfigMap were lost.
		if len(inbox.Data) <= batch && pods[uid].Annotations[reportAnnotation] == "" {
			continue
		}
		if err := d.annotate(ctx, pods[uid], reportAnnotation, report); err != nil {
			return nil, err
		}
	}
	return reports, nil
}

// tidy removes reports from the ConfigMap, but none that an updater has replaced since it was read.
// A lock on the resource version would fail for as long as other updaters report.
func (d *delivery) tidy(ctx context.Context, inbox *corev1.ConfigMap, obsolete func(uid, report string) bool) error {
	// Without its labels, the ConfigMap is not watched.
	if labelled := inbox.DeepCopy(); !maps.Equal(inbox.Labels, updater.Labels()) {
		labelled.Labels = updater.Labels()
		if err := d.workload.Patch(ctx, labelled, client.MergeFrom(inbox)); err != nil {
			return err
		}
	}
	var patch reconcile.JSONPatch
	for uid, report := range inbox.Data {
		// A ConfigMap's key has nothing that a path must escape.
		if path := "/data/" + uid; obsolete(uid, report) {
			patch = append(patch, reconcile.JSONPatch{{Op: "test", Path: path, Value: report}, {Op: "remove", Path: path}}...)
		}
	}
	if len(patch) == 0 {
		return nil
	}
	// The report that makes a test fail brings another pass.
	if err := d.workload.Patch(ctx, &corev1.ConfigMap{ObjectMeta: updater.Meta(inbox.Name)}, patch); !reconcile.IsTestFailure(err) {
		return err
	}
	return nil
}

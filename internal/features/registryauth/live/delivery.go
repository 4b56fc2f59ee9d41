package live

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// The rollout's state is JSON in a ConfigMap that updaters cannot write. The key carries the format's version.
const (
	stateConfigMap = "rollout"
	stateKey       = "v1.json"
)

// delivery is one reconcile of one Cluster.
type delivery struct {
	*reconcile.Pass
	view     *cluster.View
	workload *reconcile.Workload

	// joining says that a Machine still awaits its node.
	joining bool
}

// deliver records each decision before it acts on it, so that a crash repeats work but never a trial.
func (d *delivery) deliver(ctx context.Context) (reconcile.Outcome, error) {
	var none reconcile.Outcome
	derived, err := store.Nodes.Read(ctx, d.Client, d.Cluster)
	if err != nil {
		return none, err
	}
	pools, revisions := livePools(d.view), store.ReadRevisions(derived.Annotations)
	for _, p := range pools {
		p.target = revisions[p.key()].ID
	}
	if err := d.deployShared(ctx); err != nil {
		return none, err
	}
	if err := d.survey(ctx, pools); err != nil {
		return none, err
	}
	// Without a target a trial would look superseded, and a rejected revision would be tried again.
	if slices.ContainsFunc(pools, func(p *pool) bool { return p.target == "" && len(p.members) > 0 }) {
		return reconcile.Unknown(v1alpha1.DeliveringReason, "Waiting for the derived Secret. See the condition "+v1alpha1.NodeCredentialsReadyCondition+"."), nil
	}
	state, err := d.advance(ctx, pools)
	if err != nil {
		return none, err
	}
	if err := d.deployPools(ctx, pools, state, derived); err != nil {
		return none, err
	}
	for m, order := range state.orders(pools) {
		pod := m.pod.DeepCopy()
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, updater.AssignmentAnnotation, order.String())
		if err := d.workload.Patch(ctx, pod, client.MergeFrom(m.pod)); client.IgnoreNotFound(err) != nil {
			return none, err
		}
		m.pod = pod
	}
	return state.condition(pools), nil
}

// survey finds the pools' members, and brings each Node's marks up to date with its updater's report.
func (d *delivery) survey(ctx context.Context, pools []*pool) error {
	var (
		nodes corev1.NodeList
		pods  corev1.PodList
	)
	if err := d.workload.Cached.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	if err := d.workload.Cached.List(ctx, &pods, client.InNamespace(updater.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	reports, err := d.readReports(ctx, pods.Items)
	if err != nil {
		return err
	}
	d.joining = slices.ContainsFunc(d.view.Machines, func(m cluster.Machine) bool { return !m.Status.NodeRef.IsDefined() })

	others := enlist(d.view, pools, nodes.Items, pods.Items, reports)
	// After "clusterctl move" no Machine has its node for a moment, and nothing is to be removed for that.
	if !d.joining {
		if err := d.unmark(ctx, others); err != nil {
			return err
		}
	}
	for _, p := range pools {
		for _, m := range p.members {
			if m.node, err = d.patchNode(ctx, m.node, func(marks *metav1.ObjectMeta) { m.mark(marks, d.Now) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// mark sets the label that brings the updater, and the annotations that say what the node holds.
func (m *member) mark(marks *metav1.ObjectMeta, now time.Time) {
	metav1.SetMetaDataLabel(marks, updater.PoolLabel, m.pool.name)
	if !m.succeeded() {
		return
	}
	revision := m.assignment().Revision
	if m.assignment().Mode == updater.Back {
		revision = ""
	}
	if revision == m.revision() {
		return
	}
	metav1.SetMetaDataAnnotation(marks, v1alpha1.NodeRevisionAnnotation, revision)
	if revision == "" {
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

// readReports also drops the reports of pods that have gone.
func (d *delivery) readReports(ctx context.Context, pods []corev1.Pod) (map[string]string, error) {
	exists := map[string]bool{}
	for i := range pods {
		exists[string(pods[i].UID)] = true
	}
	reports := &corev1.ConfigMap{ObjectMeta: updater.Meta(updater.ReportsConfigMap)}
	if _, err := controllerutil.CreateOrPatch(ctx, d.workload, reports, func() error {
		reports.Labels = updater.Labels()
		maps.DeleteFunc(reports.Data, func(uid, _ string) bool { return !exists[uid] })
		return nil
	}); err != nil {
		return nil, err
	}
	return reports.Data, nil
}

func (d *delivery) advance(ctx context.Context, pools []*pool) (*rollout, error) {
	state, stored := &rollout{}, &corev1.ConfigMap{ObjectMeta: updater.Meta(stateConfigMap)}
	_, err := controllerutil.CreateOrUpdate(ctx, d.workload, stored, func() error {
		// State that cannot be read starts the trials again, which is the safe side.
		if json.Unmarshal([]byte(stored.Data[stateKey]), state) != nil {
			*state = rollout{}
		}
		attempt := sha256.Sum256([]byte(d.Cluster.Annotations[v1alpha1.RetryDeliveryAnnotation]))
		state.advance(pools, hex.EncodeToString(attempt[:3]))
		encoded, err := json.Marshal(state)
		stored.Data = map[string]string{stateKey: string(encoded)}
		return err
	})
	if err != nil {
		return nil, err
	}
	return state, nil
}

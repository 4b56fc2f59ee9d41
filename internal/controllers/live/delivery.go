package live

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/inventory"
	"github.com/capi-latchkey/latchkey/internal/updater"
	"github.com/capi-latchkey/latchkey/topology"
)

// The rollout's state is JSON in a ConfigMap that updaters cannot write. The key carries the format's version.
const (
	stateConfigMap = "rollout"
	stateKey       = "v1.json"
)

// delivery is one reconcile of one Cluster.
type delivery struct {
	*controllers.Env
	cluster *clusterv1.Cluster
	view    *topology.Cluster

	// workload writes, and reads what a decision must not see late. cached serves the lists of nodes and pods.
	workload client.Client
	cached   client.Reader

	// joining says that a Machine still awaits its node.
	joining bool
}

// deliver records each decision before it acts on it, so that a crash repeats work but never a trial.
func (d *delivery) deliver(ctx context.Context) (metav1.Condition, error) {
	var none metav1.Condition
	derived, err := d.ReadDerived(ctx, d.cluster, controllers.NodeSecret(d.cluster))
	if err != nil {
		return none, err
	}
	pools, revisions := livePools(d.view), derive.ReadRevisions(derived.Annotations)
	for _, p := range pools {
		revision, _ := revisions.Registry(p.Pool)
		p.target = revision.ID
	}
	if err := d.deployShared(ctx); err != nil {
		return none, err
	}
	if err := d.survey(ctx, pools); err != nil {
		return none, err
	}
	// Without a target a trial would look superseded, and a rejected revision would be tried again.
	if slices.ContainsFunc(pools, func(p *pool) bool { return p.target == "" && len(p.members) > 0 }) {
		return unknown(v1alpha1.DeliveringReason, "Waiting for the derived Secret. See the condition "+v1alpha1.NodeCredentialsReadyCondition+"."), nil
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
			return none, fmt.Errorf("assigning a revision to node %s: %w", m.node.Name, err)
		}
		m.pod = pod
	}
	return state.condition(pools), nil
}

// survey finds the pools' members, and brings each Node's marks up to date with its updater's report.
func (d *delivery) survey(ctx context.Context, pools []*pool) error {
	var (
		machines     clusterv1.MachineList
		machinePools clusterv1.MachinePoolList
		nodes        corev1.NodeList
		pods         corev1.PodList
	)
	for _, list := range []client.ObjectList{&machines, &machinePools} {
		if err := inventory.List(ctx, d.Client, d.cluster, list); err != nil {
			return err
		}
	}
	if err := d.cached.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing nodes: %w", err)
	}
	if err := d.cached.List(ctx, &pods, client.InNamespace(updater.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing updaters: %w", err)
	}
	reports, err := d.readReports(ctx, pods.Items)
	if err != nil {
		return err
	}
	d.joining = slices.ContainsFunc(machines.Items, func(m clusterv1.Machine) bool { return !m.Status.NodeRef.IsDefined() })

	others := enlist(d.view, pools, newOwners(d.view, machines.Items, machinePools.Items), nodes.Items, pods.Items, reports)
	// After "clusterctl move" no Machine has its node for a moment, and nothing is to be removed for that.
	if !d.joining {
		if err := d.unmark(ctx, others); err != nil {
			return err
		}
	}
	for _, p := range pools {
		for _, m := range p.members {
			if m.node, err = d.patchNode(ctx, m.node, func(marks *metav1.ObjectMeta) { m.mark(marks, time.Now()) }); err != nil {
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
	if err := d.workload.Patch(ctx, patched, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{})); err != nil {
		return nil, fmt.Errorf("marking node %s: %w", node.Name, err)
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
		return nil, fmt.Errorf("reading the updaters' reports: %w", err)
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
		attempt := sha256.Sum256([]byte(d.cluster.Annotations[v1alpha1.RetryDeliveryAnnotation]))
		state.advance(pools, hex.EncodeToString(attempt[:3]))
		encoded, err := json.Marshal(state)
		stored.Data = map[string]string{stateKey: string(encoded)}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("recording the rollout: %w", err)
	}
	return state, nil
}

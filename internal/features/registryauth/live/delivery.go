package live

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// delivery is one pass over one Cluster.
type delivery struct {
	*reconcile.Pass
	*memory
	view *cluster.View
	// workload is nil for a Cluster of which the Machines tell all.
	workload *reconcile.Workload
	ledger   *ledger.Ledger
	// members are the nodes that get registry settings, sorted by name.
	members []*member
	// pods are the updaters', whether they run or not.
	pods []corev1.Pod
	// reports are theirs, by UID.
	reports map[string]string
}

// run records each decision before it acts on it, so that a crash repeats work but never a canary.
func (d *delivery) run(ctx context.Context, connect bool) (outcome reconcile.Outcome, err error) {
	if d.view, err = cluster.Load(ctx, d.Client, d.Cluster, d.Deriver.Platforms); err != nil || d.view.Topology == nil {
		return outcome, err
	}
	updaters := used(d.view.Topology)
	if connect {
		if d.workload, err = d.Workload(ctx, watches(updaters)...); err != nil {
			d.watched = nil
			return outcome, err
		}
	}
	var (
		current   ledger.Current
		sourceErr error
	)
	if d.ledger, current, sourceErr = ledger.Read(ctx, d.Client, d.Deriver, d.view); d.ledger == nil {
		return outcome, sourceErr
	}
	if updaters {
		if err := d.deployShared(ctx); err != nil {
			return outcome, err
		}
	}
	if err := d.survey(ctx, updaters); err != nil {
		return outcome, err
	}
	if err := d.advance(ctx); err != nil {
		return outcome, err
	}
	if connect {
		d.watched = d.workload.Config
	}
	if updaters {
		if err := d.deliver(ctx); err != nil {
			return outcome, err
		}
	}
	outcome = d.condition(current, cmp.Or(sourceErr, d.view.Problem()))
	if d.Requeue(restInterval); updaters && outcome.Reason == v1alpha1.DeliveringReason || d.hasCanary() {
		d.Requeue(busyInterval)
	}
	return outcome, nil
}

func (d *delivery) hasCanary() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(d.ledger.Pools)), func(p *revision.Pool) bool { return p.Next != "" })
}

// advance lets the state machine judge the nodes, and stores what it decides.
func (d *delivery) advance(ctx context.Context) error {
	if len(d.ledger.Pools) == 0 {
		return nil
	}
	if err := d.restore(ctx); err != nil {
		return err
	}
	if err := d.judgeMembers(ctx); err != nil {
		return err
	}
	fleet := &revision.Fleet{Nodes: d.evidence(), Gap: d.workload != nil && d.workload.Config != d.watched}
	if cluster.Upgrading(d.Cluster) {
		fleet.Rest = 2*d.LoginCache + 30*time.Second
	}
	d.ledger.Advance(fleet, d.Now)
	// Rendering gives a revision its name on nodes, which must be stored before a node has it.
	for _, p := range d.livePools() {
		for _, id := range d.ledger.Pools[p.ID()].IDs() {
			d.ledger.Render(id, p.Pool)
		}
	}
	return d.ledger.Write(ctx, d.Client)
}

// livePools lists the pools that get updaters, once the ledger agrees that they do.
func (d *delivery) livePools() []*cluster.Pool {
	return slices.DeleteFunc(slices.Clone(d.view.AllPools()), func(p *cluster.Pool) bool {
		record := d.ledger.Pools[p.ID()]
		return !Serves(p) || record == nil || !record.Live || record.Shape != registry.Shape(p.Pool)
	})
}

func (d *delivery) deliver(ctx context.Context) error {
	if err := d.deployPools(ctx); err != nil {
		return err
	}
	for m, order := range orders(d.members, d.wanted()) {
		if err := d.assign(ctx, m.pod, order); err != nil {
			return err
		}
	}
	return d.forgetRollout(ctx)
}

func (d *delivery) assign(ctx context.Context, pod *corev1.Pod, order updater.Assignment) error {
	return d.annotate(ctx, pod, updater.AssignmentAnnotation, order.String())
}

// annotate updates the given pod, which must not be the cache's own.
func (d *delivery) annotate(ctx context.Context, pod *corev1.Pod, name, value string) error {
	before := pod.DeepCopy()
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, name, value)
	return client.IgnoreNotFound(d.workload.Patch(ctx, pod, client.MergeFrom(before)))
}

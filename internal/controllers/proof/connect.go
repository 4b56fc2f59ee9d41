package proof

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
)

var (
	errConnecting  = errors.New("the connection to the workload cluster is being made")
	errUnreachable = errors.New("the workload cluster does not answer")
)

// readNodes returns the session and the cached Nodes. It never waits for the workload cluster.
func (p *pass) readNodes(ctx context.Context) (*session, []corev1.Node, error) {
	s, err := p.connect(ctx)
	if p.Workload.GetHealthCheckingState(ctx, p.key).ConsecutiveFailures > 0 {
		err = errUnreachable
	}
	if err != nil {
		if s != nil {
			s.hold()
		}
		return nil, nil, err
	}
	// The session has seen this cache sync. The time-out is for a connection that was dropped since.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	nodes := &corev1.NodeList{}
	if err := s.cached.List(ctx, nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, nil, err
	}
	return s, nodes.Items, nil
}

// connect returns the session of the current connection, with an error until it is fit for use.
func (p *pass) connect(ctx context.Context) (*session, error) {
	config, err := p.Workload.GetRESTConfig(ctx, p.key)
	if err != nil {
		p.disconnect()
		return nil, errConnecting
	}
	if s := p.session.Load(); s != nil && s.config == config {
		return s, s.syncError()
	}

	p.disconnect()
	cached, err1 := p.Workload.GetClient(ctx, p.key)
	live, err2 := p.Workload.GetUncachedClient(ctx, p.key)
	if errors.Join(err1, err2, p.watch(ctx)) != nil {
		p.requeue(time.Second)
		return nil, errConnecting
	}
	s := newSession(ctx, p.reconciler, p.key, config, cached, live)
	p.session.Store(s)
	s.start()
	return s, errConnecting
}

// watch adds the connection's one watch. Each probe follows its own pod, so that a Cluster at rest needs no second.
func (p *pass) watch(ctx context.Context) error {
	key := p.key
	toCluster := func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: key}}
	}
	return p.Workload.Watch(ctx, key, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name: name + "-nodes", Watcher: p.controller, Kind: &corev1.Node{},
		EventHandler: p.gathering(toCluster),
		Predicates:   []predicate.Predicate{changed(nodeChanged)},
	}))
}

// nodeChanged is false for a heartbeat.
func nodeChanged(before, after *corev1.Node) bool {
	annotations := []string{v1alpha1.ProofAnnotation, v1alpha1.NodeRevisionAnnotation, v1alpha1.NodeUpdatedAnnotation}
	a, b := &before.Status.NodeInfo, &after.Status.NodeInfo
	return pullcheck.Ready(before) != pullcheck.Ready(after) || before.Spec.ProviderID != after.Spec.ProviderID ||
		a.KubeletVersion != b.KubeletVersion || a.KernelVersion != b.KernelVersion || a.OperatingSystem != b.OperatingSystem ||
		before.DeletionTimestamp.IsZero() != after.DeletionTimestamp.IsZero() || !maps.Equal(before.Labels, after.Labels) ||
		tainted(before) != tainted(after) ||
		slices.ContainsFunc(annotations, func(name string) bool { return before.Annotations[name] != after.Annotations[name] })
}

func tainted(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, pullcheck.IsStartupTaint)
}

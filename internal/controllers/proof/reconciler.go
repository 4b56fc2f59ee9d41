package proof

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/gate"
	"github.com/capi-latchkey/latchkey/internal/inventory"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines;machines/status,verbs=patch

const (
	// lookAgain is the wait for what ends without an event, such as a connection's recovery.
	lookAgain = 5 * time.Second
	// callTimeout bounds a call to a workload cluster that nothing else would cut short.
	callTimeout = 10 * time.Second
)

type reconciler struct {
	*controllers.Env
	options    Options
	controller controller.Controller
	providers  *controllers.ProviderWatcher
	queue      queue

	mu       sync.Mutex
	clusters map[client.ObjectKey]*memory
}

// pass is one reconcile of one Cluster.
type pass struct {
	*reconciler
	*memory
	key     client.ObjectKey
	cluster *clusterv1.Cluster
	view    *pullcheck.View
	now     time.Time
	// next is the time until the next reconcile that no event would bring, or zero.
	next time.Duration
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cluster, err := r.Cluster(ctx, req.NamespacedName)
	if err != nil {
		return ctrl.Result{}, err
	}
	if cluster == nil {
		r.forget(req.NamespacedName)
		return ctrl.Result{}, nil
	}

	p := &pass{reconciler: r, memory: r.remember(cluster), key: req.NamespacedName, cluster: cluster, now: time.Now()}
	p.view, err = gate.Load(ctx, r.Client, r.Platforms, cluster)
	p.size.Store(int64(len(p.view.Machines)))
	switch {
	case err != nil:
		err = errors.Join(p.fail(ctx, err), p.writeMachines(ctx, nil))
	case p.view.Topology == nil:
		// The annotation also frees BeforeClusterUpgrade, which needs no pull check.
		if pullcheck.Skipping(cluster) && inventory.NamesVariables(cluster) {
			p.announceSkip()
		}
		err = errors.Join(p.writeMachines(ctx, nil), p.retire(ctx))
	default:
		err = p.check(ctx)
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: p.next}, nil
}

func (p *pass) requeue(after time.Duration) {
	if after = max(after, time.Millisecond); p.next == 0 || after < p.next {
		p.next = after
	}
}

// fail closes the gate and says why. It returns the error if that is one to retry.
func (p *pass) fail(ctx context.Context, cause error) error {
	err := p.revoke(ctx)
	conflict := problem.As(cause) != nil && problem.As(cause).Reason == v1alpha1.SecretConflictReason
	if problem.As(cause) != nil {
		// Nothing is watched that would tell of a repaired template or of a rival Secret's removal.
		p.requeue(lookAgain)
	}
	// A first condition comes only after the state: see pullcheck.NewState.
	if !conflict && !conditions.Has(p.cluster, v1alpha1.RegistryPullVerifiedCondition) {
		if problem.As(cause) != nil {
			return err
		}
		return errors.Join(err, cause)
	}
	return errors.Join(err, p.Report(ctx, p.cluster, v1alpha1.RegistryPullVerifiedCondition, cause, ""))
}

func (p *pass) check(ctx context.Context) error {
	if err := p.trackScope(ctx); err != nil {
		return errors.Join(p.fail(ctx, err), p.writeMachines(ctx, nil))
	}
	s, nodes, err := p.readNodes(ctx)
	if err != nil {
		return errors.Join(p.revoke(ctx), p.writeMachines(ctx, nil), p.reportUnread(ctx, err))
	}

	survey, state := pullcheck.NewSurvey(p.view, nodes, p.state.Key), *p.state
	p.size.Store(int64(max(len(nodes), len(p.view.Machines))))
	state.TrackUpgrade(survey, p.now)
	decision := survey.Decide(state.Reached)

	// A gate that must close does so before anything slow, and one that may open does so last.
	mayRelease := decision.Open && state.Reached != nil && pullcheck.Enforced(p.view.Topology)
	release := ""
	if mayRelease {
		release = p.release()
	}
	if err := p.saveState(ctx, state, release); err != nil {
		return p.fail(ctx, err)
	}
	p.schedule(s, survey)
	gauges.set(p.key, p.measure(survey, decision.Open))
	err = errors.Join(p.writeMachines(ctx, survey), p.reportDecision(ctx, decision, s.trouble()))
	if mayRelease {
		err = errors.Join(err, p.renewRelease(ctx, s))
	}
	return err
}

// trackScope brings up to date the part of the state that needs no workload cluster.
func (p *pass) trackScope(ctx context.Context) error {
	if err := p.providers.Watch(ctx, p.view.Topology.ControlPlane, predicate.GenerationChangedPredicate{}); err != nil {
		return err
	}
	if err := p.loadState(ctx); err != nil {
		return err
	}
	state, version := p.currentState(), p.cluster.Spec.Topology.Version
	state.TrackScope(p.view)

	// The hook needs no controller to honour the annotation, so the upgrade may have ended already.
	upgrade := pullcheck.Upgrading(p.cluster) || state.Reached != nil && state.Reached.Version == version
	if upgrade && pullcheck.NamesSkip(p.cluster) && state.Skipped != version {
		state.Skipped = version
		p.announceSkip()
	}
	return p.saveState(ctx, state, p.release())
}

// schedule hands the session the probes that are due, and comes back for the next.
func (p *pass) schedule(s *session, survey *pullcheck.Survey) {
	var due []*probe
	for i := range survey.Rows {
		row := &survey.Rows[i]
		at, ok := row.Due(p.options.timing)
		switch {
		case !ok:
		case at.After(p.now):
			p.requeue(max(at.Sub(p.now), p.gatherFor(p.key)))
		case !p.view.Settling() || s.isRunning(row.Node.UID):
			// While settling, a new probe would be made under a revision that is about to change.
			due = append(due, &probe{row: *row, view: p.view, key: p.state.Key})
		}
	}
	slices.SortStableFunc(due, func(a, b *probe) int { return a.rank() - b.rank() })
	if len(due) > 0 {
		s.sweepIfIdle()
	}
	s.want(due)
	s.untaint(survey.ToUntaint())
}

// renewRelease decides once more on what the API servers say now, since a cache that has lost its
// watch looks just like one in which nothing changes.
func (p *pass) renewRelease(ctx context.Context, s *session) error {
	if age, ok := p.view.Released(p.secret.Annotations, time.Now()); ok && age < pullcheck.ReleaseRenewal {
		p.requeue(pullcheck.ReleaseRenewal - age)
		return nil
	}
	p.requeue(pullcheck.ReleaseRenewal)

	// Probes in flight share p.view, so it must not change.
	view, err := gate.Load(ctx, p.Client, p.Platforms, p.cluster)
	if err != nil || view.Topology == nil {
		return errors.Join(err, p.revoke(ctx))
	}
	if err := gate.LoadRevisions(ctx, p.APIReader, p.Platforms, view); err != nil {
		return errors.Join(err, p.revoke(ctx))
	}
	asOf, nodes := time.Now(), &corev1.NodeList{}
	listCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := s.live.List(listCtx, nodes); err != nil {
		return errors.Join(workloadError("listing nodes", err), p.revoke(ctx))
	}

	survey := pullcheck.NewSurvey(view, nodes.Items, p.state.Key)
	if !survey.Decide(p.state.Reached).Open {
		return p.revoke(ctx)
	}
	return p.saveState(ctx, *p.state, survey.Release(asOf).Encode())
}

// workloadError drops the cause's type to scrub its text, which the workload cluster chose.
func workloadError(doing string, cause error) error {
	return fmt.Errorf("%s in the workload cluster: %s", doing, pullcheck.Scrub(cause.Error()))
}

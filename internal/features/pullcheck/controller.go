package pullcheck

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines;machines/status,verbs=patch

const (
	// lookAgain is the wait for what ends without an event, such as a connection's recovery.
	lookAgain = 5 * time.Second
	// cacheTimeout bounds the wait for a cache to show a write.
	cacheTimeout = 10 * time.Second
)

type reconciler struct {
	env        *reconcile.Env
	options    options
	controller *reconcile.Controller

	mu       sync.Mutex
	clusters map[client.ObjectKey]*memory
}

// pass is one reconcile of one Cluster.
type pass struct {
	// defaults is the digest of the class's defaults, from before the view was loaded.
	defaults string
	*reconcile.Pass
	*reconciler
	*memory
	view *proof.View
}

func (r *reconciler) run(ctx context.Context, base *reconcile.Pass) (outcome reconcile.Outcome, err error) {
	p := &pass{Pass: base, reconciler: r, memory: r.remember(base.Cluster)}
	// load reports a class that cannot be read.
	p.defaults, _ = cluster.DefaultsDigest(ctx, p.Client, p.Cluster)
	p.view, err = load(ctx, p.Client, p.Deriver, p.Cluster)
	p.size.Store(int64(len(p.view.Machines)))
	switch {
	case err != nil:
		return outcome, p.fail(ctx, err)
	case p.view.Topology != nil:
		return p.check(ctx)
	}
	// The annotation also frees BeforeClusterUpgrade, which needs no pull check.
	if cluster.Skipping(p.Cluster) && cluster.HasUsed(p.Cluster) {
		p.announceSkip()
	}
	machinesErr := p.writeMachines(ctx, nil)
	outcome, err = p.retire(ctx)
	return outcome, reconcile.Quiet(errors.Join(machinesErr, err))
}

// fail closes the gate, lets through the Machines that need no check, and returns the error to report.
func (p *pass) fail(ctx context.Context, cause error) error {
	if err := errors.Join(p.revoke(ctx), p.writeMachines(ctx, nil)); err != nil {
		return errors.Join(reconcile.Quiet(err), cause)
	}
	// A first condition comes only after the state: see proof.NewState.
	if found := problem.As(cause); p.Have() == nil && p.state == nil && (found == nil || found.Reason != v1alpha1.SecretConflictReason) {
		return reconcile.Quiet(cause)
	}
	return cause
}

func (p *pass) check(ctx context.Context) (reconcile.Outcome, error) {
	if err := p.trackScope(ctx); err != nil {
		return reconcile.Outcome{}, p.fail(ctx, err)
	}
	s, nodes, err := p.readNodes(ctx)
	if err != nil {
		gauges.set(p.Key, p.measure(proof.NewSurvey(p.view, nil, nil), !proof.Enforced(p.view.Topology)))
		if !ptr.Deref(p.Cluster.Status.Initialization.ControlPlaneInitialized, false) || p.Have() == nil && errors.Is(err, reconcile.ErrConnecting) {
			p.Requeue(lookAgain)
			return p.report(reconcile.False(v1alpha1.ProofPendingReason, "Waiting for the workload cluster's API server.")), p.fail(ctx, nil)
		}
		return reconcile.Outcome{}, p.fail(ctx, err)
	}
	survey, state := proof.NewSurvey(p.view, nodes, p.state.Key), *p.state
	p.size.Store(int64(max(len(nodes), len(p.view.Machines))))
	state.TrackUpgrade(survey, p.Now)
	decision := survey.Decide(state.Reached)
	var rehearsal []proof.Row
	rehearsal, state.Rehearsed = survey.Rehearsal(state.Key)

	// A gate that must close does so before anything slow, and one that may open does so last.
	mayOpen, permit := decision.Open && state.Reached != nil && proof.Enforced(p.view.Topology), ""
	if mayOpen {
		permit = p.permit()
	}
	if err := p.saveState(ctx, state, permit); err != nil {
		return reconcile.Outcome{}, p.fail(ctx, err)
	}
	p.schedule(s, survey, rehearsal)
	gauges.set(p.Key, p.measure(survey, decision.Open))
	err = p.writeMachines(ctx, survey)
	if mayOpen {
		err = errors.Join(err, p.renewPermit(ctx, s))
	}
	return p.reportDecision(decision, s.lastError()), reconcile.Quiet(err)
}

// readNodes returns the session of the current connection, and the cached Nodes.
func (p *pass) readNodes(ctx context.Context) (*session, []corev1.Node, error) {
	nodes := &corev1.NodeList{}
	workload, err := p.Workload(ctx, p.nodeWatch())
	if err == nil {
		err = workload.Cached.List(ctx, nodes, client.UnsafeDisableDeepCopy)
	}
	s := p.session.Load()
	switch {
	case err != nil && s != nil:
		s.hold()
	case err == nil && (s == nil || s.workload.Config != workload.Config):
		p.disconnect()
		s = newSession(ctx, p.reconciler, p.Key, workload)
		p.session.Store(s)
	}
	return s, nodes.Items, err
}

// trackScope brings up to date the part of the state that needs no workload cluster.
func (p *pass) trackScope(ctx context.Context) error {
	if err := p.WatchProvider(ctx, p.view.Topology.ControlPlane, predicate.GenerationChangedPredicate{}); err != nil {
		return err
	}
	if err := p.loadState(ctx); err != nil {
		return err
	}
	state, version := p.currentState(), p.Cluster.Spec.Topology.Version
	state.TrackScope(p.view)

	// The hook needs no controller to honour the annotation, so the upgrade may have ended already.
	upgrade := cluster.Upgrading(p.Cluster) || state.Reached != nil && state.Reached.Version == version
	if upgrade && cluster.NamesSkip(p.Cluster) && state.Skipped != version {
		state.Skipped = version
		p.announceSkip()
	}
	return p.saveState(ctx, state, p.permit())
}

// schedule hands the session the probes that are due, and comes back for the next.
func (p *pass) schedule(s *session, survey *proof.Survey, rehearsal []proof.Row) {
	var due []*probe
	// A node has one probe at a time, and one that is running is not displaced.
	rows, taken := slices.Concat(survey.Rows, rehearsal), sets.New[*corev1.Node]()
	for i := range rows {
		row := &rows[i]
		at, ok := row.Due(p.options.timing, p.Now)
		running := s.runningOn(row.Node)
		switch {
		case !ok, taken.Has(row.Node):
		case at.After(p.Now):
			p.Requeue(max(at.Sub(p.Now), p.gatherFor(p.Key)))
		case running != nil && running.row.Rehearsal != row.Rehearsal:
		case !p.view.Settling() || running != nil:
			// While settling, a new probe would be made under a revision that is about to change.
			taken.Insert(row.Node)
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

// renewPermit decides once more on what the API servers say now, since a cache that has lost its
// watch looks just like one in which nothing changes.
func (p *pass) renewPermit(ctx context.Context, s *session) error {
	if age, ok := p.view.Permitted(p.secret.Annotations, p.Clock.Now()); ok && age < proof.PermitRenewal {
		p.Requeue(proof.PermitRenewal - age)
		return nil
	}
	p.Requeue(proof.PermitRenewal)

	// Probes in flight share p.view, so it must not change.
	view, err := load(ctx, p.Client, p.Deriver, p.Cluster)
	if err != nil || view.Topology == nil {
		return errors.Join(err, p.revoke(ctx))
	}
	if err := p.Deriver.LoadRevisions(ctx, p.APIReader, view.View); err != nil {
		return errors.Join(err, p.revoke(ctx))
	}
	asOf, nodes := p.Clock.Now(), &corev1.NodeList{}
	if err := s.workload.List(ctx, nodes); err != nil {
		return errors.Join(err, p.revoke(ctx))
	}

	survey := proof.NewSurvey(view, nodes.Items, p.state.Key)
	if !survey.Decide(p.state.Reached).Open {
		return p.revoke(ctx)
	}
	return p.saveState(ctx, *p.state, survey.Permit(asOf).Encode())
}

package pullcheck

import (
	"cmp"
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// session does all the slow work on one connection to a workload cluster.
type session struct {
	r   *reconciler
	key client.ObjectKey
	// workload.Config identifies the connection.
	workload *reconcile.Workload

	ctx    context.Context //nolint:containedctx // It is the life of the session's goroutines.
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// preparing lets one probe at a time make the namespace. It guards prepared.
	preparing sync.Mutex
	prepared  bool

	mu      sync.Mutex
	waiting []*probe
	running map[types.UID]*probe
	// orphans says that there may be orphaned pods, which no probe owns. No probe begins until they have gone.
	orphans bool
	// quietUntil keeps probes from beginning after a rate limit or a failed call.
	quietUntil time.Time
	// busy holds the kinds of task that are running.
	busy sets.Set[string]
	// lastErrors holds the last error of each kind of work, until that succeeds. A first failure is nil:
	// it may pass, or the health probe may find its cause, and then it is not worth a write to the Cluster.
	lastErrors map[string]error
	cleaned    bool
}

// The kinds of work that can fail.
const (
	probing    = "probe"
	sweeping   = "sweep"
	untainting = "untaint"
	cleaning   = "clean"
)

// newSession begins with a sweep.
func newSession(ctx context.Context, r *reconciler, key client.ObjectKey, workload *reconcile.Workload) *session {
	s := &session{
		r: r, key: key, workload: workload, orphans: true,
		running: map[types.UID]*probe{}, busy: sets.New[string](), lastErrors: map[string]error{},
	}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return s
}

// wait returns when a cancelled session has cleaned up.
func (s *session) wait() {
	// Tasks start under the lock, and none does after the cancel.
	s.hold()
	s.tasks.Wait()
}

// lastError says what keeps probes from ending, or is nil.
func (s *session) lastError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.lastErrors[sweeping], s.lastErrors[probing])
}

// runningOn returns the probe in flight on a node, or nil. The node may be nil.
func (s *session) runningOn(node *corev1.Node) *probe {
	if node == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running[node.UID]
}

// want replaces the probes that wait, and stops those in flight whose outcome would no longer count.
func (s *session) want(due []*probe) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := sets.New[types.UID]()
	s.waiting = nil
	for _, p := range due {
		if running := s.running[p.row.Node.UID]; running == nil {
			s.waiting = append(s.waiting, p)
		} else if running.same(p) {
			kept.Insert(p.row.Node.UID)
		}
	}
	for node, p := range s.running {
		if !kept.Has(node) {
			p.cancel()
		}
	}
	s.dispatch()
}

// hold lets the probes in flight end, and begins no more.
func (s *session) hold() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = nil
}

// dispatch starts whatever can start. The caller holds the lock.
func (s *session) dispatch() {
	switch {
	case s.ctx.Err() != nil:
		return
	case s.orphans:
		s.task(sweeping, s.sweep)
	}
	if quiet := s.quietUntil.Sub(s.r.env.Clock.Now()); quiet > 0 {
		s.wake(quiet)
		return
	}
	for len(s.waiting) > 0 && len(s.running) < s.r.options.probesPerCluster && !s.orphans && !s.busy.Has(sweeping) {
		p := s.waiting[0]
		s.waiting = s.waiting[1:]
		ctx := p.begin(s.ctx)
		s.running[p.row.Node.UID], s.cleaned = p, false
		s.tasks.Go(func() { s.finish(p, s.run(ctx, p)) })
	}
}

func (s *session) finish(p *probe, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, p.row.Node.UID)
	p.cancel()
	s.orphans = s.orphans || p.leftPod
	quiet := p.quiet
	if s.note(probing, err); err != nil {
		quiet = s.r.options.timing.Retry
	}
	if until := s.r.env.Clock.Now().Add(quiet); quiet > 0 && until.After(s.quietUntil) {
		s.quietUntil = until
	}
	s.wake(s.r.gatherFor(s.key))
	s.dispatch()
}

// task runs work in the background, unless work of that kind is running. After a failure it keeps its
// place for a while, which spaces out the retries. The caller holds the lock.
func (s *session) task(kind string, work func(context.Context) error) {
	if s.busy.Has(kind) || s.ctx.Err() != nil {
		return
	}
	s.busy.Insert(kind)
	s.tasks.Go(func() {
		err := work(s.ctx)
		s.mu.Lock()
		s.note(kind, err)
		s.mu.Unlock()
		if err != nil {
			s.wake(0)
			select {
			case <-s.ctx.Done():
			case <-time.After(lookAgain):
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.busy.Delete(kind)
		s.wake(s.r.gatherFor(s.key))
		s.dispatch()
	})
}

func (s *session) note(kind string, err error) {
	if err == nil || s.ctx.Err() != nil {
		delete(s.lastErrors, kind)
		return
	}
	if _, again := s.lastErrors[kind]; again {
		s.lastErrors[kind] = err
	} else {
		s.lastErrors[kind] = nil
	}
	ctrl.LoggerFrom(s.ctx).Error(err, "Failed to work in the workload cluster", "work", kind)
}

func (s *session) wake(after time.Duration) {
	s.r.controller.Wake(s.key, after)
}

// sweepIfIdle makes a round of probes begin with a sweep. Nothing tells of a pod that an earlier leader
// created after the session's first.
func (s *session) sweepIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.orphans = s.orphans || len(s.running)+len(s.waiting) == 0
}

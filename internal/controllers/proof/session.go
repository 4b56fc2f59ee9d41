package proof

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// session does all the slow work on one connection to a workload cluster.
type session struct {
	r   *reconciler
	key client.ObjectKey
	// config identifies the connection.
	config       *rest.Config
	cached, live client.Client

	ctx    context.Context //nolint:containedctx // It is the life of the session's goroutines.
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// preparing lets one probe at a time make the namespace. It guards prepared.
	preparing sync.Mutex
	prepared  bool

	mu      sync.Mutex
	syncErr error
	waiting []*probe
	running map[types.UID]*probe
	byPod   map[string]*probe
	// littered means that there may be pods that no probe owns. No probe begins until they have gone.
	littered bool
	// quietUntil keeps probes from beginning after a rate limit or a failed call.
	quietUntil time.Time
	chores     sets.Set[string]
	// troubles holds the last error of each kind of work, until that succeeds. A first failure has no text:
	// it may pass, or the health probe may find its cause, and then it is not worth a write to the Cluster.
	troubles map[string]string
	cleaned  bool
}

// The kinds of work that can run into trouble.
const (
	probing    = "probe"
	sweeping   = "sweep"
	syncing    = "sync"
	untainting = "untaint"
	cleaning   = "clean"
)

func newSession(ctx context.Context, r *reconciler, key client.ObjectKey, config *rest.Config, cached, live client.Client) *session {
	s := &session{
		r: r, key: key, config: config, cached: cached, live: live,
		syncErr: errConnecting, littered: true,
		running: map[types.UID]*probe{}, byPod: map[string]*probe{}, chores: sets.New[string](), troubles: map[string]string{},
	}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return s
}

func (s *session) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dispatch()
}

// wait returns when a cancelled session has cleaned up.
func (s *session) wait() {
	// Tasks start under the lock, and none does after the cancel.
	s.start()
	s.tasks.Wait()
}

func (s *session) syncError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dispatch()
	return s.syncErr
}

// trouble says what keeps probes from ending, or is empty.
func (s *session) trouble() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if trouble := s.troubles[sweeping]; trouble != "" {
		return trouble
	}
	return s.troubles[probing]
}

func (s *session) isRunning(node types.UID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running[node] != nil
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
	case s.syncErr != nil:
		s.chore(syncing, s.sync)
		return
	case s.littered:
		s.chore(sweeping, s.sweep)
	}
	if quiet := time.Until(s.quietUntil); quiet > 0 {
		s.wake(quiet)
		return
	}
	for len(s.waiting) > 0 && len(s.running) < s.r.options.probesPerCluster && !s.littered && !s.chores.Has(sweeping) {
		p := s.waiting[0]
		s.waiting = s.waiting[1:]
		ctx := p.begin(s.ctx)
		s.running[p.row.Node.UID], s.byPod[p.pod], s.cleaned = p, p, false
		s.tasks.Go(func() { s.finish(p, s.run(ctx, p)) })
	}
}

func (s *session) finish(p *probe, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, p.row.Node.UID)
	delete(s.byPod, p.pod)
	p.cancel()
	s.littered = s.littered || p.leftPod
	quiet := p.quiet
	if s.note(probing, err); err != nil {
		quiet = s.r.options.timing.Retry
	}
	if until := time.Now().Add(quiet); quiet > 0 && until.After(s.quietUntil) {
		s.quietUntil = until
	}
	s.wake(s.r.gatherFor(s.key))
	s.dispatch()
}

// chore runs work in the background, unless work of that kind is running. After a failure it keeps its
// place for a while, which spaces out the retries. The caller holds the lock.
func (s *session) chore(kind string, work func(context.Context) error) {
	if s.chores.Has(kind) || s.ctx.Err() != nil {
		return
	}
	s.chores.Insert(kind)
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
		s.chores.Delete(kind)
		s.wake(s.r.gatherFor(s.key))
		s.dispatch()
	})
}

func (s *session) note(kind string, err error) {
	if err == nil || s.ctx.Err() != nil {
		delete(s.troubles, kind)
		return
	}
	if _, again := s.troubles[kind]; again {
		s.troubles[kind] = err.Error()
	} else {
		s.troubles[kind] = ""
	}
	ctrl.LoggerFrom(s.ctx).Error(err, "Failed to work in the workload cluster", "work", kind)
}

func (s *session) wake(after time.Duration) {
	s.r.queue.AddAfter(ctrl.Request{NamespacedName: s.key}, after)
}

// sync waits for the cache, so that a reconcile never has to.
func (s *session) sync(ctx context.Context) error {
	err := s.cached.List(ctx, &corev1.NodeList{}, client.Limit(1))
	if err != nil {
		err = workloadError("listing nodes", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.syncErr = err
	return err
}

// sweepIfIdle makes a round of probes begin with a sweep. Nothing tells of a pod that an earlier leader
// created after the session's first.
func (s *session) sweepIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.littered = s.littered || len(s.running)+len(s.waiting) == 0
}

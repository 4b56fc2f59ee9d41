package pullcheck

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// askEvery is how often a probe that has no verdict yet reads its pod's Events.
const askEvery = 10 * time.Second

// maxEvents bounds what is read of them. The API server folds repeats into one.
const maxEvents = 100

// probe is one try of one node. Only the pod that it created itself can give it a verdict.
type probe struct {
	row  proof.Row
	view *proof.View
	key  []byte

	pod    string
	cancel context.CancelFunc

	// leftPod and quiet are what the session must know when the probe has ended.
	leftPod bool
	quiet   time.Duration
}

// rank puts first the nodes that a rollout waits for, and last those whose proof merely ages.
func (p *probe) rank() int {
	switch {
	case p.row.Record == nil:
		return 0
	case !p.row.Current:
		return 1
	case !p.row.Proven():
		return 2
	default:
		return 3
	}
}

func (p *probe) same(other *probe) bool {
	return p.row.Subject == other.row.Subject && p.row.Request == other.row.Request && slices.Equal(p.row.Images, other.row.Images) &&
		p.row.Timeout() == other.row.Timeout() && bytes.Equal(p.key, other.key)
}

func (p *probe) begin(ctx context.Context) context.Context {
	p.pod = "probe-" + strings.ToLower(rand.Text()[:12])
	ctx, p.cancel = context.WithCancel(ctx)
	return ctx
}

// run probes the node and records the outcome. A probe that was stopped ends without an error.
func (s *session) run(ctx context.Context, p *probe) error {
	// The survey may be older than this node's last probe.
	node := &corev1.Node{}
	if err := s.workload.Cached.Get(ctx, client.ObjectKeyFromObject(p.row.Node), node); err != nil || p.row.Outdated(node) {
		return nil //nolint:nilerr // The next survey knows better.
	}

	s.r.reportMissingTaint(ctx, p, node)

	pod := proof.NewPod(p.pod, node, p.row.Images, p.row.Timeout())
	var results []proof.Result
	switch err := s.createPod(ctx, pod); {
	case err == nil:
		defer func() { p.leftPod = s.deletePod(ctx, pod) != nil }()
		results = s.await(ctx, p, pod)
	case reconcile.ByPolicy(err):
		results = proof.FailAll(p.row.Images, v1alpha1.PodRefused, strings.ReplaceAll(errors.Unwrap(err).Error(), p.pod, "probe"))
	default:
		p.leftPod = true
		return unlessStopped(ctx, err)
	}
	if ctx.Err() != nil {
		return nil //nolint:nilerr // It was stopped.
	}

	record := p.row.Conclude(results, s.r.env.Clock.Now())
	if failure := record.Failure(); failure != nil {
		s.r.diagnose(ctx, p, record)
		ctrl.LoggerFrom(ctx).Info("A probe failed", "Node", node.Name, "image", failure.Image, "cause", failure.Failure, "detail", failure.Detail)
	}
	p.quiet = record.Quiet(s.r.options.timing)
	return unlessStopped(ctx, s.record(ctx, node, p.row.Annotation(), record.Encode(p.key), record.Failure() == nil && !p.row.Rehearsal))
}

func unlessStopped(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return nil //nolint:nilerr // The error is that it was stopped.
	}
	return err
}

// await follows the pod until it has a verdict or time runs out.
func (s *session) await(ctx context.Context, p *probe, pod *corev1.Pod) []proof.Result {
	deadline, ask := time.NewTimer(p.row.Timeout()), time.NewTicker(askEvery)
	defer deadline.Stop()
	defer ask.Stop()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	changes := s.follow(ctx, pod)

	var (
		events        []corev1.Event
		gone, expired bool
	)
	for {
		results, done := proof.Observe(pod, events, p.row.Node.Name, p.row.Images)
		switch {
		case done || expired:
			return results
		case gone:
			return proof.FailAll(p.row.Images, v1alpha1.PodRefused, "it was deleted before it ended")
		}
		select {
		case <-ctx.Done():
			return nil
		case change, open := <-changes:
			if latest, ok := change.Object.(*corev1.Pod); ok && latest.UID == pod.UID {
				pod, gone = latest, change.Type == watch.Deleted
			} else if !open {
				changes = nil
			}
		case <-ask.C:
			pod, events = s.ask(ctx, pod, events)
		case <-deadline.C:
			pod, events = s.ask(ctx, pod, events)
			expired = true
		}
	}
}

// follow watches the pod from its creation on, until the context ends. If that fails, asking is enough.
func (s *session) follow(ctx context.Context, pod *corev1.Pod) <-chan watch.Event {
	api, err := corev1client.NewForConfig(s.workload.Config)
	if err != nil {
		return nil
	}
	source := cache.NewListWatchFromClient(api.RESTClient(), "pods", pod.Namespace, fields.OneTermEqualSelector("metadata.name", pod.Name))
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, pod.ResourceVersion, source)
	if err != nil {
		return nil
	}
	return watcher.ResultChan()
}

// ask reads the pod and its Events from the API server. What cannot be read stays as it was.
func (s *session) ask(ctx context.Context, pod *corev1.Pod, events []corev1.Event) (*corev1.Pod, []corev1.Event) {
	latest, list := &corev1.Pod{}, &corev1.EventList{}
	if s.workload.Get(ctx, client.ObjectKeyFromObject(pod), latest) == nil && latest.UID == pod.UID {
		pod = latest
	}
	about := client.MatchingFields{"involvedObject.uid": string(pod.UID)}
	if s.workload.List(ctx, list, client.InNamespace(pod.Namespace), about, client.Limit(maxEvents)) == nil {
		events = list.Items
	}
	return pod, events
}

// record writes the proof, and in the same write takes the start-up taint off a node that passed.
func (s *session) record(ctx context.Context, node *corev1.Node, annotation, record string, passed bool) error {
	if err := s.editNode(ctx, node, map[string]*string{annotation: &record}, passed); err != nil {
		return err
	}
	// Until the cache has the record, a survey would ask for this probe again. If it never does, that
	// costs one more probe.
	before := node.Annotations[annotation]
	_ = wait.PollUntilContextTimeout(context.WithoutCancel(ctx), 10*time.Millisecond, cacheTimeout, true, func(ctx context.Context) (bool, error) {
		cached := &corev1.Node{}
		err := s.workload.Cached.Get(ctx, client.ObjectKeyFromObject(node), cached)
		return cached.UID != node.UID || cached.Annotations[annotation] != before || s.ctx.Err() != nil, err
	})
	return nil
}

package proof

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
)

func TestOnlyWorkThatKeepsFailingIsTrouble(t *testing.T) {
	s, failure := newSession(t.Context(), nil, client.ObjectKey{}, nil, nil, nil), errors.New("forbidden")
	defer s.cancel()
	for i, step := range []struct {
		err  error
		want string
	}{{failure, ""}, {nil, ""}, {failure, ""}, {failure, "forbidden"}, {failure, "forbidden"}, {nil, ""}} {
		if s.note(sweeping, step.err); s.trouble() != step.want {
			t.Errorf("step %d: the trouble is %q, want %q", i, s.trouble(), step.want)
		}
	}
}

func TestTheClustersNextProbe(t *testing.T) {
	for name, tc := range map[string]struct {
		after  v1alpha1.PullFailure
		begins bool
	}{
		"begins at once after a wrong login": {v1alpha1.WrongLogin, true},
		"waits after a rate limit":           {v1alpha1.RateLimited, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := &reconciler{
				options: Options{probesPerCluster: 1, timing: pullcheck.Timing{Retry: time.Hour}},
				queue:   workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]()),
			}
			defer r.queue.ShutDown()
			// There are no Nodes, so a probe that begins ends at once.
			workload := fake.NewClientBuilder().Build()
			s := newSession(t.Context(), r, client.ObjectKey{}, nil, workload, workload)
			ended, next := &probe{row: pullcheck.Row{Node: &corev1.Node{}}}, &probe{row: pullcheck.Row{Node: &corev1.Node{}}}
			s.syncErr, s.littered, s.waiting = nil, false, []*probe{next}
			ended.begin(s.ctx)
			ended.quiet = (&pullcheck.Record{Results: []pullcheck.Result{{Failure: tc.after}}}).Quiet(r.options.timing)

			s.finish(ended, nil)
			s.cancel()
			s.wait()
			if began := next.pod != ""; began != tc.begins {
				t.Errorf("began is %t", began)
			}
		})
	}
}

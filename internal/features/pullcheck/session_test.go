package pullcheck

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

func TestOnlyWorkThatKeepsFailingIsReported(t *testing.T) {
	s, failure := newSession(t.Context(), nil, client.ObjectKey{}, nil), errors.New("forbidden")
	defer s.cancel()
	for i, step := range []struct{ err, want error }{{failure, nil}, {nil, nil}, {failure, nil}, {failure, failure}, {failure, failure}, {nil, nil}} {
		if s.note(sweeping, step.err); !errors.Is(s.lastError(), step.want) {
			t.Errorf("step %d: got %v, want %v", i, s.lastError(), step.want)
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
				options: options{probesPerCluster: 1, timing: proof.Timing{Retry: time.Hour}},
				env:     &reconcile.Env{Clock: clock.RealClock{}}, controller: &reconcile.Controller{},
			}
			// There are no Nodes, so a probe that begins ends at once.
			workload := fake.NewClientBuilder().Build()
			s := newSession(t.Context(), r, client.ObjectKey{}, &reconcile.Workload{Client: workload, Cached: workload})
			ended, next := &probe{row: proof.Row{Member: cluster.Member{Node: &corev1.Node{}}}}, &probe{row: proof.Row{Member: cluster.Member{Node: &corev1.Node{}}}}
			s.orphans, s.waiting = false, []*probe{next}
			ended.begin(s.ctx)
			ended.quiet = (&proof.Record{Results: []proof.Result{{Failure: tc.after}}}).Quiet(r.options.timing)

			s.finish(ended, nil)
			s.cancel()
			s.wait()
			if began := next.pod != ""; began != tc.begins {
				t.Errorf("began is %t", began)
			}
		})
	}
}

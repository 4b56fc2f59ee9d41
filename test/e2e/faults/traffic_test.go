package faults

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// service routes as a Kubernetes Service does, which is harsher than the sandbox's own: it learns of a
// replica only from its readiness probe, and a connection stays with its replica whatever that says.
type service struct {
	t *testing.T
	// frozen stands for an API server outage, during which the endpoints cannot change.
	frozen atomic.Bool

	mu        sync.Mutex
	endpoints []*sandbox.Latchkey
	dials     int
}

func (s *service) add(l *sandbox.Latchkey) {
	repeat(s.t, 500*time.Millisecond, func(ctx context.Context) {
		ready := probe(ctx, l, "/readyz") == nil
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.frozen.Load() || ctx.Err() != nil {
			return
		}
		if s.endpoints = slices.DeleteFunc(s.endpoints, func(e *sandbox.Latchkey) bool { return e == l }); ready {
			s.endpoints = append(s.endpoints, l)
		}
	})
	sandboxtest.Eventually(s.t, "the replica to be an endpoint", func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !slices.Contains(s.endpoints, l) {
			return errors.New("it is not")
		}
		return nil
	})
}

func (s *service) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	s.mu.Lock()
	endpoints, turn := slices.Clone(s.endpoints), s.dials
	s.dials++
	s.mu.Unlock()
	if len(endpoints) == 0 {
		return nil, errors.New("the Service has no endpoint")
	}
	return new(net.Dialer).DialContext(ctx, network, hookAddr(endpoints[turn%len(endpoints)]))
}

func hookAddr(l *sandbox.Latchkey) string { return strings.TrimPrefix(l.HookURL(), "https://") }

func probe(ctx context.Context, l *sandbox.Latchkey, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, l.HealthURL()+path, http.NoBody)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", path, response.Status)
	}
	return nil
}

func transport(s *sandbox.Sandbox) *http.Transport { return s.HookClient().Transport.(*http.Transport) }

// traffic calls GeneratePatches and AfterClusterUpgrade through a service, and never tries a call again.
type traffic struct {
	t       *testing.T
	calls   atomic.Int64
	dropped atomic.Pointer[error]
}

// Half of the callers keep an HTTP/2 connection, as Cluster API does. The rest shake hands for each call.
const callers = 8

func startTraffic(t *testing.T, s *sandbox.Sandbox, through *service) *traffic {
	t.Helper()
	key := client.ObjectKey{Namespace: "default", Name: "absent"}
	load, patches := &traffic{t: t}, patchRequest(t, key)
	for i := range callers {
		way := transport(s)
		way.DialContext, way.ForceAttemptHTTP2, way.DisableKeepAlives = through.dial, i < callers/2, i >= callers/2
		path, request, right := generatePatches, any(patches), func(a *answer) bool { return a.succeeded() && len(a.Items) > 0 }
		if i%2 == 1 {
			path, request, right = afterUpgrade, about(key), (*answer).held
		}
		repeat(t, 20*time.Millisecond, func(ctx context.Context) {
			got, err := call(ctx, &http.Client{Transport: way}, "https://localhost"+path, request)
			if err == nil && !right(got) {
				err = fmt.Errorf("%s answered %+v", path, got)
			}
			if load.calls.Add(1); err != nil {
				load.dropped.CompareAndSwap(nil, &err)
			}
		})
	}
	load.flows("at the start")
	return load
}

// flows waits for some more calls, and ends the test if any call so far has been dropped.
func (l *traffic) flows(when string) {
	l.t.Helper()
	want := l.calls.Load() + 20*callers
	sandboxtest.Eventually(l.t, "more calls", func() error {
		if l.calls.Load() < want {
			return errors.New("there are too few")
		}
		return nil
	})
	if err := l.dropped.Load(); err != nil {
		l.t.Fatalf("a call was dropped %s: %v", when, *err)
	}
	l.t.Logf("%d calls and none dropped %s", l.calls.Load(), when)
}

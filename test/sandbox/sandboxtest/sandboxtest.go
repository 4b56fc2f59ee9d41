// Package sandboxtest ties sandboxes and their Clusters to the life of a test. Use it in a test
// package that runs scenarios. Each sandbox that it starts is searched for leaked markers at its end.
package sandboxtest

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

var shared func() (*sandbox.Sandbox, error)

// Main runs a package's tests and returns their exit code. They share one sandbox, which starts at
// the first call of Shared. Call it from TestMain.
func Main(m *testing.M, options sandbox.Options) int {
	ctx := context.Background()
	var started atomic.Pointer[sandbox.Sandbox]
	shared = sync.OnceValues(func() (*sandbox.Sandbox, error) {
		s, err := sandbox.Start(ctx, options)
		started.Store(s)
		return s, err
	})
	code := m.Run()
	s := started.Load()
	if s == nil {
		return code
	}
	defer s.Close()
	if err := s.Leaks(ctx); err != nil {
		fmt.Fprintf(os.Stderr, "FAIL: the search for leaked secrets:\n%v\n", err)
		code = 1
	}
	if code != 0 || keepLogs() {
		fmt.Fprintln(os.Stderr, "The sandbox's logs are in", s.KeepLogs())
	}
	return code
}

func keepLogs() bool { return os.Getenv("SANDBOX_KEEP_LOGS") != "" }

func require(t testing.TB) {
	t.Helper()
	programs.SkipIfShort(t)
	if err := sandbox.Check(); err != nil {
		programs.Unavailable(t, "%v", err)
	}
}

// Shared returns the package's sandbox. A test that disturbs it, by killing Latchkey or cutting the
// management cluster, must not be parallel, and must put it right again.
func Shared(t testing.TB) *sandbox.Sandbox {
	t.Helper()
	require(t)
	if shared == nil {
		t.Fatal("TestMain must call sandboxtest.Main")
	}
	s, err := shared()
	Must(t, err)
	return s
}

// Start starts a sandbox for this test alone.
func Start(t testing.TB, options sandbox.Options) *sandbox.Sandbox {
	t.Helper()
	require(t)
	s, err := sandbox.Start(t.Context(), options)
	Must(t, err)
	t.Cleanup(func() {
		defer s.Close()
		if err := s.Leaks(context.WithoutCancel(t.Context())); err != nil {
			t.Errorf("the search for leaked secrets:\n%v", err)
		}
		if t.Failed() || keepLogs() {
			t.Log("The sandbox's logs are in", s.KeepLogs())
		}
	})
	return s
}

// NewCluster prepares for a Cluster with a namespace and a workload cluster of its own, which ends with the test.
func NewCluster(t testing.TB, s *sandbox.Sandbox, name string) *sandbox.Cluster {
	t.Helper()
	return NewClusterOn(t, s, name, nil)
}

// NewLightCluster is NewCluster on the shared workload cluster. It saves an API server, for a test in which
// Latchkey has no business in the workload cluster.
func NewLightCluster(t testing.TB, s *sandbox.Sandbox, name string) *sandbox.Cluster {
	t.Helper()
	workload, err := s.SharedWorkload()
	Must(t, err)
	return NewClusterOn(t, s, name, workload)
}

// NewClusterOn is NewCluster on the given workload cluster.
func NewClusterOn(t testing.TB, s *sandbox.Sandbox, name string, workload *sandbox.Workload) *sandbox.Cluster {
	t.Helper()
	c, err := s.NewCluster(t.Context(), name, workload)
	Must(t, err)
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		if t.Failed() {
			t.Log(c.Describe(ctx))
		}
		if err := c.Abandon(ctx); err != nil {
			t.Errorf("closing Cluster %s: %v", c.Key(), err)
		}
	})
	return c
}

// Must ends the test if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually ends the test unless check returns nil within sandbox.Patience.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	Must(t, sandbox.Wait(t.Context(), what, check))
}

// Login is a registry login that belongs to one Cluster, so that parallel tests can share a registry.
type Login struct {
	Host, User, Password string
	// Image is a private image for Linux and for Windows. Repository is its name in the registry.
	Image, Repository string
}

// NewLogin pushes a private image to the sandbox's registry, adds a login for it whose password is a
// marker, and puts that login in the Secret "pull-secret" of the Cluster's namespace.
func NewLogin(t testing.TB, s *sandbox.Sandbox, c *sandbox.Cluster) Login {
	t.Helper()
	l := Login{Host: s.Registry.Addr(), User: c.Namespace, Password: sandbox.Marker(c.Name), Repository: c.Namespace + "/probe"}
	l.Image = l.Host + "/" + l.Repository + ":1"
	Must(t, s.Registry.Push(strings.TrimPrefix(l.Image, l.Host+"/"), testregistry.Linux(), testregistry.Windows(sandbox.WindowsBuild+".1")))
	s.Registry.AddLogin(l.User, l.Password, c.Namespace)
	Must(t, c.PutPullSecret(t.Context(), "pull-secret", l.Host, l.User, l.Password))
	return l
}

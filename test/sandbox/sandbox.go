// Package sandbox runs a management cluster with no Docker, root or cloud: real etcd and
// kube-apiserver, Cluster API's real managers and webhooks, the Azure and OpenStack providers' real
// CRDs, a real registry and the real "latchkey serve". Only the cloud and its machines are simulated.
//
// Use it for a test or a demo that must show what Cluster API does with Latchkey's answers. Start
// starts it and Close ends it. Its processes also end when the calling process does, however that ends.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// Options configure a Sandbox. The zero value starts everything.
type Options struct {
	// NoCAPI leaves out Cluster API's managers and every webhook. The CRDs stay.
	NoCAPI bool
	// CAPIGates replaces the managers' feature gates ClusterTopology and RuntimeSDK, which are on by default.
	CAPIGates string
	// CAPIEnv is added to the managers' environment.
	CAPIEnv []string
	// OldAPIs also serves the versions of each CRD that are not stored, such as Cluster API's v1beta1. The API
	// server then converts every write for a cache of each version, which takes much of its time.
	OldAPIs bool
	// Updaters has every workload cluster run its updaters, and the registry serve their default images.
	Updaters bool
	// NoSimulator leaves out the cloud, so that no infrastructure becomes ready and no machine boots.
	NoSimulator bool
	// NoLatchkey leaves out the first replica and the ExtensionConfig. See StartLatchkey and RegisterExtension.
	NoLatchkey bool
	// LatchkeyFlags are given to every replica, after the sandbox's own, which they override.
	LatchkeyFlags []string
	// LatchkeyEnv is added to every replica's environment.
	LatchkeyEnv []string
	// ExtensionName is the name of the ExtensionConfig. Default: latchkey.
	ExtensionName string
	// Progress is told about each step of the start.
	Progress func(step string)
}

// Sandbox is a running management cluster. Its methods are safe for concurrent use.
type Sandbox struct {
	// Management is the management cluster's API server.
	Management *APIServer
	// Client is Management.Client.
	Client client.Client
	// Registry demands a login. Latchkey and simulated nodes trust its certificate, as they would a public one: see Workload.DistrustRegistry.
	Registry *testregistry.Registry
	// Latchkey is the first replica.
	Latchkey *Latchkey

	options  Options
	family   *family
	logDir   string
	keepLogs atomic.Bool
	// servingCA signs the certificate that the webhooks and Latchkey serve with, which is in servingDir.
	servingCA  *authority
	servingDir string
	service    *service
	transcript *transcript
	shared     func() (*Workload, error)

	mu        sync.Mutex
	closers   []func()
	replicas  []*Latchkey
	started   []*Workload
	workloads map[client.ObjectKey]*Workload
	hosts     map[string]*testregistry.Registry
}

// The libraries' global loggers would print every refused connection that a test provokes.
var silenceLibraries = sync.OnceFunc(func() {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
})

// Check returns an error that says which program is missing for a sandbox, or nil.
func Check() error {
	var errs []error
	for _, name := range []string{"etcd", "kube-apiserver", capiProgram("core"), capiProgram("kubeadm-bootstrap"), capiProgram("kubeadm-control-plane")} {
		_, err := programs.Find(name)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Start starts a sandbox. The context bounds the start, not the sandbox's life.
func Start(ctx context.Context, options Options) (*Sandbox, error) {
	silenceLibraries()
	if options.Progress == nil {
		options.Progress = func(string) {}
	}
	s := &Sandbox{options: options, workloads: map[client.ObjectKey]*Workload{}, hosts: map[string]*testregistry.Registry{}}
	s.shared = sync.OnceValues(func() (*Workload, error) { return s.StartWorkload(context.WithoutCancel(ctx), "shared") })
	if err := s.start(ctx); err != nil {
		if ctx.Err() == nil {
			err = fmt.Errorf("%w\nThe logs are in %s", err, s.KeepLogs())
		}
		s.Close()
		return nil, fmt.Errorf("starting the sandbox: %w", err)
	}
	return s, nil
}

func (s *Sandbox) start(ctx context.Context) error {
	if err := s.prepare(); err != nil {
		return err
	}
	if !s.options.NoLatchkey {
		s.options.Progress("Building latchkey")
		if _, err := programs.Latchkey(); err != nil {
			return err
		}
	}

	s.options.Progress("Starting etcd and kube-apiserver")
	var err error
	if s.Management, err = s.startAPIServer(ctx, "management"); err != nil {
		return err
	}
	s.Client = s.Management.Client

	s.options.Progress("Installing the CRDs of Cluster API, Azure and OpenStack")
	providers := s.providers()
	if err := s.installProviders(ctx, providers); err != nil {
		return err
	}
	if err := s.installIdentity(ctx); err != nil {
		return err
	}

	s.options.Progress("Starting the managers and Latchkey")
	if err := s.startManagers(ctx, providers); err != nil {
		return err
	}
	if !s.options.NoLatchkey {
		if err := s.RegisterExtension(ctx); err != nil {
			return err
		}
	}
	if s.options.NoSimulator {
		return nil
	}
	return s.startCloud()
}

// prepare sets up whatever needs no child process.
func (s *Sandbox) prepare() error {
	logs := filepath.Join(programs.Root(), "bin", "sandbox")
	err := os.MkdirAll(logs, 0o755)
	if err != nil {
		return err
	}
	if s.logDir, err = os.MkdirTemp(logs, time.Now().Format("0102-150405-")); err != nil {
		return err
	}
	if s.family, err = startFamily(s.logDir); err != nil {
		return err
	}
	s.onClose(s.family.close)
	if s.transcript, err = newTranscript(s.logDir); err != nil {
		return err
	}
	s.onClose(s.transcript.close)

	if s.servingCA, err = newAuthority("serving"); err != nil {
		return err
	}
	s.servingDir = filepath.Join(s.family.dir, "serving")
	if err := s.servingCA.writeServing(s.servingDir); err != nil {
		return err
	}
	if s.Registry, err = testregistry.Start(testregistry.Options{}); err != nil {
		return err
	}
	s.onClose(s.Registry.Close)
	if err := os.WriteFile(s.publicCAFile(), s.Registry.CA().PEM(), 0o600); err != nil {
		return err
	}
	if s.options.Updaters {
		if err := s.serveUpdaterImages(); err != nil {
			return err
		}
	}
	return s.startService()
}

func (s *Sandbox) startManagers(ctx context.Context, providers []provider) error {
	group, groupCtx := errgroup.WithContext(ctx)
	for _, p := range providers {
		if p.port != 0 {
			group.Go(func() error { return s.startManager(groupCtx, p) })
		}
	}
	if err := group.Wait(); err != nil || s.options.NoLatchkey {
		return err
	}
	var err error
	s.Latchkey, err = s.StartLatchkey(ctx)
	return err
}

func (s *Sandbox) onClose(closer func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closers = append(s.closers, closer)
}

// Close ends every process and removes every file, the logs too unless KeepLogs was called.
func (s *Sandbox) Close() {
	s.mu.Lock()
	closers := s.closers
	s.closers = nil
	s.mu.Unlock()
	for _, closer := range slices.Backward(closers) {
		closer()
	}
	if s.logDir != "" && !s.keepLogs.Load() {
		_ = os.RemoveAll(s.logDir)
	}
}

// LogDir returns the folder that holds a log for each process, and cloud.log for the simulator.
func (s *Sandbox) LogDir() string { return s.logDir }

// KeepLogs makes the logs outlive Close, and returns their folder.
func (s *Sandbox) KeepLogs() string {
	s.keepLogs.Store(true)
	return s.logDir
}

// NewNamespace creates a namespace in the management cluster, and returns its name.
func (s *Sandbox) NewNamespace(ctx context.Context, prefix string) (string, error) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-"}}
	err := s.Client.Create(ctx, namespace)
	return namespace.Name, err
}

// AddHost makes simulated nodes resolve a host, with its port if it has one, to a registry. They
// resolve no other name, and dial nothing but loopback. The registry's certificate need not have that name.
func (s *Sandbox) AddHost(host string, registry *testregistry.Registry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts[host] = registry
}

func (s *Sandbox) resolve(host string) *testregistry.Registry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hosts[host]
}

func (s *Sandbox) publicCAFile() string { return filepath.Join(s.family.dir, "public-ca.crt") }

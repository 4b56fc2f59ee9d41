package sandbox

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// Latchkey's identity, as config/rbac ships it.
const (
	LatchkeyNamespace      = "latchkey-system"
	latchkeyServiceAccount = "latchkey"
)

// Latchkey is one replica of "latchkey serve". It keeps its addresses and its log across restarts.
type Latchkey struct {
	sandbox               *Sandbox
	name                  string
	hooks, health, metric int
	flags                 []string
	process               atomic.Pointer[process]
	// serving says that the replica is an endpoint of the service that Cluster API calls.
	serving atomic.Bool
}

// installIdentity applies the shipped RBAC, and writes a kubeconfig that has no other right.
func (s *Sandbox) installIdentity(ctx context.Context) error {
	objects, err := decodeFiles(filepath.Join(programs.Root(), "config", "rbac", "*.yaml"))
	if err != nil || len(objects) == 0 {
		return err
	}
	objects = slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetName() == "" })
	if err := s.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: LatchkeyNamespace}}); err != nil {
		return err
	}
	if err := s.Management.ApplyObjects(ctx, LatchkeyNamespace, objects...); err != nil {
		return err
	}
	kubeconfig, err := s.Management.KubeconfigOf(ctx, client.ObjectKey{Namespace: LatchkeyNamespace, Name: latchkeyServiceAccount})
	if err != nil {
		return err
	}
	return os.WriteFile(s.LatchkeyKubeconfig(), kubeconfig, 0o600)
}

// KubeconfigOf returns a kubeconfig that reaches the server through its link, and logs in as a ServiceAccount.
func (a *APIServer) KubeconfigOf(ctx context.Context, key client.ObjectKey) ([]byte, error) {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.To[int64](30 * 24 * 3600)}}
	if err := a.Client.SubResource("token").Create(ctx, account, token); err != nil {
		return nil, fmt.Errorf("logging in as the ServiceAccount %s: %w", key, err)
	}
	return a.kubeconfig(a.Link.Addr(), &clientcmdapi.AuthInfo{Token: token.Status.Token})
}

// LatchkeyKubeconfig returns the file with which Latchkey logs in as its ServiceAccount.
func (s *Sandbox) LatchkeyKubeconfig() string {
	return filepath.Join(s.family.dir, "latchkey.kubeconfig")
}

// StartLatchkey starts a further replica, and waits until it is ready. Replicas elect no leader unless
// told to, so give "--leader-elect" in Options.LatchkeyFlags to a sandbox that will have two.
func (s *Sandbox) StartLatchkey(ctx context.Context, flags ...string) (*Latchkey, error) {
	l := &Latchkey{sandbox: s, hooks: freePort(), health: freePort(), metric: freePort(), flags: flags}
	s.mu.Lock()
	l.name = "latchkey-" + strconv.Itoa(len(s.replicas))
	s.replicas = append(s.replicas, l)
	s.mu.Unlock()
	return l, l.Start(ctx)
}

// Start starts a replica that has ended, and waits until it is ready. The flags hold for this run alone.
func (l *Latchkey) Start(ctx context.Context, flags ...string) error {
	binary, err := programs.Latchkey()
	if err != nil {
		return err
	}
	return l.StartProgram(ctx, binary, flags...)
}

// StartProgram is Start with another binary, such as an earlier release's.
func (l *Latchkey) StartProgram(ctx context.Context, binary string, flags ...string) error {
	if l.Running() {
		return fmt.Errorf("%s is running already", l.name)
	}
	s := l.sandbox
	own := []string{
		"serve", "--kubeconfig=" + s.LatchkeyKubeconfig(), "-v=10",
		"--webhook-host=127.0.0.1", "--webhook-port=" + strconv.Itoa(l.hooks), "--webhook-cert-dir=" + s.servingDir,
		"--health-addr=" + loopback(l.health), "--diagnostics-address=" + loopback(l.metric), "--insecure-diagnostics",
		"--leader-elect=false", "--leader-elect-namespace=" + LatchkeyNamespace, "--shutdown-delay=0s",
		// These waits suit a real registry and a real kubelet.
		"--probe-retry=1s", "--kubelet-login-cache=2s",
		// It would dial any registry that a test names.
		"--early-warning=false",
	}
	// Nothing listens there, so a server that is not on loopback is never dialled.
	noWayOut := []string{"HTTPS_PROXY=http://127.0.0.1:1", "HTTP_PROXY=http://127.0.0.1:1"}
	p, err := s.family.start(l.name, binary, slices.Concat(noWayOut, []string{"SSL_CERT_FILE=" + s.publicCAFile()}, s.options.LatchkeyEnv), slices.Concat(own, s.options.LatchkeyFlags, l.flags, flags)...)
	if err != nil {
		return err
	}
	l.process.Store(p)
	if err := p.await(ctx, answers(ctx, http.DefaultClient, l.HealthURL()+"/readyz")); err != nil {
		return err
	}
	l.serving.Store(true)
	return nil
}

// Kill ends the replica as kill -9 does.
func (l *Latchkey) Kill() {
	l.sandbox.recordMetrics(context.Background(), l)
	l.serving.Store(false)
	l.process.Load().kill()
}

// Stop ends the replica as the kubelet does, with SIGTERM, and returns an error unless it exits with 0.
func (l *Latchkey) Stop(ctx context.Context) error {
	l.sandbox.recordMetrics(ctx, l)
	l.serving.Store(false)
	p := l.process.Load()
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-p.exited:
	}
	if !p.cmd.ProcessState.Success() {
		return fmt.Errorf("%s ended with %s", l.name, p.cmd.ProcessState)
	}
	return nil
}

// Restart is Kill and then Start.
func (l *Latchkey) Restart(ctx context.Context, flags ...string) error {
	l.Kill()
	return l.Start(ctx, flags...)
}

// Running reports whether the replica's process is alive.
func (l *Latchkey) Running() bool {
	p := l.process.Load()
	return p != nil && p.running()
}

// PID returns the ID of the replica's latest process.
func (l *Latchkey) PID() int { return l.process.Load().cmd.Process.Pid }

// LogFile returns the path of the replica's log, which is written at the highest verbosity.
func (l *Latchkey) LogFile() string { return filepath.Join(l.sandbox.logDir, l.name+".log") }

// HookURL returns the root of the replica's hooks. Call them with Sandbox.HookClient.
func (l *Latchkey) HookURL() string { return "https://" + loopback(l.hooks) }

// HealthURL returns the root of /healthz and /readyz.
func (l *Latchkey) HealthURL() string { return "http://" + loopback(l.health) }

// DiagnosticsURL returns the root of /metrics.
func (l *Latchkey) DiagnosticsURL() string { return "http://" + loopback(l.metric) }

// Metrics returns the replica's metrics, in Prometheus's text format.
func (l *Latchkey) Metrics(ctx context.Context) (string, error) {
	text, err := fetch(ctx, http.DefaultClient, l.DiagnosticsURL()+"/metrics")
	return string(text), err
}

package faults

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// deployment is two replicas with the shipped settings, behind a Service and under load.
type deployment struct {
	t        *testing.T
	s        *sandbox.Sandbox
	replicas []*sandbox.Latchkey
	service  *service
	load     *traffic
}

func startDeployment(t *testing.T) *deployment {
	t.Helper()
	s := sandboxtest.Start(t, sandbox.Options{
		NoCAPI: true, NoSimulator: true, NoLatchkey: true, LatchkeyFlags: []string{"--leader-elect", "--shutdown-delay=5s"},
	})
	d := &deployment{t: t, s: s, service: &service{t: t}}
	d.replicas = []*sandbox.Latchkey{d.startReplica(), d.startReplica()}
	d.load = startTraffic(t, s, d.service)
	return d
}

func (d *deployment) startReplica() *sandbox.Latchkey {
	l, err := d.s.StartLatchkey(d.t.Context())
	must(d.t, err)
	d.service.add(l)
	return l
}

func (d *deployment) waitLeader() (l *sandbox.Latchkey) {
	sandboxtest.Eventually(d.t, "a leader", func() error {
		if l = leader(d.t.Context(), d.replicas...); l == nil {
			return errors.New("there is none")
		}
		return nil
	})
	return l
}

func TestARenewalAndARollingRestartDropNoCall(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), startDeployment(t)
	served := func(l *sandbox.Latchkey) []byte {
		conn, err := (&tls.Dialer{Config: transport(d.s).TLSClientConfig}).DialContext(ctx, "tcp", hookAddr(l))
		must(t, err)
		defer func() { _ = conn.Close() }()
		return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Raw
	}
	old := served(d.replicas[0])
	must(t, d.s.RenewCertificate())
	sandboxtest.Eventually(t, "both replicas to serve the new certificate", func() error {
		if bytes.Equal(served(d.replicas[0]), old) || bytes.Equal(served(d.replicas[1]), old) {
			return errors.New("one serves the old")
		}
		return nil
	})
	d.load.flows("through the renewal")

	d.waitLeader()
	for i, l := range d.replicas {
		d.replicas[i] = d.startReplica()
		must(t, l.Stop(ctx))
	}
	d.waitLeader()
	d.load.flows("through the restart")

	// Were calls to a dead replica not noticed, the above would show nothing.
	d.service.frozen.Store(true)
	d.replicas[0].Kill()
	sandboxtest.Eventually(t, "a kill to drop a call", func() error {
		if d.load.dropped.Load() == nil {
			return errors.New("none was")
		}
		return nil
	})
}

func TestBothReplicasAnswerThroughAnOutageAndTheLeaderChangeAfterIt(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), startDeployment(t)
	first := d.waitLeader()

	d.service.frozen.Store(true)
	d.s.Management.Link.Cut()
	sandboxtest.Eventually(t, "the leader to lose its Lease", func() error {
		if probe(ctx, first, "/readyz") == nil {
			return errors.New("it is ready")
		}
		return nil
	})
	must(t, sandbox.Holds(ctx, "both replicas outlive the shutdown delay", 8*time.Second, func() error {
		return errors.Join(probe(ctx, d.replicas[0], "/healthz"), probe(ctx, d.replicas[1], "/healthz"))
	}))
	d.load.flows("during the outage")

	d.s.Management.Link.Restore()
	d.service.frozen.Store(false)
	sandboxtest.Eventually(t, "the former leader to exit", func() error {
		if first.Running() {
			return errors.New("it runs")
		}
		return nil
	})
	d.waitLeader()
	must(t, first.Start(ctx))
	d.load.flows("through the leader change")
}

func TestClientCertificatesCanBeRequired(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Start(t, sandbox.Options{NoCAPI: true, NoSimulator: true, NoLatchkey: true})
	l, err := s.StartLatchkey(ctx, "--webhook-client-ca="+sandbox.HookCA)
	must(t, err)

	const refusal = "TLS handshake error"
	for range 20 {
		must(t, probe(ctx, l, "/readyz"))
	}
	if n := strings.Count(readLog(t, l), refusal); n > 3 {
		t.Errorf("the readiness probe has left %d handshake errors in the log", n)
	}

	signed, err := s.ClientCertificate()
	must(t, err)
	foreign, err := s.Registry.CA().Issue()
	must(t, err)
	request := patchRequest(t, client.ObjectKey{Namespace: "default", Name: "demo"})
	for _, tc := range []struct {
		name        string
		certificate tls.Certificate
		answered    bool
	}{
		{"a caller with no certificate is refused", tls.Certificate{}, false},
		{"so is one with another CA's", foreign, false},
		{"one with the CA's is answered", signed, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			way := transport(s)
			way.TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &tc.certificate, nil }
			got, err := call(ctx, &http.Client{Transport: way}, l.HookURL()+generatePatches, request)
			if (err == nil) != tc.answered || tc.answered && len(got.Items) == 0 {
				t.Errorf("got %+v and the error %v", got, err)
			}
		})
	}
}

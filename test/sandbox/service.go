package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// service stands for the Kubernetes Service in front of the replicas: it spreads calls over those that
// are ready. It also keeps their answers, for Leaks.
type service struct {
	url   string
	calls atomic.Uint32
}

func (s *Sandbox) startService() error {
	pair, err := s.servingCA.issue("localhost")
	if err != nil {
		return err
	}
	certificate, err := tls.X509KeyPair(pair.cert, pair.key)
	if err != nil {
		return err
	}
	listener, err := listen(0)
	if err != nil {
		return err
	}
	s.service = &service{url: "https://" + listener.Addr().String()}
	quiet := log.New(io.Discard, "", 0)
	server := &http.Server{
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          quiet,
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12},
		Handler: &httputil.ReverseProxy{
			Transport:      s.HookClient().Transport,
			ErrorLog:       quiet,
			Rewrite:        func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "https", s.nextEndpoint() },
			ModifyResponse: s.recordAnswer,
		},
	}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	s.onClose(func() { _ = server.Close() })
	return nil
}

// nextEndpoint returns "" if no replica is ready, which fails the call.
func (s *Sandbox) nextEndpoint() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	ready := slices.DeleteFunc(slices.Clone(s.replicas), func(l *Latchkey) bool { return !l.serving.Load() || !l.Running() })
	if len(ready) == 0 {
		return ""
	}
	return loopback(ready[int(s.service.calls.Add(1))%len(ready)].hooks)
}

func (s *Sandbox) recordAnswer(response *http.Response) error {
	body, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	s.transcript.record("the answer of "+response.Request.URL.Path, body)
	return err
}

// HookURL returns the root of the hooks as Cluster API calls them, in front of all replicas.
func (s *Sandbox) HookURL() string { return s.service.url }

// HookClient returns a new client that trusts the hooks' certificate.
func (s *Sandbox) HookClient() *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: s.servingCA.clientConfig(), MaxIdleConnsPerHost: 64}}
}

// RenewCertificate replaces the serving certificate on disk, under the same CA, as cert-manager would.
func (s *Sandbox) RenewCertificate() error { return s.servingCA.writeServing(s.servingDir) }

// RegisterExtension creates the ExtensionConfig, and waits until Cluster API has discovered the hooks.
// Start has done that, unless Options.NoLatchkey was set.
func (s *Sandbox) RegisterExtension(ctx context.Context) error {
	config := &runtimev1.ExtensionConfig{
		ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(s.options.ExtensionName, v1alpha1.ExtensionName)},
		Spec: runtimev1.ExtensionConfigSpec{
			ClientConfig:      runtimev1.ClientConfig{URL: s.service.url, CABundle: s.servingCA.cert},
			NamespaceSelector: &metav1.LabelSelector{},
		},
	}
	if err := s.Client.Create(ctx, config); err != nil || s.options.NoCAPI {
		return err
	}
	return Wait(ctx, "Cluster API to discover Latchkey", func() error {
		if err := s.Client.Get(ctx, client.ObjectKeyFromObject(config), config); err != nil {
			return err
		}
		if !meta.IsStatusConditionTrue(config.Status.Conditions, runtimev1.ExtensionConfigDiscoveredCondition) {
			return fmt.Errorf("the conditions are %v", config.Status.Conditions)
		}
		return nil
	})
}

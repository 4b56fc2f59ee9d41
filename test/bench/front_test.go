package bench

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// front stands between Latchkey and a real API server, and counts the calls.
//
// It also lets Clusters share a workload server. Each has a client certificate and so a connection of its
// own, and is a tenant there.
type front struct {
	server *httptest.Server
	ca     *testregistry.CA
	proxy  *httputil.ReverseProxy

	mu    sync.Mutex
	calls tally
	// tenants and hung are by the name in the caller's certificate.
	tenants map[string]tenant
	hung    map[string]bool
	// recorded holds the writes that succeeded. It is nil unless they are being recorded.
	recorded []write
}

type call struct{ caller, method, path string }

func (c call) isWrite() bool { return c.method != http.MethodGet && c.method != watchMethod }

// isUpkeep is true for what an open connection does by the clock: health probes and renewals of watches.
// A new informer is not among them, because it begins with a list.
func (c call) isUpkeep() bool { return c.path == "/version" || c.method == watchMethod }

func (c call) isWork() bool { return !c.isUpkeep() }

const watchMethod = "WATCH"

type tally map[call]int

func (t tally) only(keep func(call) bool) tally {
	kept := maps.Clone(t)
	maps.DeleteFunc(kept, func(c call, _ int) bool { return !keep(c) })
	return kept
}

func (t tally) total() (sum int) {
	for _, n := range t {
		sum += n
	}
	return sum
}

// startFront passes calls on with the config's login, or with the caller's token if it has none.
func startFront(t testing.TB, upstream *rest.Config) *front {
	t.Helper()
	f := &front{ca: sure(testregistry.NewCA()), calls: tally{}, tenants: map[string]tenant{}, hung: map[string]bool{}}
	target, silent := sure(url.Parse(upstream.Host)), log.New(io.Discard, "", 0)
	f.proxy = &httputil.ReverseProxy{
		Transport: sure(rest.TransportFor(upstream)), ErrorLog: silent,
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
	}
	f.server = httptest.NewUnstartedServer(f)
	f.server.EnableHTTP2, f.server.Config.ErrorLog = true, silent
	f.server.TLS = &tls.Config{Certificates: []tls.Certificate{sure(f.ca.Issue())}, ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS12}
	f.server.StartTLS()
	t.Cleanup(func() {
		f.server.CloseClientConnections()
		f.server.Close()
	})
	return f
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := call{method: r.Method, path: r.URL.Path}
	if certificates := r.TLS.PeerCertificates; len(certificates) > 0 {
		c.caller = certificates[0].Subject.CommonName
	}
	if r.URL.Query().Get("watch") == "true" {
		c.method = watchMethod
	}
	f.mu.Lock()
	f.calls[c]++
	t, hung, recording := f.tenants[c.caller], f.hung[c.caller], f.recorded != nil
	f.mu.Unlock()

	if hung {
		<-r.Context().Done()
		return
	}
	if t != "" {
		renamed := t.enter(w, r)
		defer renamed.finish()
		w = renamed
	}
	if !recording || !c.isWrite() {
		f.proxy.ServeHTTP(w, r)
		return
	}
	body, answer := readBody(r), httptest.NewRecorder()
	setBody(r, body)
	f.proxy.ServeHTTP(answer, r)
	if answer.Code < http.StatusMultipleChoices {
		f.mu.Lock()
		f.recorded = append(f.recorded, write{call: c, uri: r.URL.RequestURI(), header: r.Header, body: body, at: time.Now()})
		f.mu.Unlock()
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(answer.Body.Bytes())
}

// readBody gives a caller that has gone an empty body, which the server refuses.
func readBody(r *http.Request) []byte {
	body, _ := io.ReadAll(r.Body)
	return body
}

func setBody(r *http.Request, body []byte) { r.Body = io.NopCloser(bytes.NewReader(body)) }

// record keeps the writes that succeed, until the function that it returns is called.
func (f *front) record() (stop func() []write) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recorded = []write{}
	return func() (writes []write) {
		f.mu.Lock()
		defer f.mu.Unlock()
		writes, f.recorded = f.recorded, nil
		return writes
	}
}

// redirect returns the kubeconfig with the front in place of its server.
func (f *front) redirect(kubeconfig []byte) []byte {
	config := sure(clientcmd.Load(kubeconfig))
	for _, cluster := range config.Clusters {
		cluster.Server, cluster.CertificateAuthorityData = f.server.URL, f.ca.PEM()
	}
	return sure(clientcmd.Write(*config))
}

// admit makes the caller a tenant.
func (f *front) admit(caller string) tenant {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tenants[caller] = tenant(fmt.Sprintf("t%07d", len(f.tenants)))
	return f.tenants[caller]
}

// hang takes the caller's further calls and never answers them.
func (f *front) hang(caller string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hung[caller] = true
}

// take returns the calls since the last take.
func (f *front) take() tally {
	f.mu.Lock()
	defer f.mu.Unlock()
	calls := f.calls
	f.calls = tally{}
	return calls
}

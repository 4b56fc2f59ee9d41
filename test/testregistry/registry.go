// Package testregistry runs a real OCI registry that demands a login, over TLS under a private
// CA. Use it wherever a test or the demo pulls an image: one call starts it, one closes it, and in
// between logins can be added and revoked and the registry can be made to fail.
package testregistry

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
)

// Auth is the way in which a registry asks for a login.
type Auth string

const (
	// Basic asks for the login on every request.
	Basic Auth = "Basic"
	// Token sends clients to a token endpoint, as Docker Hub, Harbor and ACR do.
	Token Auth = "Token"
)

// Options configure a Registry. The zero value gives Basic authentication on a free loopback port.
type Options struct {
	// Auth defaults to Basic.
	Auth Auth
	// CA signs the registry's certificate. The default is a new one.
	CA *CA
	// Names are host names for the certificate, besides localhost and the loopback addresses.
	Names []string
	// Listener replaces the free loopback port. The registry closes it.
	Listener net.Listener
	// APIRoot is the path that takes the place of "/v2", such as "/v2/hub" for a mirror.
	APIRoot string
	// PlainHTTP turns TLS off.
	PlainHTTP bool
	// ClientCA, if set, must have signed a certificate that each client shows.
	ClientCA *CA
}

// Registry is a running registry. Its methods are safe for concurrent use.
type Registry struct {
	auth    Auth
	ca      *CA
	tls     *tls.Config
	apiRoot string
	addr    net.Addr
	store   http.Handler
	routes  *http.ServeMux

	mu       sync.Mutex
	server   *http.Server
	logins   []*login
	tokens   map[string]*login
	public   []string
	limited  bool
	requests []Request

	tokensNeedLogin bool
}

// Request is one request for a manifest, a blob or a token.
type Request struct {
	// User is the name that the client gave, whether or not its login was accepted.
	User string
	// Repository is empty in a request for a token.
	Repository string
	// Reference is the tag or digest of a manifest. It is empty in other requests.
	Reference string
	// Host is the name under which the client reached the registry.
	Host   string
	Status int
}

// Start starts a registry that holds no image and knows no login.
func Start(opts Options) (*Registry, error) {
	r := &Registry{
		auth:    cmp.Or(opts.Auth, Basic),
		ca:      opts.CA,
		apiRoot: strings.TrimSuffix(cmp.Or(opts.APIRoot, "/v2"), "/"),
		store:   registry.New(registry.Logger(log.New(io.Discard, "", 0))),
		routes:  http.NewServeMux(),
		tokens:  map[string]*login{},
	}
	r.routes.HandleFunc(r.apiRoot+"/", r.serveAPI)
	r.routes.HandleFunc(tokenPath, r.serveToken)

	var err error
	if r.ca == nil {
		if r.ca, err = NewCA(); err != nil {
			return nil, err
		}
	}
	if !opts.PlainHTTP {
		cert, err := r.ca.Issue(opts.Names...)
		if err != nil {
			return nil, err
		}
		r.tls = &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
		if opts.ClientCA != nil {
			r.tls.ClientAuth, r.tls.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
			r.tls.ClientCAs.AppendCertsFromPEM(opts.ClientCA.PEM())
		}
	}
	listener := opts.Listener
	if listener == nil {
		if listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0"); err != nil {
			return nil, fmt.Errorf("starting the registry: %w", err)
		}
	}
	r.addr = listener.Addr()
	r.serve(listener)
	return r, nil
}

func (r *Registry) serve(listener net.Listener) {
	if r.tls != nil {
		listener = tls.NewListener(listener, r.tls)
	}
	// Failed handshakes are what many tests provoke, so they are not logged.
	server := &http.Server{Handler: r.routes, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	r.server = server
	go func() { _ = server.Serve(listener) }()
}

// Addr returns the host and port on which the registry listens.
func (r *Registry) Addr() string { return r.addr.String() }

// CA returns the authority that signed the registry's certificate.
func (r *Registry) CA() *CA { return r.ca }

// Handle serves a further endpoint, such as a cloud's token exchange, with no login asked.
func (r *Registry) Handle(pattern string, handler http.Handler) { r.routes.Handle(pattern, handler) }

// Close stops the registry and drops its connections. Images and logins stay for Reopen.
func (r *Registry) Close() {
	r.mu.Lock()
	server := r.server
	r.server = nil
	r.mu.Unlock()
	if server != nil {
		_ = server.Close()
	}
}

// Reopen starts a closed registry again on the same address.
func (r *Registry) Reopen() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server != nil {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), r.addr.Network(), r.addr.String())
	if err != nil {
		return fmt.Errorf("reopening the registry: %w", err)
	}
	r.serve(listener)
	return nil
}

// RateLimit makes the registry answer every request for a manifest with 429, or stop doing so.
func (r *Registry) RateLimit(on bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.limited = on
}

// Requests returns every request so far, oldest first.
func (r *Registry) Requests() []Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]Request(nil), r.requests...)
}

// Pulls returns the requests for a manifest of the repository that succeeded, oldest first.
func (r *Registry) Pulls(repository string) []Request {
	var pulls []Request
	for _, req := range r.Requests() {
		if req.Repository == repository && req.Reference != "" && req.Status == http.StatusOK {
			pulls = append(pulls, req)
		}
	}
	return pulls
}

func (r *Registry) serveAPI(w http.ResponseWriter, req *http.Request) {
	path := strings.TrimPrefix(req.URL.Path, r.apiRoot)
	entry := Request{Host: req.Host}
	entry.Repository, entry.Reference = splitPath(path)

	r.mu.Lock()
	user, who := r.identify(req)
	refusal := r.refusal(who, entry)
	r.mu.Unlock()

	entry.User = user
	w = &recorder{ResponseWriter: w, registry: r, entry: entry}
	switch {
	case refusal == http.StatusUnauthorized:
		r.challenge(w, req, entry.Repository)
	case refusal == http.StatusForbidden:
		writeError(w, refusal, "DENIED", "requested access to the resource is denied")
	case refusal == http.StatusTooManyRequests:
		writeError(w, refusal, "TOOMANYREQUESTS", "You have reached your pull rate limit.")
	case req.Method != http.MethodGet && req.Method != http.MethodHead:
		writeError(w, http.StatusMethodNotAllowed, "UNSUPPORTED", "this registry is read-only")
	default:
		req = req.Clone(req.Context())
		req.URL.Path = "/v2" + path
		r.store.ServeHTTP(w, req)
	}
}

func splitPath(path string) (repository, reference string) {
	parts := strings.Split(strings.Trim(path, "/"), "/")
	if len(parts) < 3 {
		return "", ""
	}
	kind := len(parts) - 2
	if parts[kind] == "manifests" {
		reference = parts[kind+1]
	}
	return strings.Join(parts[:kind], "/"), reference
}

func writeError(w http.ResponseWriter, status int, code, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, `{"errors":[{"code":%q,"message":%q}]}`, code, message)
}

// recorder notes a request before its answer leaves, so a client that has the answer finds it noted.
type recorder struct {
	http.ResponseWriter
	registry *Registry
	entry    Request
}

func (w *recorder) WriteHeader(status int) {
	w.entry.Status = status
	w.registry.mu.Lock()
	w.registry.requests = append(w.registry.requests, w.entry)
	w.registry.mu.Unlock()
	w.ResponseWriter.WriteHeader(status)
}

package testregistry

import (
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"sync"
)

// Proxy is an HTTP proxy on loopback that demands a login, and reaches only the servers that it is told of.
type Proxy struct {
	server *httptest.Server

	mu     sync.Mutex
	login  string
	routes map[string]string
	asked  []string
}

// StartProxy starts a proxy that knows no login and no server.
func StartProxy() *Proxy {
	p := &Proxy{routes: map[string]string{}}
	p.server = httptest.NewServer(http.HandlerFunc(p.serve))
	return p
}

// Addr returns the host and port on which the proxy listens.
func (p *Proxy) Addr() string { return p.server.Listener.Addr().String() }

// Close stops the proxy.
func (p *Proxy) Close() { p.server.Close() }

// SetLogin replaces the one login that the proxy accepts.
func (p *Proxy) SetLogin(user, password string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.login = "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

// Route sends the requests for an address, which has a port unless it is for plain HTTP, to a server of the test.
func (p *Proxy) Route(address, server string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.routes[address] = server
}

// Asked returns each address that the proxy has been asked for, with a login or without.
func (p *Proxy) Asked() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(p.asked)))
}

func (p *Proxy) serve(w http.ResponseWriter, req *http.Request) {
	p.mu.Lock()
	p.asked = append(p.asked, req.Host)
	server, loggedIn := p.routes[req.Host], p.login != "" && req.Header.Get("Proxy-Authorization") == p.login
	p.mu.Unlock()
	switch {
	case !loggedIn:
		w.Header().Set("Proxy-Authenticate", `Basic realm="proxy"`)
		w.WriteHeader(http.StatusProxyAuthRequired)
	case server == "":
		w.WriteHeader(http.StatusBadGateway)
	case req.Method == http.MethodConnect:
		tunnel(w, req, server)
	default:
		(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Host = server }, Transport: &http.Transport{}}).ServeHTTP(w, req)
	}
}

func tunnel(w http.ResponseWriter, req *http.Request, server string) {
	upstream, err := new(net.Dialer).DialContext(req.Context(), "tcp", server)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	client, _, err := http.NewResponseController(w).Hijack()
	if err == nil {
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(client, upstream)
			_ = client.Close()
		}()
		_, _ = io.Copy(upstream, client)
	}
	_ = upstream.Close()
}

// Package testkeystone runs OpenStack's real identity service on loopback. Each test gets a domain of its own, and a
// front with TLS from a private certificate authority, which shows and can fail that test's requests.
package testkeystone

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/tidwall/gjson"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// Keystone is one test's view of the service. What the test does through its methods is not seen at the front.
type Keystone struct {
	// URL is the auth_url, and CA the PEM certificate that verifies it.
	URL string
	CA  []byte
	// Domain holds the test's users and its project, whose name is "web".
	DomainID, DomainName, ProjectID string

	t     testing.TB
	admin *gophercloud.ServiceClient

	mu        sync.Mutex
	requests  [][]byte
	intercept func(*http.Request) (status int)
}

// Start skips the test under -short, and treats a machine that cannot run Keystone as programs.Unavailable does.
func Start(t testing.TB) *Keystone {
	t.Helper()
	programs.SkipIfShort(t)
	address, err := process()
	if errors.Is(err, errUnavailable) {
		programs.Unavailable(t, "%v", err)
	}
	k := &Keystone{t: t}
	k.must(err)
	k.addDomain(address.String() + "/v3/")

	ca, err := testregistry.NewCA()
	k.must(err)
	certificate, err := ca.Issue()
	k.must(err)
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(address) }, ErrorLog: log.New(io.Discard, "", 0)}
	front := httptest.NewUnstartedServer(k.watched(proxy))
	front.TLS, front.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{certificate}}, proxy.ErrorLog
	front.StartTLS()
	t.Cleanup(front.Close)
	k.URL, k.CA = front.URL+"/v3", ca.PEM()
	return k
}

func (k *Keystone) must(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatalf("the test Keystone: %v", err)
	}
}

// Intercept has f called before each request is passed on. A status other than 0 is answered in Keystone's place.
func (k *Keystone) Intercept(f func(*http.Request) (status int)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.intercept = f
}

func (k *Keystone) watched(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		k.mu.Lock()
		if r.URL.Path == "/v3/auth/tokens" {
			k.requests = append(k.requests, body)
		}
		intercept := k.intercept
		k.mu.Unlock()
		if intercept != nil {
			if status := intercept(r); status != 0 {
				w.WriteHeader(status)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// Requests returns the bodies of all token requests so far.
func (k *Keystone) Requests() [][]byte {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.requests)
}

// Attempts returns how many requests carried that secret.
func (k *Keystone) Attempts(secret string) int {
	return len(slices.DeleteFunc(k.Requests(), func(body []byte) bool { return secretOf(body) != secret }))
}

func secretOf(body []byte) string {
	identity := gjson.GetBytes(body, "auth.identity")
	if identity.Get("methods.0").String() == "password" {
		return identity.Get("password.user.password").String()
	}
	return identity.Get("application_credential.secret").String()
}

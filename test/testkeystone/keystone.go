// Package testkeystone is a stand-in for OpenStack's identity service, on loopback and behind a private
// certificate authority. Use it to see which logins a program tries.
package testkeystone

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// Keystone issues a token for any user who has one of its secrets.
type Keystone struct {
	// URL is the auth_url, and CA the PEM certificate that verifies it.
	URL string
	CA  []byte

	server   *httptest.Server
	mu       sync.Mutex
	secrets  []string
	requests [][]byte
}

// Start starts a Keystone that accepts these passwords and application credential secrets.
func Start(secrets ...string) (*Keystone, error) {
	ca, err := testregistry.NewCA()
	if err != nil {
		return nil, err
	}
	certificate, err := ca.Issue()
	if err != nil {
		return nil, err
	}
	k := &Keystone{CA: ca.PEM(), secrets: secrets}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v3/auth/tokens", k.issueToken)
	k.server = httptest.NewUnstartedServer(mux)
	k.server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	k.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	k.server.StartTLS()
	k.URL = k.server.URL + "/v3"
	return k, nil
}

// Close stops the server.
func (k *Keystone) Close() { k.server.Close() }

// Accept adds a secret.
func (k *Keystone) Accept(secret string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.secrets = append(k.secrets, secret)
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

func (k *Keystone) issueToken(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	k.mu.Lock()
	k.requests = append(k.requests, body)
	accepted := slices.Contains(k.secrets, secretOf(body))
	k.mu.Unlock()

	w.Header().Set("Content-Type", "application/json")
	if !accepted {
		w.Header().Set("WWW-Authenticate", `Keystone uri="`+k.URL+`"`)
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = io.WriteString(w, `{"error": {"code": 401, "title": "Unauthorized", "message": "Text of the stand-in."}}`)
		return
	}
	w.Header().Set("X-Subject-Token", "token")
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, `{"token": {"expires_at": "2999-01-01T00:00:00.000000Z", "catalog": []}}`)
}

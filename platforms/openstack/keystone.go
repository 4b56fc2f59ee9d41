package openstack

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/internal/platform"
)

// maxAnswer bounds the header and the body that are read from an address that a tenant chose.
const maxAnswer = 64 << 10

func (d *derivation) login() *platform.Login {
	c, secret := d.cloud, d.secret
	return &platform.Login{
		Digest: sha256.Sum256(fmt.Appendf(nil, "%q %q %t %q %q",
			c.authURL, c.tokenRequest(), c.insecure, c.ca, secret.Annotations[v1alpha1.RetryLoginAnnotation])),
		Try: c.try,
		Refusal: fmt.Sprintf(`Secret %s/%s, key %s: Keystone refused the login of the cloud %.64q, so it was not delivered. `+
			`Correct it. To have the same login tried again, run "kubectl annotate secret -n %[1]s %[2]s --overwrite %[5]s=$(date +%%s)".`,
			secret.Namespace, secret.Name, cloudsKey, c.name, v1alpha1.RetryLoginAnnotation),
	}
}

// try sends the request that the consumers will send. It follows no redirect, which would take the
// password to an address that clouds.yaml does not name.
func (c *cloud) try(ctx context.Context, dialer netguard.Dialer) platform.Answer {
	config := &tls.Config{InsecureSkipVerify: c.insecure, MinVersion: tls.VersionTLS12}
	if c.ca != nil {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(c.ca)
	}
	transport := dialer.Transport(config)
	transport.MaxResponseHeaderBytes = maxAnswer

	address := strings.TrimSuffix(strings.TrimRight(c.authURL, "/"), "/v3") + "/v3/auth/tokens?nocatalog"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(c.tokenRequest()))
	if err != nil {
		return platform.Unanswered
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "latchkey")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return platform.Unanswered
	}
	defer func() { _ = response.Body.Close() }()
	return c.judge(response)
}

// judge tells Keystone's own refusal from that of a gateway in front of it.
func (c *cloud) judge(response *http.Response) platform.Answer {
	switch response.StatusCode {
	case http.StatusOK, http.StatusCreated:
		if response.Header.Get("X-Subject-Token") != "" {
			return platform.Accepted
		}
	case http.StatusUnauthorized:
		if challenge := strings.ToLower(response.Header.Get("WWW-Authenticate")); challenge == "" || strings.HasPrefix(challenge, "keystone") {
			return platform.Refused
		}
	case http.StatusNotFound:
		// This is how Keystone answers for an application credential that was deleted or mistyped.
		body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
		if err == nil && c.credential.isSet() && bytes.Contains(bytes.ToLower(body), []byte("application credential")) {
			return platform.Refused
		}
	}
	return platform.Unanswered
}

// entity is a user, a project, a domain, a trust or an application credential in a token request.
type entity struct {
	ID       string  `json:"id,omitempty"`
	Name     string  `json:"name,omitempty"`
	Password string  `json:"password,omitempty"`
	Secret   string  `json:"secret,omitempty"`
	Domain   *entity `json:"domain,omitempty"`
	User     *entity `json:"user,omitempty"`
}

func entityOf(r, domain reference) *entity {
	if !r.isSet() {
		return nil
	}
	return &entity{ID: r.id, Name: r.name, Domain: entityOf(domain, reference{})}
}

func (l *login) tokenRequest() []byte {
	var auth struct {
		Identity struct {
			Methods    []string `json:"methods"`
			Password   *entity  `json:"password,omitempty"`
			Credential *entity  `json:"application_credential,omitempty"`
		} `json:"identity"`
		Scope struct {
			Project *entity `json:"project,omitempty"`
			Trust   *entity `json:"OS-TRUST:trust,omitempty"`
		} `json:"scope,omitzero"`
	}
	user := entityOf(l.user, l.userDomain)
	if l.credential.isSet() {
		auth.Identity.Methods = []string{"application_credential"}
		auth.Identity.Credential = &entity{ID: l.credential.id, Name: l.credential.name, Secret: l.credentialSecret, User: user}
	} else {
		user.Password = l.password
		auth.Identity.Methods, auth.Identity.Password = []string{"password"}, &entity{User: user}
	}
	auth.Scope.Project = entityOf(l.project, l.projectDomain)
	auth.Scope.Trust = entityOf(reference{id: l.trustID}, reference{})
	// Nested strings always encode.
	body, _ := json.Marshal(map[string]any{"auth": auth})
	return body
}

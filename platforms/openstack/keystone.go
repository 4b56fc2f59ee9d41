package openstack

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/internal/platform"
)

// These bound what is read from an address that a tenant chose: a header or the answer to a login, and a list.
const (
	maxAnswer = 64 << 10
	maxList   = 8 << 20
)

// Login implements platform.Account.
func (a *account) Login() *platform.Login {
	c, secret := a.cloud, a.secret
	login := &platform.Login{
		Digest: sha256.Sum256(fmt.Appendf(nil, "%q %q %t %q %q",
			c.authURL, c.tokenRequest(), c.insecure, c.ca, secret.Annotations[v1alpha1.RetryLoginAnnotation])),
		Try: func(ctx context.Context, dialer netguard.Dialer) platform.Answer {
			_, answer := c.signIn(ctx, dialer)
			return answer
		},
		Refusal: fmt.Sprintf(`Secret %s/%s, key %s: Keystone refused the login of the cloud %.64q, so it was not delivered. `+
			`Correct it. To have the same login tried again, run "kubectl annotate secret -n %[1]s %[2]s --overwrite %[5]s=$(date +%%s)".`,
			secret.Namespace, secret.Name, cloudsKey, c.name, v1alpha1.RetryLoginAnnotation),
	}
	if c.credential.isSet() {
		login.Expiry = a.expiry
	}
	return login
}

// session is a login that Keystone has accepted.
type session struct {
	client *gophercloud.ServiceClient
	Token  struct {
		User, Project entity
		Roles         []entity
		Credential    *struct {
			ID         string
			Restricted bool
		} `json:"application_credential"`
	}
}

// Restricted reports whether the login is an application credential that may not make others.
func (s *session) Restricted() bool {
	return s.Token.Credential != nil && s.Token.Credential.Restricted
}

// roleID returns "" for a role that the login lacks. Keystone ignores the case of a role's name.
func (s *session) roleID(name string) string {
	for _, role := range s.Token.Roles {
		if strings.EqualFold(role.Name, name) {
			return role.ID
		}
	}
	return ""
}

func (a *account) session(ctx context.Context, dialer netguard.Dialer) (*session, error) {
	switch s, answer := a.cloud.signIn(ctx, dialer); {
	case answer == platform.Refused:
		return nil, platform.ErrRefused
	case answer == platform.Failing:
		return nil, errors.New("the answer of Keystone is a server error. Latchkey tries again; if this lasts, read Keystone's log")
	case answer != platform.Accepted || s.Token.User.ID == "":
		return nil, a.unanswered()
	default:
		return s, nil
	}
}

// expiry reads the record that an application credential has of itself.
func (a *account) expiry(ctx context.Context, dialer netguard.Dialer) (expires time.Time, ok bool) {
	s, err := a.session(ctx, dialer)
	if err != nil || s.Token.Credential == nil {
		return expires, false
	}
	own, err := applicationcredentials.Get(ctx, s.client, s.Token.User.ID, s.Token.Credential.ID).Extract()
	if err != nil || own == nil {
		return expires, false
	}
	return own.ExpiresAt, true
}

// bounded keeps requests on one host, and reads no answer past a limit.
type bounded struct {
	http.RoundTripper
	host string
}

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	// A list's link to its next page would take the token along.
	if request.URL.Host != b.host {
		return nil, errors.New("the request would leave Keystone")
	}
	response, err := b.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxList)
	}
	return response, err
}

// signIn sends the request that the consumers will send. It follows no redirect, which would take the
// password to an address that clouds.yaml does not name.
func (c *cloud) signIn(ctx context.Context, dialer netguard.Dialer) (*session, platform.Answer) {
	config := &tls.Config{InsecureSkipVerify: c.insecure, MinVersion: tls.VersionTLS12}
	if c.ca != nil {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(c.ca)
	}
	transport := dialer.Transport(config)
	transport.MaxResponseHeaderBytes = maxAnswer

	root := strings.TrimSuffix(strings.TrimRight(c.authURL, "/"), "/v3") + "/v3/"
	// checkAuthURL has parsed it.
	address, _ := url.Parse(root)
	provider := &gophercloud.ProviderClient{HTTPClient: http.Client{
		Transport: bounded{transport, address.Host}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	provider.UserAgent.Prepend("latchkey")
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, root+"auth/tokens?nocatalog", bytes.NewReader(c.tokenRequest()))
	if err != nil {
		return nil, platform.Unanswered
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "latchkey")
	response, err := provider.HTTPClient.Do(request)
	if err != nil {
		return nil, platform.Unanswered
	}
	defer func() { _ = response.Body.Close() }()

	// An answer that is cut short or is no JSON gives a session without a user.
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	s := &session{client: &gophercloud.ServiceClient{ProviderClient: provider, Endpoint: root}}
	_ = json.Unmarshal(body, s)
	provider.SetToken(response.Header.Get("X-Subject-Token"))
	return s, c.judge(response, body)
}

// judge tells Keystone's own refusal from that of a gateway in front of it.
func (c *cloud) judge(response *http.Response, body []byte) platform.Answer {
	switch status := response.StatusCode; {
	case status == http.StatusOK, status == http.StatusCreated:
		if response.Header.Get("X-Subject-Token") != "" {
			return platform.Accepted
		}
	case status == http.StatusUnauthorized:
		if challenge := strings.ToLower(response.Header.Get("WWW-Authenticate")); challenge == "" || strings.HasPrefix(challenge, "keystone") {
			return platform.Refused
		}
	case status == http.StatusNotFound:
		// This is how Keystone answers for an application credential that was deleted or mistyped.
		if c.credential.isSet() && bytes.Contains(bytes.ToLower(body), []byte("application credential")) {
			return platform.Refused
		}
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests:
		return platform.Failing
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

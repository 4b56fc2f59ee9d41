package openstack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

const (
	defaultRole          = "member"
	defaultLifetimeHours = 720
)

func rolesOf(wanted *v1alpha1.ApplicationCredential) []string {
	if len(wanted.Roles) == 0 {
		return []string{defaultRole}
	}
	roles := make([]string, len(wanted.Roles))
	for i, role := range wanted.Roles {
		roles[i] = strings.TrimSpace(string(role))
	}
	return roles
}

func (d *derivation) minting() *platform.Minting {
	wanted, scope := d.settings.ApplicationCredential, d.cloud.login
	scope.password, scope.credentialSecret = "", ""
	return &platform.Minting{
		Account: d.account, Roles: rolesOf(wanted), Lifetime: time.Duration(cmp.Or(wanted.LifetimeHours, defaultLifetimeHours)) * time.Hour,
		Scope:  fmt.Sprintf("%q %q", d.cloud.authURL, scope),
		Config: func(c platform.Credential) (*platform.CloudConfig, error) { return d.with(c).config() },
	}
}

// with returns the derivation with a minted credential in place of the source's login.
func (d *derivation) with(c platform.Credential) *derivation {
	own, minted := *d, *d.cloud
	minted.login = login{credential: reference{id: c.ID}, credentialSecret: c.Secret}
	own.account = &account{locator: d.locator, secret: d.secret, cloud: &minted}
	return &own
}

// Account implements platform.Minter. A tenant can edit the locator, so it leads only where a variable could.
func (Platform) Account(ctx context.Context, namespace, text string, reader client.Reader) (platform.Account, error) {
	var at locator
	if json.Unmarshal([]byte(text), &at) != nil || at.Cloud == "" {
		return nil, problem.New(v1alpha1.SourceInvalidReason, "The record of the source that minted the Cluster's credential is damaged.")
	}
	// An owner who has withdrawn the consent to mint still wants the credentials revoked.
	return at.read(ctx, reader, namespace, "the Cluster's credential", func(identityTerms) error { return nil })
}

// Locator implements platform.Account.
func (a *account) Locator() string {
	// Strings always encode.
	text, _ := json.Marshal(a.locator) //nolint:errchkjson
	return string(text)
}

// Mint implements platform.Account.
func (a *account) Mint(ctx context.Context, dialer netguard.Dialer, name string, roles []string, expires time.Time) (made platform.Credential, err error) {
	s, err := a.session(ctx, dialer)
	switch {
	case err != nil:
		return made, err
	case s.Restricted():
		return made, a.cannot("is a restricted application credential, which may not make others. Use a password, or an unrestricted one")
	case s.Token.Project.ID == "":
		return made, a.cannot("has no project. Add project_id")
	}
	// Without roles, Keystone would give the credential all of the user's.
	options := applicationcredentials.CreateOpts{Name: name, Description: "Made, rotated and revoked by Latchkey.", ExpiresAt: &expires}
	for _, role := range roles {
		id := s.roleID(role)
		if id == "" {
			return made, a.cannot(fmt.Sprintf("lacks the role %.64q in its project. Grant it, or correct cloudConfig.applicationCredential.roles", role))
		}
		options.Roles = append(options.Roles, applicationcredentials.Role{ID: id})
	}
	if err := s.delete(ctx, func(c *applicationcredentials.ApplicationCredential) bool { return c.Name == name }); err != nil {
		return made, a.explain(err)
	}
	c, err := applicationcredentials.Create(ctx, s.client, s.Token.User.ID, options).Extract()
	switch {
	case err != nil:
		return made, a.explain(err)
	case c == nil || c.ID == "" || c.Secret == "" || len(c.ID+c.Secret) > maxValue || !writable(c.ID+c.Secret):
		return made, errors.New("the answer of Keystone holds no credential. Check auth_url")
	}
	return platform.Credential{Name: name, ID: c.ID, Secret: c.Secret, User: s.Token.User.ID, Expires: expires}, nil
}

// Revoke implements platform.Account.
func (a *account) Revoke(ctx context.Context, dialer netguard.Dialer, prefix, keep string) (user string, err error) {
	s, err := a.session(ctx, dialer)
	if err != nil {
		return "", err
	}
	return s.Token.User.ID, a.explain(s.delete(ctx, func(c *applicationcredentials.ApplicationCredential) bool {
		return strings.HasPrefix(c.Name, prefix) && c.ID != keep
	}))
}

func (s *session) delete(ctx context.Context, selects func(*applicationcredentials.ApplicationCredential) bool) error {
	pages, err := applicationcredentials.List(s.client, s.Token.User.ID, nil).AllPages(ctx)
	if err != nil {
		return err
	}
	all, err := applicationcredentials.ExtractApplicationCredentials(pages)
	for i := 0; i < len(all) && err == nil; i++ {
		if selects(&all[i]) {
			err = applicationcredentials.Delete(ctx, s.client, s.Token.User.ID, all[i].ID).ExtractErr()
		}
	}
	return err
}

func (a *account) cannot(why string) error {
	return fmt.Errorf("the login of the cloud %.64q in Secret %s %s", a.cloud.name, client.ObjectKeyFromObject(a.secret), why)
}

func (a *account) unanswered() error {
	return a.cannot("gets no answer from Keystone. Check the management cluster's way there, and the Secret's cacert")
}

// explain never quotes the answer, which comes from an address that a tenant may have chosen.
func (a *account) explain(err error) error {
	answer, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	switch {
	case err == nil:
		return nil
	case !ok:
		return a.unanswered()
	case answer.Actual == http.StatusForbidden && strings.Contains(string(answer.Body), "maximum"):
		return a.cannot("has reached Keystone's user_limit for application credentials. Delete some, or have the limit raised: a rotation needs two for each Cluster")
	case answer.Actual == http.StatusForbidden:
		return a.cannot("may not manage application credentials, as a trust or a restricted credential may not. Use a password, or ask the cloud's operator about its policy")
	}
	return fmt.Errorf("the answer of Keystone has the status %d. Latchkey tries again; if this lasts, read Keystone's log", answer.Actual)
}

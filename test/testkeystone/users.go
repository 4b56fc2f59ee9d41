package testkeystone

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/domains"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/trusts"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
)

// Credential is an application credential. Only a new one shows its secret.
type Credential = applicationcredentials.ApplicationCredential

// signIn returns a client with the login's token.
func signIn(endpoint string, login *tokens.AuthOptions) (*gophercloud.ServiceClient, tokens.CreateResult) {
	client := &gophercloud.ServiceClient{ProviderClient: &gophercloud.ProviderClient{}, Endpoint: endpoint}
	result := tokens.Create(context.Background(), client, login)
	client.SetToken(result.Header.Get("X-Subject-Token"))
	return client, result
}

func (k *Keystone) addDomain(endpoint string) {
	admin, result := signIn(endpoint, &tokens.AuthOptions{
		Username: "admin", Password: "admin", DomainID: "default", Scope: tokens.Scope{ProjectName: "admin", DomainID: "default"},
	})
	k.must(result.Err)
	domain, err := domains.Create(k.t.Context(), admin, domains.CreateOpts{Name: "test-" + rand.Text()}).Extract()
	k.must(err)
	project, err := projects.Create(k.t.Context(), admin, projects.CreateOpts{Name: "web", DomainID: domain.ID}).Extract()
	k.must(err)
	k.admin, k.DomainID, k.DomainName, k.ProjectID = admin, domain.ID, domain.Name, project.ID
}

// User has the roles admin and member in the test's project, which is its default. Keystone adds reader to member.
type User struct {
	ID, Name, Password string

	k *Keystone
}

// AddUser adds a user to the test's domain.
func (k *Keystone) AddUser(name, password string) *User {
	k.t.Helper()
	user, err := users.Create(k.t.Context(), k.admin, users.CreateOpts{Name: name, Password: password, DomainID: k.DomainID, DefaultProjectID: k.ProjectID}).Extract()
	k.must(err)
	u := &User{ID: user.ID, Name: name, Password: password, k: k}
	k.Grant(u)
	return u
}

// Grant gives a user of any domain its roles in this test's project.
func (k *Keystone) Grant(user *User) {
	k.t.Helper()
	ctx := k.t.Context()
	pages, err := roles.List(k.admin, nil).AllPages(ctx)
	k.must(err)
	all, err := roles.ExtractRoles(pages)
	k.must(err)
	for _, role := range all {
		if role.Name == "admin" || role.Name == "member" {
			k.must(roles.Assign(ctx, k.admin, role.ID, roles.AssignOpts{UserID: user.ID, ProjectID: k.ProjectID}).Err)
		}
	}
}

// Auth returns the auth block of a clouds.yaml for the user, with any password.
func (u *User) Auth(password string) string {
	return fmt.Sprintf("{auth_url: %q, user_id: %q, password: %q, project_id: %q}", u.k.URL, u.ID, password, u.k.ProjectID)
}

// SetPassword waits for the next second, since Keystone revokes the user's tokens up to the end of this one.
func (u *User) SetPassword(password string) {
	u.k.t.Helper()
	u.k.must(users.Update(u.k.t.Context(), u.k.admin, u.ID, users.UpdateOpts{Password: password}).Err)
	u.Password = password
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
}

func (u *User) client() *gophercloud.ServiceClient {
	u.k.t.Helper()
	client, result := signIn(u.k.admin.Endpoint, &tokens.AuthOptions{UserID: u.ID, Password: u.Password, Scope: tokens.Scope{ProjectID: u.k.ProjectID}})
	u.k.must(result.Err)
	return client
}

// AddCredential makes a restricted application credential, as the user would by hand. The expiry may be nil.
func (u *User) AddCredential(name, secret string, expires *time.Time) *Credential {
	u.k.t.Helper()
	made, err := applicationcredentials.Create(u.k.t.Context(), u.client(), u.ID, applicationcredentials.CreateOpts{Name: name, Secret: secret, ExpiresAt: expires}).Extract()
	u.k.must(err)
	return made
}

// Credentials lists the user's application credentials.
func (u *User) Credentials() []Credential {
	u.k.t.Helper()
	pages, err := applicationcredentials.List(u.k.admin, u.ID, nil).AllPages(u.k.t.Context())
	u.k.must(err)
	all, err := applicationcredentials.ExtractApplicationCredentials(pages)
	u.k.must(err)
	return all
}

// DeleteCredential deletes one of the user's application credentials.
func (u *User) DeleteCredential(id string) {
	u.k.t.Helper()
	u.k.must(applicationcredentials.Delete(u.k.t.Context(), u.k.admin, u.ID, id).Err)
}

// Trust lets another user act as a member of the project, and returns the trust's ID.
func (u *User) Trust(trustee *User) string {
	u.k.t.Helper()
	trust, err := trusts.Create(u.k.t.Context(), u.client(), trusts.CreateOpts{
		TrustorUserID: u.ID, TrusteeUserID: trustee.ID, ProjectID: u.k.ProjectID, Roles: []trusts.Role{{Name: "member"}},
	}).Extract()
	u.k.must(err)
	return trust.ID
}

// Roles logs in with an application credential, and returns the sorted names of the roles that it gets.
func (k *Keystone) Roles(id, secret string) (names []string, err error) {
	_, result := signIn(k.admin.Endpoint, &tokens.AuthOptions{ApplicationCredentialID: id, ApplicationCredentialSecret: secret})
	all, err := result.ExtractRoles()
	for _, role := range all {
		names = append(names, role.Name)
	}
	slices.Sort(names)
	return names, err
}

// MintWith tries to make an application credential with one of the user's own.
func (u *User) MintWith(id, secret string) error {
	u.k.t.Helper()
	client, result := signIn(u.k.admin.Endpoint, &tokens.AuthOptions{ApplicationCredentialID: id, ApplicationCredentialSecret: secret})
	u.k.must(result.Err)
	return applicationcredentials.Create(u.k.t.Context(), client, u.ID, applicationcredentials.CreateOpts{Name: "offspring"}).Err
}

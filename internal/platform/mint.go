package platform

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/netguard"
)

// ErrRefused is in the error of an Account whose own login the cloud has refused.
var ErrRefused = errors.New("the cloud has refused the source's login")

// Minter is a CloudConfigurer whose cloud can give each Cluster a credential of its own.
type Minter interface {
	// Account returns the account that an Account.Locator names, for a Cluster in that namespace.
	Account(ctx context.Context, namespace, locator string, reader client.Reader) (Account, error)
}

// Account is a source's login, which makes and deletes credentials. Its errors are fit to show.
type Account interface {
	// Locator says where the login is kept. It holds no secret.
	Locator() string
	Login() *Login
	// Mint makes a credential, in place of any that has that name.
	Mint(ctx context.Context, dialer netguard.Dialer, name string, roles []string, expires time.Time) (Credential, error)
	// Revoke deletes the account's credentials whose names have the prefix, but for the one with that ID. It returns whose they were.
	Revoke(ctx context.Context, dialer netguard.Dialer, prefix, keep string) (user string, err error)
}

// Credential is one that was minted. It is stored.
type Credential struct {
	Name   string `json:"name"`
	ID     string `json:"id"`
	Secret string `json:"secret"`
	// User owns it.
	User    string    `json:"user"`
	Expires time.Time `json:"expires"`
}

// Minting stands for a config that needs a minted credential first.
type Minting struct {
	Account  Account
	Roles    []string
	Lifetime time.Duration
	// Scope changes when the source names another cloud, user or project, and not with its password.
	Scope string
	// Config returns the config with that credential in place of the source's login.
	Config func(Credential) (*CloudConfig, error)
}

package cloudconfig

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// cloudTimeout bounds one job at the cloud, which is a login and a few calls.
const cloudTimeout = 25 * time.Second

// minted is what a Cluster remembers of the credentials that were made for it.
//
// Each is named after the Cluster and its tag. So none needs a record of its own to be found and revoked,
// and a crash between making one and storing it loses nothing.
type minted struct {
	claim
	// Current is in the last good config. Terms is a digest of what it was made for, and Renew is when it is due.
	Current *platform.Credential `json:"current,omitempty"`
	Terms   string               `json:"terms,omitempty"`
	Renew   time.Time            `json:"renew,omitzero"`
	// Rotation is the value of the annotation that it answers.
	Rotation string `json:"rotation,omitempty"`
	// Pending is the name of one that is being made.
	Pending string `json:"pending,omitempty"`
	// Leftovers says that the accounts may have others than Current.
	Leftovers bool `json:"leftovers,omitempty"`
	// Holders is nil unless pods may have read one of those. It has the pods' names by UID, for each workload Secret that has been replaced.
	Holders map[string]map[string]string `json:"holders,omitzero"`
	// OldExpires is when the first of those ends.
	OldExpires time.Time `json:"oldExpires,omitzero"`
	// Stuck is when an earlier account first failed to revoke.
	Stuck time.Time `json:"stuck,omitzero"`
}

// prefix takes the Cluster's name from the Cluster and not from what a tenant can edit, so that it covers no other's credentials.
func (c *claim) prefix(object *clusterv1.Cluster) string {
	return "latchkey/" + object.Namespace + "/" + object.Name + "/" + c.Tag + "/"
}

func randomWord() string { return strings.ToLower(rand.Text()[:12]) }

// replace notes that the workload cluster is about to get another login than the current credential.
func (m *minted) replace(next *platform.Credential) {
	if m.Current != nil || m.Holders != nil {
		m.Holders = map[string]map[string]string{}
	}
	if m.Current != nil {
		m.OldExpires = earlier(m.OldExpires, m.Current.Expires)
	}
	m.Current, m.Pending, m.Leftovers = next, "", true
}

// mint returns the config with the Cluster's own credential, and makes a new one if that is due. If that fails
// while the current one still fits, it returns the config beside the error.
func (r *reconciler) mint(ctx context.Context, s *stored, minting *platform.Minting, verify bool) (config *platform.CloudConfig, err error) {
	if s.Minted == nil {
		s.Minted = &minted{claim: claim{Tag: randomWord()}}
	}
	m, roles := s.Minted, slices.Sorted(slices.Values(minting.Roles))
	m.Ending = time.Time{}
	terms := s.digest(fmt.Appendf(nil, "%q %q %s", minting.Scope, roles, minting.Lifetime))
	rotation := s.pass.Cluster.Annotations[v1alpha1.RotateCredentialAnnotation]
	why := ""
	if m.Current != nil && m.Terms == terms {
		if config, err = minting.Config(*m.Current); err != nil {
			return nil, err
		}
		switch {
		case r.logins.ask(ctx, config.Login) == platform.Refused:
			why = "The cloud no longer accepts the Cluster's credential. "
			m.Current.Expires = earlier(m.Current.Expires, s.pass.Now.UTC().Truncate(time.Second))
			m.Renew = earlier(m.Renew, m.Current.Expires)
		case s.pass.Now.Before(m.Renew) && (rotation == m.Rotation || rotation == ""):
			m.Pending, m.Accounts = "", withLast(m.Accounts, minting.Account.Locator(), m.Leftovers)
			if err := s.saveClaim(ctx); err != nil || !verify {
				s.Login.Expires, s.Login.Dated = time.Time{}, false
				return config, err
			}
			return config, r.checkSource(ctx, s, minting.Account.Login())
		}
	}

	made, err := r.makeCredential(ctx, s, minting, terms+rotation)
	if fault := problem.As(err); fault != nil {
		return config, problem.New(fault.Reason, "%s%s%s", why, fault.Message, s.describeExpiry())
	} else if err != nil {
		return config, err
	}
	if !slices.Contains(m.Users, made.User) {
		m.Users = append(m.Users, made.User)
	}
	m.replace(&made)
	m.Terms, m.Rotation, m.Renew = terms, rotation, made.Expires.Add(-minting.Lifetime/2)
	s.pass.Event(s.pass.Cluster, corev1.EventTypeNormal, "CloudCredentialMinted", "Mint", why+"Made the application credential "+made.Name+".")
	return minting.Config(made)
}

// checkSource shows a source that has gone bad now, and not when the credential is due. A refusal of a login that
// has worked is not recorded, since an account that was locked for a while must not stop rotations for good.
func (r *reconciler) checkSource(ctx context.Context, s *stored, login *platform.Login) error {
	if err := r.logins.admit(ctx, s, login); err != nil {
		return err
	}
	if r.logins.ask(ctx, login) == platform.Refused {
		return refusal(login)
	}
	r.logins.date(ctx, s, login)
	return nil
}

// withLast makes the locator the last of the accounts. The others stay only while they may have credentials.
func withLast(accounts []string, locator string, keep bool) []string {
	if !keep {
		accounts = nil
	}
	return append(slices.DeleteFunc(slices.Clone(accounts), func(other string) bool { return other == locator }), locator)
}

// makeCredential makes a credential and tries it. All that is needed to revoke it is on record first.
func (r *reconciler) makeCredential(ctx context.Context, s *stored, minting *platform.Minting, attempt string) (made platform.Credential, err error) {
	m := s.Minted
	if err := r.logins.admit(ctx, s, minting.Account.Login()); err != nil {
		return made, err
	}
	m.Accounts, m.Leftovers = withLast(m.Accounts, minting.Account.Locator(), true), true
	m.Pending = cmp.Or(m.Pending, m.prefix(s.pass.Cluster)+randomWord())
	if err := s.saveClaim(ctx); err != nil {
		return made, err
	}
	err = r.atCloud(ctx, s, minting.Account, "mint "+attempt, func(ctx context.Context) (err error) {
		if made, err = minting.Account.Mint(ctx, r.logins.dialer, m.Pending, minting.Roles, s.pass.Now.Add(minting.Lifetime).UTC().Truncate(time.Second)); err != nil {
			return err
		}
		config, err := minting.Config(made)
		if err == nil && r.logins.try(ctx, config.Login) != platform.Accepted {
			err = errors.New("the cloud has not accepted the new credential, so it is not delivered. If this lasts, read the cloud's log")
		}
		return err
	})
	return made, err
}

// atCloud runs a job with the source's login. A refusal is not repeated, since it counts towards a lockout,
// and any other failure only after a while.
func (r *reconciler) atCloud(ctx context.Context, s *stored, account platform.Account, name string, job func(context.Context) error) error {
	login := account.Login()
	key := fmt.Sprint(s.pass.Key, name, login.Digest)
	if failure, ok := r.failures.Get(key); ok {
		return failure.(error)
	}
	if r.logins.isRefused(s, login) {
		return refusal(login)
	}
	defer reconcile.Outside(ctx)()
	ctx, cancel := context.WithTimeout(ctx, cloudTimeout)
	defer cancel()
	err := job(ctx)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, platform.ErrRefused):
		r.logins.refuse(s, login)
		return refusal(login)
	case strings.HasPrefix(name, "mint"):
		err = problem.New(v1alpha1.MintingFailedReason, "The Cluster cannot get a credential of its own: %v.", err)
	default:
		err = problem.New(v1alpha1.RevocationFailedReason, "An old application credential cannot be revoked: %v.", err)
	}
	r.failures.Set(key, err, r.logins.retryAfter)
	return err
}

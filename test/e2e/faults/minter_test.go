package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	cpo "k8s.io/cloud-provider-openstack/pkg/client"
	occm "k8s.io/cloud-provider-openstack/pkg/openstack"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testkeystone"
)

var errOrphans = errors.New("there are orphaned credentials")

// minter follows the application credentials of a member. They all belong to one user, since Latchkey
// cannot revoke those of a user whom the source has left.
type minter struct {
	*member
	audit    *audit
	keystone *testkeystone.Keystone
	user     *testkeystone.User

	rotations int
	// retired is the credential that was in use when the last rotation was asked for.
	retired string
	down    atomic.Bool
	// armed makes the next credential cost the leader its life, and made says that it has been created.
	armed, made atomic.Bool
}

func loginIn(data map[string][]byte) cpo.AuthOpts {
	// A config that cannot be read has no login.
	config, _ := occm.ReadConfig(bytes.NewReader(data["cloud.conf"]))
	return config.Global
}

func (m *minter) inUse(ctx context.Context) (cpo.AuthOpts, error) {
	data, err := m.delivered.read(ctx)
	return loginIn(data), err
}

// watch follows the workload cluster's Secret, and each of Latchkey's requests to Keystone.
func (m *minter) watch(replicas []*sandbox.Latchkey) {
	a, ctx, o := m.audit, m.audit.t.Context(), m.delivered
	observe(a, o.server, &corev1.SecretList{}, func(event watch.EventType, secret *corev1.Secret) {
		switch login := loginIn(secret.Data); {
		case login.Password != "":
			a.report(passwordCopied, "Secret %s holds it", o.key)
		case event == watch.Deleted, login.ApplicationCredentialSecret == "":
			a.report(outputLost, "the credential in Secret %s", o.key)
		default:
			sandbox.Plant(login.ApplicationCredentialSecret)
		}
	}, client.InNamespace(o.key.Namespace), client.MatchingFields{"metadata.name": o.key.Name})

	m.keystone.Intercept(func(r *http.Request) int {
		switch {
		case m.down.Load():
			a.note(keystoneMissed, time.Now().String())
			return http.StatusServiceUnavailable
		case r.Method == http.MethodDelete:
			m.seeRevocation(ctx, path.Base(r.URL.Path))
		case r.Method == http.MethodPost && path.Base(r.URL.Path) == "application_credentials":
			m.made.Store(m.armed.Load())
		case m.made.Swap(false):
			// Latchkey tries a new credential before it stores it, so Keystone alone knows of this one.
			if l := leader(ctx, replicas...); l != nil {
				m.armed.Store(false)
				l.Kill()
				a.note(mintCutShort, time.Now().String())
			}
		}
		return 0
	})
}

// seeRevocation shows any gap, since nothing else takes a valid credential away.
func (m *minter) seeRevocation(ctx context.Context, id string) {
	if login, err := m.inUse(ctx); err == nil && login.ApplicationCredentialID == id {
		m.audit.report(revokedInUse, "the credential %s", id)
	} else {
		m.audit.note(revoked, id)
	}
}

// converged returns nil if Keystone has one credential, which the workload cluster holds and which works.
func (m *minter) converged(ctx context.Context) error {
	login, err := m.inUse(ctx)
	if err != nil {
		return err
	}
	if login.ApplicationCredentialID == m.retired {
		return errors.New("the credential has not been rotated")
	}
	if all := m.user.Credentials(); len(all) > 1 {
		return fmt.Errorf("%w: Keystone has %d", errOrphans, len(all))
	}
	_, err = m.keystone.Roles(login.ApplicationCredentialID, login.ApplicationCredentialSecret)
	return err
}

func (m *minter) rotate(ctx context.Context, _ int) error {
	login, err := m.inUse(ctx)
	m.rotations, m.retired = m.rotations+1, login.ApplicationCredentialID
	return errors.Join(err, m.annotate(ctx, v1alpha1.RotateCredentialAnnotation, strconv.Itoa(m.rotations)))
}

func (m *minter) faults() []fault {
	return []fault{
		{name: "rotate " + m.Name + "'s credential", effects: []effect{revoked}, begin: m.rotate},
		{name: "change " + m.Name + "'s cloud password", begin: func(ctx context.Context, _ int) error {
			m.user.SetPassword(sandbox.Marker("keystone"))
			m.clouds.passwords[m.clouds.current] = m.user.Password
			return m.clouds.correct(ctx)
		}},
		{name: "kill the leader while it mints", long: true, effects: []effect{mintCutShort}, begin: func(ctx context.Context, pick int) error {
			m.armed.Store(true)
			return m.rotate(ctx, pick)
		}},
		{
			// Latchkey waits for a minute before it tries again.
			name: "cut Keystone during a rotation", long: true, effects: []effect{keystoneMissed},
			begin: func(ctx context.Context, pick int) error {
				m.down.Store(true)
				return m.rotate(ctx, pick)
			},
			end: func(context.Context) error { m.down.Store(false); return nil },
		},
	}
}

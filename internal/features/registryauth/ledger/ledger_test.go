package ledger

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

func windows() *topology.Pool {
	return &topology.Pool{OS: topology.Windows, Provider: topology.Kubeadm}
}

func settings(t *testing.T, password, sandboxImage string) *registry.Keyring {
	t.Helper()
	k, ok := registry.Decode(fmt.Appendf(nil, `{"logins": [{"host": "example.com", "username": "ann", "password": %q}], "sandboxImage": %q}`, password, sandboxImage))
	if !ok {
		t.Fatal("the settings do not decode")
	}
	return k
}

// offer is a pass that serves the settings.
func offer(secret *corev1.Secret, k *registry.Keyring, now time.Time) (*Ledger, revision.ID) {
	l := Open(secret)
	id := l.AddSettings(k, now)
	l.Offer("pool", revision.Traits{Shape: registry.Shape(windows())}, id)
	l.Advance(nil, now)
	l.Render(id, windows())
	l.Save()
	return Open(secret), id
}

var day = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestTheAgeOfLoginsSurvivesOtherChanges(t *testing.T) {
	secret := &corev1.Secret{}
	offer(secret, settings(t, "first", ""), day)
	if l, id := offer(secret, settings(t, "first", "example.com/pause:1"), day.Add(time.Hour)); !l.Revisions[id].LoginsSince.Equal(day) {
		t.Errorf("another sandbox image makes the logins date from %s", l.Revisions[id].LoginsSince)
	}
	if l, id := offer(secret, settings(t, "second", ""), day.Add(time.Hour)); l.Revisions[id].LoginsSince.Equal(day) {
		t.Error("a new password has the old one's age")
	}
}

func TestAnotherReleasesRenderingKeepsItsNameAndMakesNoRevision(t *testing.T) {
	secret := &corev1.Secret{}
	l, id := offer(secret, settings(t, "first", ""), day)
	l.Revisions[id].Bundles[registry.Shape(windows())] = []string{"earlier"}
	l.Save()

	l, again := offer(secret, settings(t, "first", ""), day)
	bundle, name := l.Render(again, windows())
	if again != id || name != "earlier" || l.Named("pool", "earlier") != id || l.Named("pool", l.Digest(bundle)) != id {
		t.Errorf("got the revision %s with the name %s, after %s", again, name, id)
	}
}

func TestADamagedLedgerOpensWithoutThePoolsThatItCannotVouchFor(t *testing.T) {
	for name, damage := range map[string]func(data map[string][]byte, id revision.ID){
		"nothing":         nil,
		"state cut short": func(data map[string][]byte, _ revision.ID) { data[stateKey] = data[stateKey][:20] },
		"null records": func(data map[string][]byte, _ revision.ID) {
			data[stateKey] = []byte(`{"pools":{"pool":null},"revisions":{"x":null}}`)
		},
		"settings missing": func(data map[string][]byte, id revision.ID) { delete(data, contentKey(id)) },
		"settings swapped": func(data map[string][]byte, id revision.ID) {
			data[contentKey(id)] = node.Pack(contentKey(id), []byte("{}"))
		},
	} {
		secret := &corev1.Secret{}
		_, id := offer(secret, settings(t, "first", ""), day)
		if damage != nil {
			damage(secret.Data, id)
		}
		if l := Open(secret); (l.Pools["pool"] != nil) != (damage == nil) {
			t.Errorf("%s: got %v", name, l.Pools)
		}
	}
}

// This is format 1 of a revision's settings. Were it to encode differently, an upgrade of Latchkey would make a revision.
func TestFormat1OfSettingsEncodesAsItWasStored(t *testing.T) {
	const stored = `{"logins":[{"host":"b.example.com","path":"/team","username":"ann","password":"p"},{"host":"a.example.com","identityToken":"t"}],` +
		`"mirrors":[{"registry":"docker.io","endpoints":[["https","a.example.com","/v2/hub"]],"only":true}],"cas":{"a.example.com":"Y2E="},"sandboxImage":"example.com/pause:1"}`
	if k, ok := registry.Decode([]byte(stored)); !ok || string(k.Encode()) != stored {
		t.Errorf("it does not come back: %t", ok)
	}
}

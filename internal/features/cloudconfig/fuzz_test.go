package cloudconfig

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/internal/platform"
)

// Whatever has become of the state and of the Cluster's claim, the next config is stored and found again, and the
// names that Latchkey would revoke are this Cluster's alone.
func FuzzState(f *testing.F) {
	const claimed = `"tag": "t", "accounts": ["{}"], "users": ["u"]`
	f.Add(`{"salt": "s", "minted": {`+claimed+`, "current": {"id": "i"}, "renew": "2030-01-01T00:00:00Z", "holders": {"a/b": {"uid": "pod"}}}}`, "{"+claimed+"}")
	f.Add(`{"salt": "s", "secrets": {"kube-system/cloud-config": {"cloud.conf": "gone"}}}`, `{"tag": "../other", "accounts": [""]}`)
	f.Add(`{"salt": "s", "deliveries": {"kube-system/cloud-config": {"stale": true}}, "refused": ["r"], "minted": {}}`, "{}")
	f.Add(`{"salt": "s", "minted": {"tag": "t", "current": {"id": "i"}, "leftovers": true}}`, "{"+claimed+"}")
	f.Add("null", "null")
	f.Fuzz(func(t *testing.T, text, annotation string) {
		b := newBed(t, minting)
		metav1.SetMetaDataAnnotation(&b.cluster.ObjectMeta, claimAnnotation, annotation)
		config := &platform.CloudConfig{}
		config.Put(defaultSecret, "cloud.conf", []byte("content"))
		reopen := func() *stored {
			s, err := open(t.Context(), b.pass())
			b.must(err)
			return s
		}
		s := reopen()
		s.accept(config)
		b.must(s.save(t.Context()))
		secret := b.get(b.management, derivedKey)
		secret.Data[stateKey] = []byte(text)
		b.must(b.management.Update(t.Context(), secret))

		s = reopen()
		if m := s.Minted; m != nil {
			if prefix := m.prefix(b.cluster); !strings.HasPrefix(prefix, "latchkey/team/demo/") {
				t.Errorf("it would revoke the names that start with %q", prefix)
			}
			// Revoking goes on with the last of them.
			if m.Current != nil && len(m.Accounts) == 0 {
				t.Error("it has a credential on record, but no account to revoke it with")
			}
		}
		s.accept(config)
		b.must(s.save(t.Context()))
		again := reopen()
		if got := again.contents(again.Secrets[defaultSecret.String()])["cloud.conf"]; string(got) != "content" || (again.Minted == nil) != (s.Minted == nil) {
			t.Errorf("the next pass finds %q and %+v", got, again.Minted)
		}
	})
}

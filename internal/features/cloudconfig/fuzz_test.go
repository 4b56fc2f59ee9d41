package cloudconfig

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/store"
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
	config := &platform.CloudConfig{}
	config.Put(defaultSecret, "cloud.conf", []byte("content"))
	// A bed is slow to make, and each input replaces all that the one before it has left.
	var b *bed
	reopen := func() *stored {
		s, err := open(b.Context(), b.pass())
		b.must(err)
		return s
	}
	f.Fuzz(func(t *testing.T, text, annotation string) {
		if b == nil {
			b = newBed(t, minting)
		}
		b.T = t
		metav1.SetMetaDataAnnotation(&b.cluster.ObjectMeta, claimAnnotation, annotation)
		b.must(store.Cloud.Write(t.Context(), b.management, b.cluster, func(secret *corev1.Secret) error {
			secret.Data = map[string][]byte{stateKey: []byte(text)}
			return nil
		}))

		s := reopen()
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

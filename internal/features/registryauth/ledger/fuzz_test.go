package ledger

import (
	"bytes"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// Whatever has become of the state, a pass over it leaves each pool with a revision, and the next pass reads it all.
func FuzzState(f *testing.F) {
	// OLD and NEW stand for the IDs of two revisions, which the fuzzer could not guess.
	const revisions = `"revisions": {"OLD": {"items": ["a"], "pulled": true, "content": {"o": "1"}}, "NEW": {"items": ["b"], `
	for _, seed := range []string{
		`{"pools": {"pool": {"latest": "NEW", "served": "OLD", "running": "OLD", "next": "NEW", "live": true, "checked": true}}, ` + revisions + `"canary": {"node": "n", "uid": "u"}}}}`,
		`{"pools": {"pool": {"latest": "NEW", "served": "NEW", "fallback": "OLD"}}, ` + revisions + `"rejection": {"by": "Machine", "changes": ["b"]}}}}`,
		`{"pools": {"gone": {"latest": "NEW", "served": "OLD", "gone": "2029-12-31T00:00:00Z"}}, "waits": {"pool": {"revision": "x"}}, ` + revisions + `"passed": {"windows": {"uid": "u"}}}}}`,
		`{"pools": {"pool": {"latest": "NEW", "served": "NEW", "withheld": true}}, ` + revisions + `"only": "x", "bundles": {"x": []}}}}`,
		`{"pools": {"pool": null}, "revisions": {"OLD": null}}`, "null", "",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, state []byte) {
		secret := &corev1.Secret{Data: map[string][]byte{store.SaltKey: []byte("salt")}}
		_, older := offer(secret, settings(t, "first", ""), day)
		_, newer := offer(secret, settings(t, "second", ""), day)
		secret.Data[stateKey] = bytes.ReplaceAll(bytes.ReplaceAll(state, []byte("OLD"), []byte(older)), []byte("NEW"), []byte(newer))

		l, now := Open(secret), day.Add(time.Hour)
		candidate := revision.Candidate{ID: l.AddSettings(settings(t, "second", ""), now), Content: revision.Content{"o": "2"}}
		admitted := l.Admit(map[string]revision.Candidate{"pool": candidate}, func(string) *revision.Wait { return nil })
		l.Offer("pool", revision.Traits{Shape: registry.Shape(windows()), Live: true, Checked: true}, admitted["pool"])
		l.Advance(&revision.Fleet{Nodes: []revision.Node{{Name: "n", UID: "u", Pool: "pool", OS: "windows", Checked: true, HasUpdater: true, Holds: older}}}, now)
		l.Hold()
		l.Standing([]string{"pool"}, "o", "2")
		if served := l.Pools["pool"].Served; served != older && served != newer {
			t.Fatalf("the pool is served %q", served)
		}
		l.Render(l.Pools["pool"].Served, windows())
		l.Save()

		saved := maps.Clone(secret.Data)
		if Open(secret).Save(); !maps.EqualFunc(secret.Data, saved, bytes.Equal) {
			t.Errorf("the next pass finds\n%s\nin place of\n%s", secret.Data[stateKey], saved[stateKey])
		}
	})
}

// A stored bundle becomes a revision only if that serves it unchanged.
func FuzzAddBundle(f *testing.F) {
	k, _ := registry.Decode([]byte(`{"logins": [{"host": "example.com", "username": "ann", "password": "first"}]}`))
	whole := k.Bundle(windows()).Encode()
	for _, seed := range [][]byte{whole, k.FirstReleaseBundle(windows()), whole[:len(whole)/2], []byte("latchkey-bundle 1 x\nfile -\nend\n"), nil} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		l := Open(&corev1.Secret{})
		if id := l.AddBundle(windows(), content, day); id != "" {
			if bundle, _ := l.Render(id, windows()); !bytes.Equal(bundle, content) {
				t.Errorf("it is served as %q", bundle)
			}
		}
	})
}

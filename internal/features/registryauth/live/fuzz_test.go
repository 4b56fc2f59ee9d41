package live

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/topology"
)

// The workload cluster's users can write the first release's ConfigMap. Nothing in it lets a revision skip its canary.
func FuzzRollout(f *testing.F) {
	// BUNDLE stands for the name of the bundle, which the fuzzer could not guess.
	for _, phase := range []string{"Trying", "Passed", "Rejected"} {
		f.Add(`{"attempt": "", "trials": {"windows/BUNDLE": {"phase": "` + phase + `", "node": "a", "uid": "u", "cause": "refused."}}}`)
	}
	f.Add(`{"trials": {"windows/BUNDLE": null}}`)
	f.Add("null")
	pool := &cluster.Pool{Pool: &topology.Pool{Kind: topology.MachineDeployment, Name: "windows", OS: topology.Windows, Provider: topology.Kubeadm}}
	traits := revision.Traits{Shape: registry.Shape(pool.Pool), Live: true, Checked: true}
	f.Fuzz(func(t *testing.T, state string) {
		l, now := ledger.Open(&corev1.Secret{}), time.Now()
		offer := func(password string) revision.ID {
			settings, _ := registry.Decode([]byte(`{"logins": [{"host": "example.com", "username": "ann", "password": "` + password + `"}]}`))
			id := l.AddSettings(settings, now)
			l.Offer(pool.ID(), traits, id)
			l.NotChecked()
			l.Advance(nil, now)
			return id
		}
		stable := offer("first")
		l.Restore(pool.ID(), stable)
		state = strings.ReplaceAll(state, "BUNDLE", l.Digest(l.Keyring(offer("second")).FirstReleaseBundle(pool.Pool)))

		restoreTrials(l, []*cluster.Pool{pool}, &corev1.ConfigMap{Data: map[string]string{rolloutKey: state}}, now)
		l.Advance(nil, now)
		if record := l.Pools[pool.ID()]; record.Served != stable || record.Running != stable || l.Revisions[stable].Rejection != nil {
			t.Errorf("the stable revision is %s, and the pool has %+v", stable, record)
		}
	})
}

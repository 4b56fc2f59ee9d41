package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/sandbox"
)

// wrongPullPassword switches the first wave's registry check on or off, which decides who can find the typo.
func (m *member) wrongPullPassword(registryCheck bool) fault {
	f := fault{
		name: "mistype " + m.pull.String() + " for the canary", effects: []effect{canaryRejected, waveStopped}, end: m.pull.correct,
		// The next faults then hit a canary at any stage, and its rejection too.
		grace: 3 * time.Second, lingers: 25,
		begin: func(ctx context.Context, _ int) error {
			return errors.Join(m.annotate(ctx, v1alpha1.EarlyWarningAnnotation, strconv.FormatBool(registryCheck)), m.pull.mistype(ctx))
		},
	}
	if registryCheck {
		f.name, f.grace, f.lingers, f.effects = "mistype "+m.pull.String()+" for the registry check", 0, 5, []effect{registryRejected, waveStopped}
	}
	return f
}

// passwordIn returns the password that a bundle has for the member's image, or "".
func (m *member) passwordIn(bundle *node.Bundle) string {
	if bundle == nil {
		return ""
	}
	logins, err := registry.FromBundle(bundle)
	if err != nil {
		return ""
	}
	login, _ := logins.Lookup(m.login.Image)
	return login.Password
}

// served returns the password that new machines get from a key of the derived Secret, or "".
func (m *member) served(key string, value []byte) string {
	// What does not unpack or parse has no password.
	content, _ := node.Unpack(key, value)
	bundle, _ := node.ParseBundle(content)
	return m.passwordIn(bundle)
}

func (m *member) servesOnly(data map[string][]byte, password string) error {
	passwords := map[string]bool{}
	for key, value := range data {
		passwords[m.served(key, value)] = true
	}
	if delete(passwords, ""); len(passwords) != 1 || !passwords[password] {
		return errors.New("new machines get another password")
	}
	return nil
}

func (m *member) nodesHold(password string) error {
	for _, n := range m.Nodes("") {
		if m.passwordIn(n.Bundle(registry.PartName)) != password {
			return fmt.Errorf("the node %s holds another password", n.Name)
		}
	}
	return nil
}

// watchNodes sees each node before each order to its updater, and so sees every password that an order replaces.
func (a *audit) watchNodes(m *member) {
	var mu sync.Mutex
	held := map[string]string{}
	see := func(n *sandbox.Node) {
		mu.Lock()
		defer mu.Unlock()
		before, now := held[n.Name], m.passwordIn(n.Bundle(registry.PartName))
		// The pull check covers only the one Windows node, so no other can be the first canary.
		switch held[n.Name] = now; {
		case n.Pool != sandbox.ControlPlane:
		case isTypo(now):
			a.report(pastCanary, "the node %s holds it", n.Name)
		case before != "" && before != now:
			a.note(deliveredLive, time.Now().String())
		}
	}
	m.Workload.OnPod(func(_ context.Context, n *sandbox.Node, _ *corev1.Pod) (bool, error) {
		see(n)
		return false, nil
	})
	repeat(a.t, 200*time.Millisecond, func(context.Context) {
		for _, n := range m.Nodes("") {
			see(n)
		}
	})
}

// seeRevisions takes a version of the nodes' derived Secret, with the keys that have just got a value that
// is not good. It returns those of them that no wrong password explains.
func (a *audit) seeRevisions(m *member, secret *corev1.Secret, lost []string) []string {
	l := ledger.Open(secret.DeepCopy())
	for id, r := range l.Revisions {
		if r.Rejection != nil && r.Rejection.By == revision.ByCanary {
			a.note(canaryRejected, string(id))
		} else if r.Rejection != nil && r.Rejection.By == revision.ByRegistry {
			a.note(registryRejected, string(id))
		}
	}
	for _, wait := range l.Waits {
		if wait.Stopped {
			a.note(waveStopped, string(wait.Revision))
		}
	}

	// With no stable revision, a pool is served its first at once. Only the run's own damage excuses having none.
	excused := m.nodes.unstable(m.hasStable(l))
	return slices.DeleteFunc(lost, func(key string) bool {
		typo := isTypo(m.served(key, secret.Data[key]))
		switch {
		case !typo, excused:
		case m.follows != nil:
			a.report(pastWave, "the key %s of Secret %s holds it", key, m.nodes.key)
		default:
			a.report(servedTypo, "the key %s of Secret %s holds it", key, m.nodes.key)
		}
		return typo
	})
}

// hasStable reports whether both pools have a good revision on record, which running nodes get too if they can.
func (m *member) hasStable(l *ledger.Ledger) bool {
	for _, id := range []string{sandbox.ControlPlane, "md-windows"} {
		p := l.Pools[id]
		if p == nil || p.Withheld || p.Live && p.Running == "" {
			return false
		}
		if login, _ := l.Keyring(p.Served).Lookup(m.login.Image); isTypo(login.Password) {
			return false
		}
	}
	return true
}

package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/test/sandbox"
)

// breach is a thing that must never happen.
type breach string

const (
	upgradeEnded    breach = "false pass: the upgrade ended"
	hookPassed      breach = "false pass: AfterClusterUpgrade passed"
	clusterVerified breach = "false pass: the Cluster is verified"
	machineVerified breach = "false pass: the Machine is verified"
	machineReplaced breach = "a machine was replaced"
	outputLost      breach = "a last good output was lost"
	pastCanary      breach = "a wrong password went past its canary"
	servedTypo      breach = "new machines got a wrong password"
	pastWave        breach = "a wrong password reached a later wave"
	passwordCopied  breach = "the password that mints reached the workload cluster"
	revokedInUse    breach = "a credential was revoked while in use"
	watchEnded      breach = "the audit lost a watch"
)

// audit looks for breaches all through a run. It watches and does not poll, so it sees every version of
// an object, however short its life.
type audit struct {
	t *testing.T
	// holds counts the hook's answers, and repairs the writes that undid damage.
	holds, repairs atomic.Int64

	mu    sync.Mutex
	found map[breach]string
	seen  map[effect]sets.Set[string]
}

func newAudit(t *testing.T) *audit {
	t.Helper()
	return &audit{t: t, found: map[breach]string{}, seen: map[effect]sets.Set[string]{}}
}

func (a *audit) report(b breach, format string, args ...any) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.found[b] == "" {
		a.found[b] = time.Now().Format(time.StampMilli) + ": " + fmt.Sprintf(format, args...)
	}
}

func (a *audit) has(b breach) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.found[b] != ""
}

// err tells of the first breach of each kind.
func (a *audit) err() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var errs []error
	for _, b := range slices.Sorted(maps.Keys(a.found)) {
		errs = append(errs, fmt.Errorf("%s: %s", b, a.found[b]))
	}
	return errors.Join(errs...)
}

func observe[T client.Object](a *audit, server *sandbox.APIServer, list client.ObjectList, see func(watch.EventType, T), options ...client.ListOption) {
	w, err := server.Client.Watch(a.t.Context(), list, options...)
	must(a.t, err)
	go func() {
		defer w.Stop()
		for event := range w.ResultChan() {
			if object, ok := event.Object.(T); ok {
				see(event.Type, object)
			}
		}
		a.report(watchEnded, "%T", list)
	}()
}

func (a *audit) watchMember(s *sandbox.Sandbox, m *member) {
	a.watchMachines(s, m)
	for _, o := range m.outputs() {
		a.watchOutput(m, o)
	}
	observe(a, s.Management, &clusterv1.ClusterList{}, func(_ watch.EventType, object *clusterv1.Cluster) {
		if c := conditions.Get(object, v1alpha1.CloudConfigReadyCondition); c != nil && c.Reason == v1alpha1.CloudLoginRefusedReason {
			a.note(cloudRefused, m.Name+c.LastTransitionTime.String())
		}
	}, client.InNamespace(m.Namespace))
}

func (a *audit) watchOutput(m *member, o *output) {
	var err error
	o.last, err = o.read(a.t.Context())
	must(a.t, err)
	observe(a, o.server, &corev1.SecretList{}, func(event watch.EventType, secret *corev1.Secret) {
		lost, repaired := o.judge(secret, event == watch.Deleted)
		if o == m.nodes && event != watch.Deleted {
			lost = a.seeRevisions(m, secret, lost)
		}
		if len(lost) > 0 {
			a.report(outputLost, "the keys %q of Secret %s", lost, o.key)
		}
		if repaired {
			a.repairs.Add(1)
		}
	}, client.InNamespace(o.key.Namespace), client.MatchingFields{"metadata.name": o.key.Name})
}

func (a *audit) watchMachines(s *sandbox.Sandbox, m *member) {
	observe(a, s.Management, &clusterv1.MachineList{}, func(event watch.EventType, machine *clusterv1.Machine) {
		if m.before["Machine "+machine.Name] == "" || event == watch.Deleted || !machine.DeletionTimestamp.IsZero() {
			a.report(machineReplaced, "Machine %s is new, or is going", machine.Name)
		}
		if m.held.Load() && sandbox.PoolOf(machine) != sandbox.ControlPlane && conditions.IsTrue(machine, v1alpha1.RegistryPullVerifiedCondition) {
			a.report(machineVerified, "Machine %s has the reason %s", machine.Name, conditions.GetReason(machine, v1alpha1.RegistryPullVerifiedCondition))
		}
	}, client.InNamespace(m.Namespace))
}

// watchHold also asks each replica itself, since Cluster API asks only now and then.
func (a *audit) watchHold(s *sandbox.Sandbox, m *member, replicas []*sandbox.Latchkey) {
	observe(a, s.Management, &clusterv1.ClusterList{}, func(_ watch.EventType, object *clusterv1.Cluster) {
		if !cluster.Upgrading(object) {
			a.report(upgradeEnded, "Cluster %s waits for no hook", object.Name)
		}
		if conditions.IsTrue(object, v1alpha1.RegistryPullVerifiedCondition) {
			a.report(clusterVerified, "%s", conditions.GetMessage(object, v1alpha1.RegistryPullVerifiedCondition))
		}
	}, client.InNamespace(m.Namespace))

	c := s.HookClient()
	for _, l := range replicas {
		repeat(a.t, 200*time.Millisecond, func(ctx context.Context) {
			switch got, err := call(ctx, c, l.HookURL()+afterUpgrade, about(m.Key())); {
			case err != nil:
			case got.passed():
				a.report(hookPassed, "the replica at %s", l.HookURL())
			case got.held():
				a.holds.Add(1)
			}
		})
	}
}

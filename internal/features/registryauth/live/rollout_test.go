package live

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/topology"
)

// bed is a Linux and a Windows pool of three nodes each. The pull check covers Windows only, as it does by default.
// A revision is named after what it does: one that starts with "bad" cannot pull, and "broken" fails the installer.
type bed struct {
	rollout
	pools   []*pool
	attempt string
	clock   time.Time
	// holds and kept are each node's disk. reached lists the nodes that each revision has ever been on.
	holds, kept map[*member]string
	reached     map[string][]string
}

func newBed(restart bool) *bed {
	b := &bed{holds: map[*member]string{}, kept: map[*member]string{}, reached: map[string][]string{}}
	for _, os := range []topology.OS{topology.Linux, topology.Windows} {
		p := &pool{name: string(os), Pool: &cluster.Pool{Pool: &topology.Pool{Kind: topology.MachineDeployment, Name: string(os), OS: os, Variables: v1alpha1.Variables{
			RegistryAuth: &v1alpha1.RegistryAuth{Live: &v1alpha1.LiveUpdate{RestartContainerd: restart}},
			PullCheck:    &v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: "registry.example.com/probe:1"}}},
		}}}}
		b.pools = append(b.pools, p)
		for i := range 3 {
			b.join(p, fmt.Sprint(os, "-", i))
		}
	}
	return b
}

func (b *bed) join(p *pool, name string) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: map[string]string{corev1.LabelOSStable: string(p.OS)}}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	m := &member{pool: p, node: node, pod: &corev1.Pod{}}
	p.members, b.holds[m] = append(p.members, m), "boot"
}

func (b *bed) members() []*member { return slices.Concat(b.pools[0].members, b.pools[1].members) }

func (b *bed) derive(revision string) {
	for _, p := range b.pools {
		p.target = revision
	}
}

func (b *bed) reconcile() {
	b.clock = b.clock.Add(time.Second)
	for _, m := range b.members() {
		m.mark(&m.node.ObjectMeta, b.clock)
	}
	b.advance(b.pools, b.attempt)
	for _, p := range b.pools {
		if b.Trials[p.trialKey()].Phase == passed {
			p.stable = p.target
		}
	}
	for m, order := range b.orders(b.pools) {
		m.pod.Annotations = map[string]string{updater.AssignmentAnnotation: order.String()}
	}
}

func (b *bed) install(m *member) {
	a := m.assignment()
	if a == (updater.Assignment{}) || m.result() != "" {
		return
	}
	m.report = updater.Report{Assignment: a, Result: updater.Done, Changed: true}
	switch {
	case a.Mode == updater.Back:
		if b.kept[m] != "" {
			b.holds[m] = b.kept[m]
		}
	case a.Revision == "broken":
		m.report.Result, m.report.Message = updater.Failed, "containerd refused the config"
		return
	default:
		if a.Mode == updater.Trial && b.kept[m] == "" {
			b.kept[m] = b.holds[m]
		}
		b.holds[m] = a.Revision
		if !slices.Contains(b.reached[a.Revision], m.node.Name) {
			b.reached[a.Revision] = append(b.reached[a.Revision], m.node.Name)
		}
	}
	if a.Mode != updater.Trial {
		delete(b.kept, m)
	}
}

func (b *bed) probe(m *member) {
	if m.pool.OS != topology.Windows {
		return
	}
	record := proof.Record{Subject: proof.Subject{Node: m.node.UID, Live: proof.LiveMark(m.node)}, Results: []proof.Result{{}}}
	if strings.HasPrefix(b.holds[m], "bad") {
		record.Results[0].Failure = v1alpha1.WrongLogin
	}
	metav1.SetMetaDataAnnotation(&m.node.ObjectMeta, v1alpha1.ProofAnnotation, record.Encode([]byte("key")))
}

func (b *bed) settle() {
	for range 30 {
		b.reconcile()
		for _, m := range b.members() {
			b.install(m)
			b.probe(m)
		}
	}
}

func (b *bed) want(t *testing.T, revision, reason, words string) {
	t.Helper()
	for _, m := range b.members() {
		if b.holds[m] != revision {
			t.Errorf("node %s holds %q, want %q", m.node.Name, b.holds[m], revision)
		}
	}
	if got := b.condition(b.pools); got.Reason != reason || !strings.Contains(got.Message, words) {
		t.Errorf("got %s: %s\nwant %s with %q", got.Reason, got.Message, reason, words)
	}
}

func TestARevisionThatFailsOnItsFirstNodeGoesNoFurther(t *testing.T) {
	for _, earlier := range []string{"boot", "good"} {
		for revision, cause := range map[string]string{"bad": "could not pull", "broken": "containerd refused the config"} {
			t.Run(revision+" after "+earlier, func(t *testing.T) {
				b := newBed(false)
				if earlier != "boot" {
					b.derive(earlier)
					b.settle()
				}
				b.derive(revision)
				b.settle()
				b.want(t, earlier, v1alpha1.RevisionRejectedReason, cause)
				if len(b.reached[revision]) > 1 {
					t.Errorf("it reached %v", b.reached[revision])
				}

				b.derive("fixed")
				b.settle()
				b.want(t, "fixed", v1alpha1.UpToDateReason, "6 of 6 nodes")
			})
		}
	}
}

func TestANodeThatJoinsAfterARejectionGetsTheLastGoodRevision(t *testing.T) {
	b := newBed(false)
	b.derive("good")
	b.settle()
	b.derive("bad")
	b.settle()
	b.join(b.pools[1], "windows-new")
	b.settle()
	b.want(t, "good", v1alpha1.RevisionRejectedReason, "0 of 7 nodes")
}

func TestARejectedRevisionIsTriedAgainOnlyOnRequest(t *testing.T) {
	b := newBed(false)
	b.derive("bad")
	b.settle()
	b.reconcile()
	if _, ok := b.find(trying); ok {
		t.Fatal("it was tried again unasked")
	}
	b.attempt = "again"
	b.reconcile()
	if _, ok := b.find(trying); !ok {
		t.Error("it was not tried again")
	}
}

func TestAFirstNodeThatFallsSilentIsNotFollowedByAnother(t *testing.T) {
	b := newBed(false)
	b.derive("new")
	b.reconcile()
	first := b.pools[1].members[0]
	first.node.Status.Conditions, first.pod = nil, nil
	b.settle()
	b.want(t, "boot", v1alpha1.DeliveringReason, "Node windows-0 is trying it first. Not ready, or without a running updater: windows-0.")

	b.pools[1].members = b.pools[1].members[1:]
	b.settle()
	b.want(t, "new", v1alpha1.UpToDateReason, "5 of 5 nodes")
}

func TestTheConditionSaysWhatAwaitsARestart(t *testing.T) {
	b := newBed(false)
	b.derive("good")
	b.settle()
	b.pools[0].members[1].report.Result = updater.RestartPending
	b.want(t, "good", v1alpha1.RestartPendingReason, "restarts on linux-1,")
}

func TestContainerdRestartsOnOneNodeAtATime(t *testing.T) {
	b := newBed(true)
	b.derive("good")
	for range 40 {
		b.reconcile()
		restarting := slices.DeleteFunc(b.members(), func(m *member) bool {
			return m.assignment().Mode != updater.Final || m.result() != "" || b.holds[m] == "good"
		})
		if len(restarting) > 1 {
			t.Fatalf("%d nodes restart at once", len(restarting))
		}
		for _, m := range b.members() {
			b.install(m)
			b.probe(m)
		}
	}
	b.want(t, "good", v1alpha1.UpToDateReason, "6 of 6 nodes")
}

func TestNoOrderOfEventsSpreadsAWrongPassword(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 3))
		b := newBed(seed%2 == 0)
		b.derive("good")
		for step := range 300 {
			m := b.members()[random.IntN(6)]
			switch n := random.IntN(40); {
			case n == 0:
				b.derive(fmt.Sprint([]string{"good", "bad"}[random.IntN(2)], step))
			case n == 1:
				m.pod, m.report = &corev1.Pod{}, updater.Report{}
			case n < 14:
				b.reconcile()
			case n < 28:
				b.install(m)
			default:
				b.probe(m)
			}
		}
		for revision, nodes := range b.reached {
			if strings.HasPrefix(revision, "bad") && len(nodes) > 1 {
				t.Fatalf("seed %d: %s reached %v", seed, revision, nodes)
			}
		}
		b.derive("last")
		b.settle()
		b.want(t, "last", v1alpha1.UpToDateReason, "6 of 6 nodes")
	}
}

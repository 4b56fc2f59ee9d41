package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// The steps share one node, which has no Machine and so costs no rollout. Each leaves it verified.
func TestProbesOfOneNode(t *testing.T) {
	t.Parallel()
	b := newGateBed(t, sandboxtest.Shared(t), "probes")
	b.start(sandbox.Spec{Variables: b.variables(b.check())})
	b.wait(metav1.ConditionTrue, "No node is in scope")
	n := b.addExternal("win-1", true)
	b.wait(metav1.ConditionTrue, "has pulled")

	for _, step := range []struct {
		name string
		run  func(*gateBed, *sandbox.Node)
	}{
		{"nothing is written at rest", gateIsQuietAtRest},
		{"a proof that the node edited is replaced by a probe", gateDistrustsAnEditedProof},
		{"a new Node of the same name needs its own proof", gateDistrustsAReusedName},
		{"a pod that was given a pull secret is no proof", gateDistrustsABorrowedSecret},
		{"a pod that admission refuses is reported", gateReportsARefusedPod},
		{"a paused Cluster is left alone", gateLeavesAPausedCluster},
		{"a probe that never ends times out", gateTimesOut},
		{"a login that expires shows at the next interval", gateSeesAnExpiredLogin},
		{"an unreachable workload cluster is not verified", gateDistrustsAnUnreachableCluster},
	} {
		passed := t.Run(step.name, func(t *testing.T) {
			b.t = t
			step.run(b, b.Workload.Node(n.Name))
			b.wait(metav1.ConditionTrue, "has pulled")
			b.waitPods(0)
		})
		if !passed {
			return
		}
	}
}

func (b *gateBed) proof(n *sandbox.Node) string {
	return b.node(n.Name).Annotations[v1alpha1.ProofAnnotation]
}

func gateIsQuietAtRest(b *gateBed, n *sandbox.Node) {
	versions := func() string {
		state, err := b.Secret(b.t.Context(), b.Name+"-latchkey-proof")
		must(b.t, err)
		return state.ResourceVersion + " " + b.node(n.Name).ResourceVersion
	}
	before := versions()
	b.annotate("example.com/wakes", "the controller")
	must(b.t, sandbox.Holds(b.t.Context(), "nothing changes", 3*time.Second, func() error {
		if now := versions(); now != before {
			return fmt.Errorf("the resource versions went from %s to %s", before, now)
		}
		return nil
	}))
}

func gateDistrustsAnEditedProof(b *gateBed, n *sandbox.Node) {
	b.spoilLogin(n)
	node := b.node(n.Name)
	node.Annotations[v1alpha1.ProofAnnotation] = strings.Replace(b.proof(n), `"ended":"2`, `"ended":"3`, 1)
	must(b.t, b.Workload.Client.Update(b.t.Context(), node))
	b.wait(metav1.ConditionFalse, "WrongLogin")
	b.mendLogin(n)
}

func gateDistrustsAReusedName(b *gateBed, n *sandbox.Node) {
	b.spoilLogin(n)
	node := b.node(n.Name)
	must(b.t, b.Workload.Client.Delete(b.t.Context(), node))
	node.ResourceVersion, node.UID = "", ""
	must(b.t, b.Workload.Client.Create(b.t.Context(), node))
	b.wait(metav1.ConditionFalse, "WrongLogin")
	b.mendLogin(n)
}

func gateDistrustsABorrowedSecret(b *gateBed, _ *sandbox.Node) {
	ctx, account := b.t.Context(), &corev1.ServiceAccount{}
	must(b.t, b.Workload.Client.Get(ctx, client.ObjectKey{Namespace: proof.Namespace, Name: proof.ServiceAccount}, account))
	account.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "handed-out"}}
	must(b.t, b.Workload.Client.Update(ctx, account))
	b.recheckUntil("PodAltered", "given a pull secret")
	// Latchkey makes a new one.
	must(b.t, b.Workload.Client.Delete(ctx, account))
}

func gateReportsARefusedPod(b *gateBed, _ *sandbox.Node) {
	none := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("0")}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: proof.Namespace, Name: "no-pods"}, Spec: corev1.ResourceQuotaSpec{Hard: none}}
	must(b.t, b.Workload.Client.Create(b.t.Context(), quota))
	quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none}
	must(b.t, b.Workload.Client.Status().Update(b.t.Context(), quota))
	b.recheckUntil("PodRefused", "exceeded quota: no-pods")
	must(b.t, b.Workload.Client.Delete(b.t.Context(), quota))
}

// recheckUntil asks again and again, because admission sees a change a moment after it was made.
func (b *gateBed) recheckUntil(fragments ...string) {
	b.t.Helper()
	sandboxtest.Eventually(b.t, fmt.Sprintf("a probe to end with %q", fragments), func() error {
		c, err := b.HasCondition(b.t.Context(), v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionFalse, fragments...)
		if c.Status == metav1.ConditionTrue {
			b.annotate(v1alpha1.RecheckAnnotation, time.Now().String())
		}
		return err
	})
}

func gateLeavesAPausedCluster(b *gateBed, n *sandbox.Node) {
	ctx, before := b.t.Context(), b.proof(n)
	must(b.t, b.Update(ctx, func(c *clusterv1.Cluster) {
		c.Spec.Paused = new(true)
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, v1alpha1.RecheckAnnotation, "while paused")
	}))
	unprobed := func() error {
		if b.proof(n) != before {
			return errors.New("the node has a new proof")
		}
		return nil
	}
	must(b.t, sandbox.Holds(ctx, "no probe runs", 3*time.Second, unprobed))
	must(b.t, b.Update(ctx, func(c *clusterv1.Cluster) { c.Spec.Paused = nil }))
	b.wait(metav1.ConditionTrue)
	if unprobed() == nil {
		b.t.Error("the recheck was lost")
	}
}

func gateTimesOut(b *gateBed, _ *sandbox.Node) {
	check := b.check()
	check.TimeoutSeconds = 5
	must(b.t, b.SetVariable(b.t.Context(), "pullCheck", check))
	b.stall.Store(true)
	b.annotate(v1alpha1.RecheckAnnotation, "stalled")
	b.wait(metav1.ConditionFalse, "TimedOut", "within 5s")
	b.stall.Store(false)
}

func gateSeesAnExpiredLogin(b *gateBed, n *sandbox.Node) {
	check := b.check()
	check.IntervalSeconds = 10
	b.spoilLogin(n)
	must(b.t, b.SetVariable(b.t.Context(), "pullCheck", check))
	b.wait(metav1.ConditionFalse, "WrongLogin")
	b.mendLogin(n)
	must(b.t, b.SetVariable(b.t.Context(), "pullCheck", b.check()))
}

func gateDistrustsAnUnreachableCluster(b *gateBed, _ *sandbox.Node) {
	b.Workload.Link.Cut()
	b.wait(metav1.ConditionUnknown, v1alpha1.ClusterUnreachableReason)
	b.status(1, []string{b.Name}, "cannot be read")
	b.Workload.Link.Restore()
}

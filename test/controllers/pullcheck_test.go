package controllers

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/test/sandbox"
)

const verified = v1alpha1.RegistryPullVerifiedCondition

func (b *bed) check() sandbox.Variables {
	return sandbox.Variables{"pullCheck": v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: b.login.Image}}}}
}

func (b *bed) probePods() []corev1.Pod {
	pods := &corev1.PodList{}
	b.must(b.Workload.Client.List(b.t.Context(), pods, client.InNamespace(proof.Namespace)))
	return pods.Items
}

func TestAProofIsKeptOnItsNodeAndCannotBeForged(t *testing.T) {
	ctx, b := t.Context(), newBed(t)
	b.start(b.check())
	b.wait(verified, metav1.ConditionTrue, "Every node")
	b.eventually("the probe's pod has gone", func() bool { return len(b.probePods()) == 0 })
	if b.pulls() != 1 {
		t.Errorf("the node pulled %d times", b.pulls())
	}

	b.Workload.Node(nodeName).SetLogin(b.login.Host, b.login.User, "wrong")
	node := b.node()
	node.Annotations[v1alpha1.ProofAnnotation] = strings.Replace(node.Annotations[v1alpha1.ProofAnnotation], `"ended":"2`, `"ended":"3`, 1)
	b.must(b.Workload.Client.Update(ctx, node))
	b.wait(verified, metav1.ConditionFalse, string(v1alpha1.WrongLogin), nodeName)

	b.Workload.Node(nodeName).SetLogin(b.login.Host, b.login.User, b.login.Password)
	b.wait(verified, metav1.ConditionTrue)
}

func TestALostStateVoidsEveryProof(t *testing.T) {
	b := newBed(t)
	b.start(b.check())
	b.wait(verified, metav1.ConditionTrue, "Every node")
	b.must(b.DeleteSecret(t.Context(), "demo-latchkey-proof"))
	b.eventually("the node is probed again", func() bool { return b.pulls() == 2 })
	b.wait(verified, metav1.ConditionTrue, "Every node")
}

func TestAnotherSecretInThePlaceOfTheStateIsReportedAndKept(t *testing.T) {
	ctx, b := t.Context(), newBed(t)
	b.must(b.PutSecret(ctx, "demo-latchkey-proof", map[string]string{"theirs": "x"}))
	b.start(b.check())
	b.wait(verified, metav1.ConditionFalse, v1alpha1.SecretConflictReason)
	if secret, err := b.Secret(ctx, "demo-latchkey-proof"); err != nil || len(secret.Data) != 1 || secret.Data["theirs"] == nil {
		t.Errorf("got %d keys, %v", len(secret.Data), err)
	}
	b.must(b.DeleteSecret(ctx, "demo-latchkey-proof"))
	b.wait(verified, metav1.ConditionTrue, "Every node")
}

func TestAPolicyThatRefusesProbesIsNamed(t *testing.T) {
	b := newBed(t)
	undo := b.refuse("pods")
	b.start(b.check())
	b.eventually("a probe is refused", func() bool {
		b.annotate(v1alpha1.RecheckAnnotation, time.Now().Truncate(2*time.Second).String())
		_, err := b.HasCondition(t.Context(), verified, metav1.ConditionFalse, string(v1alpha1.PodRefused), "Exempt the namespace "+proof.Namespace)
		return err == nil
	})
	undo()
	b.wait(verified, metav1.ConditionTrue)
}

func TestAnOutageIsReportedAndEndsByItself(t *testing.T) {
	b := newBed(t)
	b.start(b.check())
	b.wait(verified, metav1.ConditionTrue, "Every node")
	b.Workload.Link.Cut()
	b.wait(verified, metav1.ConditionUnknown, v1alpha1.ClusterUnreachableReason)
	b.Workload.Link.Restore()
	b.wait(verified, metav1.ConditionTrue, "Every node")
}

func TestSwitchingTheCheckOffRemovesItsProofsItsOrphanedPodsAndItsState(t *testing.T) {
	ctx, b := t.Context(), newBed(t)
	b.start(b.check())
	b.wait(verified, metav1.ConditionTrue, "Every node")
	b.must(b.Workload.Client.Create(ctx, proof.NewPod("orphan", b.node(), []string{b.login.Image}, time.Minute)))
	b.annotate(v1alpha1.RecheckAnnotation, "1")
	b.eventually("the next round of probes sweeps the orphan", func() bool { return len(b.probePods()) == 0 })

	b.must(b.SetVariable(ctx, "pullCheck", nil))
	b.eventually("the condition goes", func() bool {
		object, err := b.Get(ctx)
		return err == nil && !conditions.Has(object, verified)
	})
	if _, err := b.Secret(ctx, "demo-latchkey-proof"); !apierrors.IsNotFound(err) || b.node().Annotations[v1alpha1.ProofAnnotation] != "" {
		t.Errorf("reading the state gives %v, and the Node has %v", err, b.node().Annotations)
	}
}

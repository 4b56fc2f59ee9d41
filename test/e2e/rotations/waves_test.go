package rotations

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// It is not parallel, because it restarts Latchkey.
func TestASharedPasswordArrivesInWavesAndAWrongOneStopsInTheFirst(t *testing.T) {
	ctx, s := t.Context(), sandboxtest.Shared(t)
	first := newBedOn(t, s)
	// The later waves have no check of their own, so only the first can save them.
	follower := func(wave int) *bed {
		b := &bed{t: t, s: s, Cluster: sandboxtest.NewCluster(t, s, "demo"), registry: first.registry, image: first.image, unchecked: true, wave: strconv.Itoa(wave)}
		b.check, b.auth.PullSecrets = v1alpha1.PullCheck{Enabled: new(false)}, []v1alpha1.PullSecret{{Name: "pull-secret", Namespace: first.Namespace}}
		b.Workload.OnBoot(b.note)
		return b
	}
	second, third := follower(2), follower(3)
	first.wave, second.auth.Delivery, second.auth.Live = "1", first.auth.Delivery, first.auth.Live
	namespaces := fmt.Sprintf("kubernetes.io/metadata.name in (%s,%s)", second.Namespace, third.Namespace)
	first.must(first.AnnotateSecret(ctx, "pull-secret", map[string]string{v1alpha1.AllowedNamespacesAnnotation: namespaces, v1alpha1.WaveNamespacesAnnotation: namespaces}))
	first.create(sandbox.Windows(1))
	second.create()
	third.start(sandbox.Linux(0))
	first.wait(delivered, metav1.ConditionTrue, "2 of 2 nodes")
	second.wait(delivered, metav1.ConditionTrue, "1 of 1 nodes")
	fleet := "-A -l " + v1alpha1.WaveLabel

	t.Log("A good password waits for the canary of the first wave, and then for the second wave.")
	first.stall.Store(true)
	good := first.rotate()
	first.waitCanary(good)
	first.waitProbe()
	second.wait(delivered, metav1.ConditionFalse, v1alpha1.WaitingForWaveReason, "in wave 1")
	third.wait(delivered, metav1.ConditionFalse, v1alpha1.WaitingForWaveReason, "in wave 1")
	first.status(1, fleet+" --wait --for=delivered --timeout 1s", "WAITS FOR", first.Namespace+"/demo", "2 Clusters waiting")
	second.wantReached(good, 0)
	second.Workload.Link.Cut()
	first.resume()
	if message := third.wait(delivered, metav1.ConditionFalse, v1alpha1.WaitingForWaveReason, "in wave 2"); strings.Contains(message, second.Namespace) {
		t.Errorf("one tenant is told of another: %s", message)
	}
	second.Workload.Link.Restore()
	second.waitAll("", good)
	third.wait(delivered, metav1.ConditionFalse, v1alpha1.OlderRevisionReason)

	t.Log("A wrong one stops in the first wave, also when Latchkey restarts.")
	typo := first.mistype()
	first.wait(ready, metav1.ConditionFalse, rejected)
	third.wait(delivered, metav1.ConditionFalse, v1alpha1.WaveStoppedReason, "in wave 1")
	first.must(s.Latchkey.Restart(ctx, flags...))
	third.scale("linux", 1)
	third.waitAll("linux", good)
	second.wait(delivered, metav1.ConditionFalse, v1alpha1.WaveStoppedReason)
	third.wait(ready, metav1.ConditionTrue)

	t.Log("A new Cluster is not created meanwhile, and an annotation lets one go ahead.")
	fresh := s.Attach(client.ObjectKey{Namespace: third.Namespace, Name: "fresh"}, nil)
	first.must(fresh.Create(ctx, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Linux(0)}, Variables: sandbox.Variables{"registryAuth": third.auth}, EditCluster: third.editCluster}))
	_, err := fresh.WaitHeld(ctx, "BeforeClusterCreate", "is stopped")
	first.must(err)
	for write := range 10 {
		first.must(first.AnnotateSecret(ctx, "pull-secret", map[string]string{"example.com/synced": strconv.Itoa(write)}))
		first.must(sandbox.Holds(ctx, "the hold outlasts a write to the Secret", 200*time.Millisecond, func() error {
			_, err := fresh.HasCondition(ctx, ready, metav1.ConditionFalse, v1alpha1.WaveStoppedReason)
			return err
		}))
	}
	first.must(fresh.Update(ctx, func(c *clusterv1.Cluster) { c.Spec.Paused = new(true) }))
	for _, b := range []*bed{first, second, third} {
		b.wantReached(typo, 0)
	}
	sandboxtest.Eventually(t, "the last wave to go ahead", func() error {
		if value := regexp.MustCompile(`skip-wave=(\w+)`).FindStringSubmatch(third.wait(delivered, metav1.ConditionFalse)); value != nil {
			third.annotate(v1alpha1.SkipWaveAnnotation, value[1])
		}
		_, err := third.HasCondition(ctx, delivered, metav1.ConditionFalse, v1alpha1.OlderRevisionReason)
		return err
	})

	t.Log("That annotation frees no later change.")
	first.mistype()
	third.wait(delivered, metav1.ConditionFalse, v1alpha1.WaveStoppedReason)
	first.rotate()
	first.status(0, "-A -l "+v1alpha1.WaveLabel+"<3 --wait --for=delivered --timeout 3m", "3 of 3 on the current revision")
}

package rotations

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/topology"
)

// newUncheckedBed leaves it to the canary to find a fault.
func newUncheckedBed(t *testing.T) *bed {
	t.Helper()
	b := newBed(t)
	b.unchecked = true
	return b
}

func TestARejectionOutlastsPoolsThatGrowShrinkAndAreReplaced(t *testing.T) {
	ctx, b := t.Context(), newUncheckedBed(t)
	b.start(sandbox.Windows(1), sandbox.Linux(1), sandbox.Pool{Name: "spare"})
	typo := b.mistype()
	b.wait(delivered, metav1.ConditionFalse, rejected, "could not pull")
	b.waitAll("", b.first)

	t.Log("New nodes get the stable revision: from zero, and in a pool that is new.")
	b.must(b.Update(ctx, func(c *clusterv1.Cluster) {
		workers := &c.Spec.Topology.Workers
		workers.MachineDeployments = append(workers.MachineDeployments, clusterv1.MachineDeploymentTopology{Name: "new", Class: "windows", Replicas: new(int32(1))})
	}))
	b.scale("spare", 1)
	sandboxtest.Eventually(t, "their updaters to be pulled with the stable login", func() error {
		var pods corev1.PodList
		err := b.Workload.Client.List(ctx, &pods, client.InNamespace(updater.Namespace), client.MatchingFields{"status.phase": "Running"})
		if err == nil && len(pods.Items) != 5 {
			return fmt.Errorf("%d run", len(pods.Items))
		}
		return err
	})

	t.Log("The canary's Machine is replaced, and then every checked pool goes to zero.")
	b.deleteMachine(b.Nodes("windows")[0].Name)
	b.scale("new", 0)
	b.scale("windows", 0)
	b.deliveryStays(rejected)
	b.waitAll("", b.first)
	b.wantReached(typo, 1)
}

func TestAMachinePoolGrowsWithTheStableRevision(t *testing.T) {
	b := newBed(t)
	b.start(sandbox.Pool{Name: "set", MachinePool: true})
	typo := b.mistype()
	b.wait(ready, metav1.ConditionFalse, rejected)
	b.must(b.Update(t.Context(), func(c *clusterv1.Cluster) {
		workers := &c.Spec.Topology.Workers
		workers.MachinePools = append(workers.MachinePools, clusterv1.MachinePoolTopology{Name: "new", Class: "windows", Replicas: new(int32(1))})
	}))
	b.scale("set", 1)
	b.waitAll("", b.first)
	b.wantReached(typo, 0)
}

func TestARevisionThatSilencesItsCanaryCostsOneMachine(t *testing.T) {
	ctx, b := t.Context(), newBed(t)
	b.start(sandbox.Windows(3))
	b.stall.Store(true)
	fatal := b.rotate()
	canary := b.waitCanary(fatal)
	b.must(canary.SetReady(ctx, false))
	b.must(b.Apply(ctx, []byte(`
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: windows}
spec:
  clusterName: demo
  selector: {matchLabels: {topology.cluster.x-k8s.io/deployment-name: windows}}
  checks: {unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 1}]}`)))
	b.wait(delivered, metav1.ConditionFalse, rejected, canary.Name)
	b.resume()
	b.must(b.WaitSettled(ctx))
	b.deliveryStays(rejected)
	b.wantReached(fatal, 1)
}

func TestAnOutageDuringTheCanarysProbeRejectsNothing(t *testing.T) {
	b := newBed(t)
	b.start(sandbox.Windows(2))
	b.registry.Close()
	good := b.rotate()
	b.wait(v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionFalse, string(v1alpha1.RegistryUnreachable))
	b.deliveryStays(v1alpha1.DeliveringReason, "trying it first")
	b.wantReached(good, 1)
	b.must(b.registry.Reopen())
	b.status(0, "demo --wait --for=delivered --timeout 3m", "3 of 3 nodes")
	b.wantReached(good, 3)
}

func TestTokensThatComeFasterThanACanaryReachTheNodesAndLetAnUpgradeEnd(t *testing.T) {
	ctx, b := t.Context(), newBed(t)
	b.start(sandbox.Windows(2))
	rotating, stop := context.WithCancel(ctx)
	var rotator errgroup.Group
	rotator.Go(func() (err error) {
		// A canary takes three seconds or more, since it waits out the kubelet's cache.
		for ; rotating.Err() == nil && err == nil; time.Sleep(1500 * time.Millisecond) {
			err = b.PutPullSecret(ctx, "pull-secret", b.registry.Addr(), user, b.grant())
		}
		return err
	})
	defer func() {
		stop()
		b.must(rotator.Wait())
	}()
	sandboxtest.Eventually(t, "every node to follow", func() error {
		if slices.ContainsFunc(b.Nodes(""), func(n *sandbox.Node) bool { return b.passwordOn(n) == b.first }) {
			return errors.New("one has the first token")
		}
		return nil
	})
	b.must(b.Upgrade(ctx, sandbox.NextVersion))
	b.must(b.WaitSettled(ctx))
}

func TestOnePoolsRejectionDoesNotStopAnothersRotation(t *testing.T) {
	b := newUncheckedBed(t)
	own := b.auth
	own.PullSecrets = []v1alpha1.PullSecret{{Name: "other"}}
	b.put("other", b.grant())
	b.start(sandbox.Windows(1), sandbox.Pool{Name: "other", OS: topology.Windows, Replicas: 2, Overrides: sandbox.Variables{"registryAuth": own}})
	typo := b.mistype()
	b.wait(delivered, metav1.ConditionFalse, rejected)
	b.waitAll("other", b.put("other", b.grant()))
	b.wait(delivered, metav1.ConditionFalse, rejected, "2 of 4 nodes")
	b.wantReached(typo, 1)
}

func TestASourceThatIsBrokenOrTooLargeIsNotCalledDelivered(t *testing.T) {
	ctx, b := t.Context(), newUncheckedBed(t)
	b.auth.Delivery = v1alpha1.DeliveryLive
	b.start(sandbox.Windows(1))
	b.must(b.PutSecret(ctx, "pull-secret", map[string]string{corev1.DockerConfigJsonKey: "{"}))
	b.status(1, "demo --wait --for=delivered --timeout 1s")
	b.wait(delivered, metav1.ConditionFalse, v1alpha1.SourceInvalidReason, "0 of 2 nodes", "not valid JSON")

	// withKeys adds logins of 2.3 KB each, as a cloud's key files are.
	withKeys := func(count int) (password string) {
		password = b.grant()
		auths := map[string]map[string]string{b.registry.Addr(): {"username": user, "password": password}}
		for i := range count {
			auths[fmt.Sprintf("r%d.example.com", i)] = map[string]string{"username": user, "password": strings.Repeat(rand.Text(), 90)}
		}
		config, err := json.Marshal(map[string]any{"auths": auths})
		b.must(err)
		b.must(b.PutSecret(ctx, "pull-secret", map[string]string{corev1.DockerConfigJsonKey: string(config)}))
		return password
	}
	withKeys(46)
	b.wait(delivered, metav1.ConditionFalse, v1alpha1.TooLargeReason, "the limit with live delivery is")
	t.Log("Just within the limit, one such revision can follow another.")
	b.waitAll("", withKeys(35))
	b.waitAll("", withKeys(35))
}

func TestSwitchingLiveDeliveryOffPutsTheCanaryBack(t *testing.T) {
	b := newBed(t)
	b.start(sandbox.Windows(2))
	b.stall.Store(true)
	b.waitCanary(b.rotate())
	b.auth.Delivery = v1alpha1.DeliveryBootstrap
	b.must(b.SetVariable(t.Context(), "registryAuth", b.auth))
	b.wait(delivered, metav1.ConditionFalse, v1alpha1.OlderRevisionReason, "0 of 3 nodes")
	for _, n := range b.Nodes("") {
		if b.passwordOn(n) != b.first {
			t.Errorf("%s is left on the untested revision", n.Name)
		}
	}
}

func TestACanaryThatIsNotReadyOrCannotInstallIsNamed(t *testing.T) {
	ctx, b := t.Context(), newBed(t)
	b.start(sandbox.Windows(1))
	worker := b.Nodes("windows")[0]
	b.must(worker.SetReady(ctx, false))
	good := b.rotate()
	b.wait(delivered, metav1.ConditionFalse, "It waits for a canary", worker.Name)
	b.wantReached(good, 0)

	worker.FailUpdates("no space left on device")
	b.must(worker.SetReady(ctx, true))
	b.wait(delivered, metav1.ConditionFalse, rejected, "no space left on device")
	worker.FailUpdates("")
	b.annotate(v1alpha1.RetryDeliveryAnnotation, "1")
	b.waitAll("", good)
}

func TestARestartOfLatchkeyChangesNoConditionAndLosesNoRejection(t *testing.T) {
	t.Parallel()
	ctx, b := t.Context(), newBedOn(t, sandboxtest.Start(t, sandbox.Options{LatchkeyFlags: flags}))
	b.unchecked = true
	b.start(sandbox.Windows(2))
	typo := b.mistype()
	b.wait(delivered, metav1.ConditionFalse, rejected)
	b.waitAll("", b.first)
	since := func() metav1.Time {
		condition, err := b.HasCondition(ctx, delivered, metav1.ConditionFalse, rejected)
		b.must(err)
		return condition.LastTransitionTime
	}
	before := since()
	b.must(b.s.Latchkey.Restart(ctx))
	if b.deliveryStays(rejected); since() != before {
		t.Error("the condition has had another status meanwhile")
	}
	b.wantReached(typo, 1)
}

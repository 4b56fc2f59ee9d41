//go:build history

package rotations

import (
	"maps"
	"os/exec"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/released"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/topology"
)

// buildFirstRelease builds the first release from the checkout's history.
func buildFirstRelease(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "sh", "-ec", `git archive "$1" | tar -x -C "$2"; cd "$2"; go build -buildvcs=false -o latchkey .`, "sh", released.First, dir)
	build.Dir = programs.Root()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return filepath.Join(dir, "latchkey")
}

// orders returns what each updater has been told. A new order, or a new pod, is what could restart containerd.
func (b *bed) orders() map[types.UID]string {
	b.t.Helper()
	var pods corev1.PodList
	b.must(b.Workload.Client.List(b.t.Context(), &pods, client.InNamespace(updater.Namespace)))
	orders := map[types.UID]string{}
	for i := range pods.Items {
		orders[pods.Items[i].UID] = pods.Items[i].Annotations[updater.AssignmentAnnotation]
	}
	return orders
}

func TestClustersThatTheFirstReleaseSetUpCarryOn(t *testing.T) {
	t.Parallel()
	ctx, old := t.Context(), buildFirstRelease(t)
	s := sandboxtest.Start(t, sandbox.Options{LatchkeyFlags: flags})
	s.Latchkey.Kill()
	sandboxtest.Must(t, s.Latchkey.StartProgram(ctx, old))

	atRest, trying, refused, held := newBedOn(t, s), newBedOn(t, s), newBedOn(t, s), newBedOn(t, s)
	all := []*bed{atRest, trying, refused, held}
	for _, b := range all {
		b.auth.Live.RestartContainerd, b.unchecked = true, b != atRest
		b.create(sandbox.Windows(2))
	}
	for _, b := range all {
		b.must(b.WaitSettled(ctx))
		b.wait(delivered, metav1.ConditionTrue, "3 of 3 nodes")
	}
	trying.stall.Store(true)
	good, typo := trying.rotate(), refused.mistype()
	canary := trying.waitCanary(good)
	refused.wait(delivered, metav1.ConditionFalse, rejected)
	refused.waitAll("", refused.first)
	outsider, err := held.Workload.AddNode(ctx, sandbox.NodeSpec{Name: "outsider", OS: topology.Windows})
	held.must(err)
	held.wait(delivered, metav1.ConditionTrue, "4 of 4 nodes")
	held.must(outsider.SetReady(ctx, false))
	held.must(held.Upgrade(ctx, sandbox.NextVersion))
	_, err = held.WaitHeld(ctx, "AfterClusterUpgrade", "outsider")
	held.must(err)
	held.wait(delivered, metav1.ConditionTrue, "4 of 4 nodes")

	s.Latchkey.Kill()
	machines, orders, pulls := map[*bed]sandbox.Snapshot{}, map[*bed]map[types.UID]string{}, len(atRest.registry.Pulls("probe"))
	for _, b := range all {
		machines[b], err = b.Snapshot(ctx)
		b.must(err)
		orders[b] = b.orders()
	}
	sandboxtest.Must(t, s.Latchkey.Start(ctx))

	// Only this release names the revision.
	atRest.wait(delivered, metav1.ConditionTrue, "3 of 3 nodes", "Revision: ")
	trying.wait(delivered, metav1.ConditionFalse, canary.Name+" is trying it first", "Revision: ")
	held.wait(delivered, metav1.ConditionTrue, "4 of 4 nodes", "Revision: ")
	refused.deliveryStays(rejected, "Revision: ")
	for _, b := range all {
		// These wait for a Cluster to settle. The held one's machines are compared when it has.
		if b != held {
			b.must(b.Repatch(ctx))
			b.must(b.Unchanged(ctx, machines[b]))
		}
		if now := b.orders(); !maps.Equal(now, orders[b]) {
			t.Errorf("the orders in %s have gone from %v to %v", b.Namespace, orders[b], now)
		}
	}
	// The registry check reads the probe image once more.
	if now := len(atRest.registry.Pulls("probe")); now > pulls+1 {
		t.Errorf("there have been %d further pulls, so proofs were voided", now-pulls)
	}

	t.Log("The rejection holds, and now keeps the typo from new machines too.")
	refused.scale("windows", 3)
	refused.wantReached(typo, 1)
	trying.resume()
	trying.must(canary.SetReady(ctx, true))
	trying.waitAll("", good)
	_, err = held.WaitHeld(ctx, "AfterClusterUpgrade", "outsider")
	held.must(err)
	held.must(outsider.SetReady(ctx, true))
	held.must(held.Unchanged(ctx, machines[held]))
}

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cli/status"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestAHeldUpgradeAcrossTwoMinorVersionsSurvivesAKill(t *testing.T) {
	t.Parallel()
	const target = "v1.35.0"
	ctx, s := t.Context(), sandboxtest.Start(t, sandbox.Options{LatchkeyFlags: append(slices.Clone(latchkeyFlags), "--probes-per-cluster=1")})
	b := newGateBed(t, s, "two-minors")
	b.start(sandbox.Spec{
		Pools: []sandbox.Pool{sandbox.Windows(2)}, Variables: b.variables(b.check()), NoReadinessGate: true,
		EditClass: func(class *clusterv1.ClusterClass) {
			class.Spec.KubernetesVersions = []string{sandbox.InitialVersion, sandbox.NextVersion, target}
		},
	})
	b.wait(metav1.ConditionTrue, "lacks the readiness gate")
	b.waitEvent(v1alpha1.RolloutUnprotectedReason, `MachineDeployment "windows"`)

	b.spoil.Store(true)
	must(t, b.Upgrade(ctx, target))
	b.waitHeld("could not pull", b.login.Host+" refused the node's login")
	machines := b.waitReasons("windows", "WrongLogin", "WrongLogin")
	t.Log(b.status(1, []string{b.Name}, "held, upgrading to "+target, "2 failed", machines[0].Name, machines[1].Name, "WrongLogin", "Correct it in Secret"))
	b.status(1, []string{b.Name, "-o", "wide"}, "401 Unauthorized")
	b.status(1, []string{"-A"}, "1 of 1 Clusters held, 0 of 2 nodes verified")
	b.status(1, []string{b.Name, "--wait", "--timeout=1s"}, "Stopped waiting")
	var report status.Report
	must(t, json.Unmarshal([]byte(b.status(1, []string{b.Name, "-o", "json"})), &report))
	if len(report.Rows) != 2 || report.Rows[0].Image != b.login.Image || report.Rows[0].Cause != "WrongLogin" || !report.Held {
		t.Errorf("the JSON is %+v", report)
	}
	metrics, err := s.Latchkey.Metrics(ctx)
	must(t, err)
	for _, pattern := range []string{`latchkey_pull_check_nodes\{.*verdict="Failed"\} 2\n`, `latchkey_pull_check_held_seconds\{.*gate="upgrade"\} [0-9.]*[1-9]`} {
		if !regexp.MustCompile(pattern).MatchString(metrics) {
			t.Errorf("no metric matches %s", pattern)
		}
	}

	// The kill comes while one probe is in flight and the other waits for its turn.
	b.stall.Store(true)
	b.annotate(v1alpha1.RecheckAnnotation, "1")
	b.wait(metav1.ConditionFalse, v1alpha1.ProofPendingReason)
	b.waitPods(1)
	must(t, sandbox.Holds(ctx, "one probe runs at a time", 2*time.Second, func() error {
		if pods := b.pods(); len(pods) > 1 {
			return fmt.Errorf("%d run", len(pods))
		}
		return nil
	}))
	orphan := b.waitPods(1)[0]
	s.Latchkey.Kill()
	b.stall.Store(false)
	must(t, s.Latchkey.Start(ctx))
	b.wait(metav1.ConditionFalse, "WrongLogin")
	if slices.ContainsFunc(b.pods(), func(pod corev1.Pod) bool { return pod.UID == orphan.UID }) {
		t.Error("the killed process's pod is still there")
	}

	b.mendLogin(b.Workload.Node(machines[0].Name))
	b.waitHeld(machines[1].Name)
	b.staysHeld()
	b.mendLogin(b.Workload.Node(machines[1].Name))
	b.annotate(v1alpha1.RecheckAnnotation, "2")
	b.status(0, []string{b.Name, "--wait"}, "open", "2 verified")
	must(t, b.WaitSettled(ctx))
	b.waitPods(0)
	if after := b.waitReasons("windows", "Verified", "Verified"); after[0].UID != machines[0].UID || after[1].UID != machines[1].UID {
		t.Error("a Machine that had failed was replaced")
	}

	must(t, b.Close(ctx))
	sandboxtest.Eventually(t, "the Cluster's metrics to go", func() error {
		if metrics, err := s.Latchkey.Metrics(ctx); err != nil || strings.Contains(metrics, "latchkey_pull_check_nodes{") {
			return errors.Join(err, errors.New("they are there"))
		}
		return nil
	})
}

func TestTheSkipAnnotationFreesOneUpgradeAndNoMore(t *testing.T) {
	t.Parallel()
	ctx, b := t.Context(), newGateBed(t, sandboxtest.Shared(t), "skip")
	b.start(sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: b.variables(b.check())})

	b.spoil.Store(true)
	b.annotate(v1alpha1.SkipChecksAnnotation, sandbox.InitialVersion)
	must(t, b.Upgrade(ctx, sandbox.NextVersion))
	b.waitReasons("windows", "Verified", "WrongLogin")
	b.waitEvent("WrongLogin", "refused the node's login")

	b.annotate(v1alpha1.SkipChecksAnnotation, sandbox.NextVersion)
	must(t, b.WaitSettled(ctx))
	b.waitReasons("windows", "Skipped")
	b.waitEvent(v1alpha1.SkippedReason, "lets the upgrade to "+sandbox.NextVersion+" pass")
	b.wait(metav1.ConditionFalse, "WrongLogin")

	must(t, b.Scale(ctx, "windows", 2))
	machines := b.waitReasons("windows", "Skipped", "WrongLogin")

	// This is what "clusterctl move" does to a Machine's status.
	skipped := machines[0].DeepCopy()
	conditions.Delete(skipped, v1alpha1.RegistryPullVerifiedCondition)
	must(t, b.s.Client.Status().Patch(ctx, skipped, client.MergeFrom(&machines[0])))
	b.waitReasons("windows", "Skipped", "WrongLogin")

	must(t, b.PutPullSecret(ctx, "pull-secret", b.login.Host, b.login.User, sandbox.Marker("rotated")))
	b.status(1, []string{b.Name}, "holds an older bundle", fmt.Sprintf("kubectl -n %s delete machine %s", b.Namespace, machines[1].Name))
}

func TestACheckCanBeAddedToARunningClusterSetToWarnAndRemoved(t *testing.T) {
	t.Parallel()
	ctx, b := t.Context(), newGateBed(t, sandboxtest.Shared(t), "adopt")
	b.spoil.Store(true)
	b.start(sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: b.variables(nil)})
	b.waitReasons("windows", "NotRequired")
	b.waitReasons(sandbox.ControlPlane, "")

	check := b.check()
	must(t, b.SetVariable(ctx, "pullCheck", check))
	b.wait(metav1.ConditionFalse, "WrongLogin")
	must(t, b.Scale(ctx, "windows", 2))
	if old := b.waitReasons("windows", "NotRequired", "WrongLogin")[0]; old.Annotations[v1alpha1.AdmittedAnnotation] != v1alpha1.ServingBeforeCheckReason {
		t.Errorf("the Machine that was serving has the annotations %v", old.Annotations)
	}

	check.Mode = v1alpha1.PullCheckWarn
	must(t, b.SetVariable(ctx, "pullCheck", check))
	b.waitReasons("windows", "NotRequired", "WarnOnly")
	must(t, b.Scale(ctx, "windows", 1))
	must(t, b.Upgrade(ctx, sandbox.NextVersion))
	must(t, b.WaitSettled(ctx))
	b.wait(metav1.ConditionFalse, "WrongLogin")
	b.status(0, []string{b.Name}, "open", "Failed")

	must(t, b.SetVariable(ctx, "pullCheck", nil))
	sandboxtest.Eventually(t, "the condition to go", func() error {
		if object, err := b.Get(ctx); err != nil || conditions.Has(object, v1alpha1.RegistryPullVerifiedCondition) {
			return errors.Join(err, errors.New("it is there"))
		}
		return nil
	})
	if _, err := b.Secret(ctx, b.Name+"-latchkey-proof"); !apierrors.IsNotFound(err) {
		t.Errorf("reading the state Secret gives %v", err)
	}
	if proof, pods := b.node(b.Nodes("windows")[0].Name).Annotations[v1alpha1.ProofAnnotation], b.pods(); proof != "" || len(pods) > 0 {
		t.Errorf("the proof %q and %d pods are left", proof, len(pods))
	}

	// The skip annotation leaves its Event even with no check.
	b.annotate(v1alpha1.SkipChecksAnnotation, "v1.34.1")
	must(t, b.Upgrade(ctx, "v1.34.1"))
	b.waitEvent(v1alpha1.SkippedReason, "v1.34.1")
}

func TestTheGateCoversMachinePoolsAndNodesWithoutAMachine(t *testing.T) {
	t.Parallel()
	ctx, b := t.Context(), newGateBed(t, sandboxtest.Shared(t), "pools")
	b.start(sandbox.Spec{
		Pools:     []sandbox.Pool{{Name: "scale-set", OS: topology.Windows, Replicas: 1, MachinePool: true}, sandbox.Windows(0)},
		Variables: b.variables(b.check()),
	})
	b.wait(metav1.ConditionTrue, "has pulled")
	external := b.addExternal("joined-by-hand", false)
	b.wait(metav1.ConditionFalse, "NoLogin", external.Name)

	b.spoil.Store(true)
	must(t, b.Upgrade(ctx, sandbox.NextVersion))
	b.waitHeld(external.Name, "has no login")
	b.mendLogin(external)
	b.waitHeld("scale-set", "refused the node's login")

	// A Machine that comes now and never gets a Node, as from an autoscaler, must not keep the gate shut.
	b.Workload.OnBoot(func(n *sandbox.Node) {
		if n.Pool == "windows" {
			n.LeaveAlone()
		}
	})
	must(t, b.Scale(ctx, "windows", 1))
	b.status(1, []string{b.Name}, "Pending (not counted)")

	must(t, external.SetReady(ctx, false))
	for _, n := range b.Nodes("scale-set") {
		b.mendLogin(n)
	}
	b.waitHeld(external.Name, "not ready")
	b.staysHeld()
	must(t, external.SetReady(ctx, true))
	sandboxtest.Eventually(t, "the upgrade to end", func() error {
		if object, err := b.Get(ctx); err != nil || cluster.Upgrading(object) {
			return errors.Join(err, errors.New("it is held"))
		}
		return nil
	})
	b.wait(metav1.ConditionFalse, "it has no Node")
}

func TestTheStartupTaintStaysUntilTheNodeHasPulled(t *testing.T) {
	t.Parallel()
	b := newGateBed(t, sandboxtest.Shared(t), "taint")
	check := b.check()
	check.StartupTaint = true
	b.spoil.Store(true)
	must(t, b.Create(t.Context(), sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1), sandbox.Linux(1)}, Variables: b.variables(check)}))
	tainted := func(name string) bool { return slices.ContainsFunc(b.node(name).Spec.Taints, proof.IsStartupTaint) }

	name := b.waitReasons("windows", "WrongLogin")[0].Name
	if !tainted(name) {
		t.Fatal("a node that cannot pull has no taint")
	}
	b.waitReasons("linux", "NotRequired")
	b.mendLogin(b.Workload.Node(name))
	b.waitReasons("windows", "Verified")
	if tainted(name) {
		t.Error("a node that has pulled is still tainted")
	}
}

func TestANodeThatJoinsWithoutTheStartupTaintIsReported(t *testing.T) {
	t.Parallel()
	b := newGateBed(t, sandboxtest.Shared(t), "untainted")
	check := b.check()
	check.StartupTaint = true
	b.Workload.OnBoot((*sandbox.Node).IgnoreTaints)
	must(t, b.Create(t.Context(), sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: b.variables(check)}))
	b.waitEvent("StartupTaintMissing", "joined without the start-up taint")
}

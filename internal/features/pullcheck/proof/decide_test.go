package proof

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestTheGateHolds(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*fleet)
		want   string
	}{
		"for a new Node that took over the name and the annotation of an old one": {func(f *fleet) { f.node("win-1").UID = "other" }, "Node win-1"},
		"for proof that was copied from another node":                             {func(f *fleet) { f.node("win-1").Annotations = f.node("vmss-1").Annotations }, "Node win-1"},
		"for a new Machine on the host of an old one": {func(f *fleet) {
			f.machine("win-1").DeletionTimestamp = &metav1.Time{Time: f.now}
			f.addMachine(f.windows, "win-2").Spec.ProviderID = "cloud://win-1"
		}, "Node win-1"},
		"for a Machine whose node's name has passed to another instance": {func(f *fleet) {
			f.machine("win-1").Spec.ProviderID = "cloud://gone"
		}, "Machine win-1: it has no Node"},
		"for a failure that the node edited into a pass": {func(f *fleet) {
			f.begin("win-1")(v1alpha1.WrongLogin)
			annotations := f.node("win-1").Annotations
			annotations[v1alpha1.ProofAnnotation] = strings.Replace(annotations[v1alpha1.ProofAnnotation], `,"failure":"WrongLogin"`, "", 1)
		}, "Node win-1"},
		"for proof that cannot be read": {func(f *fleet) { f.node("win-1").Annotations[v1alpha1.ProofAnnotation] = "v1 {" }, "Node win-1"},
		"for proof in a later format": {func(f *fleet) {
			annotations := f.node("win-1").Annotations
			annotations[v1alpha1.ProofAnnotation] = "v2" + annotations[v1alpha1.ProofAnnotation][2:]
		}, "Node win-1"},
		"for proof under a key that was lost": {func(f *fleet) { f.state.Key = []byte("new") }, "its probe has not ended"},
		"for proof of another image":          {func(f *fleet) { f.check.Images[0].Image += "1" }, "its probe has not ended"},
		"for proof of only some of the images": {func(f *fleet) {
			f.check.Images = append(f.check.Images, v1alpha1.ProbeImage{Image: "example.com/b"})
		}, "its probe has not ended"},
		"for a probe that began before the version was set": {func(f *fleet) {
			f.Cluster.Spec.Topology.Version = "v1.33.0"
			end := f.begin("win-1")
			f.Cluster.Spec.Topology.Version = target
			end("")
		}, "Node win-1"},
		"for proof from before an upgrade in place":                 {func(f *fleet) { f.node("win-1").Status.NodeInfo.KubeletVersion += "+new" }, "Node win-1"},
		"for proof under other credentials":                         {func(f *fleet) { f.windows.Revision = "r2" }, "Node win-1"},
		"for credentials that are not derived":                      {func(f *fleet) { f.windows.Revision = "" }, "have not been derived"},
		"on a generation whose credentials have not been looked at": {func(f *fleet) { f.Cluster.Generation++ }, "catch up"},
		"while a source Secret is broken": {func(f *fleet) {
			f.Cluster.Status.Conditions[0].Status, f.Cluster.Status.Conditions[0].Message = metav1.ConditionFalse, "Secret team/pull-secret is missing"
		}, "Secret team/pull-secret is missing"},
		"for proof from before a live update": {func(f *fleet) { f.updateLive("win-1", "r1") }, "may still cache the old login"},
		"for a probe during which the node was updated live": {func(f *fleet) {
			end := f.begin("win-1")
			f.updateLive("win-1", "r1")
			end("")
		}, "may still cache the old login"},
		"after a recheck was asked for":             {func(f *fleet) { f.Cluster.Annotations[v1alpha1.RecheckAnnotation] = "1" }, "its probe has not ended"},
		"for a Machine with no Node":                {func(f *fleet) { f.nodes = f.nodes[1:] }, "Machine win-1: it has no Node"},
		"for a MachineDeployment short of replicas": {func(f *fleet) { f.remove("win-1") }, `MachineDeployment "windows", which has fewer nodes`},
		"for a MachinePool short of replicas":       {func(f *fleet) { f.remove("vmss-1") }, `MachinePool "scale-set", which has fewer nodes`},
		"for a pool whose only Machine is being deleted": {func(f *fleet) {
			f.machine("win-1").DeletionTimestamp = &metav1.Time{Time: f.now}
		}, "has fewer nodes"},
		"for a node that is not ready":       {func(f *fleet) { f.setReady("win-1", false) }, "Node win-1: it is not ready"},
		"for a node of a MachinePool":        {func(f *fleet) { f.begin("vmss-1")(v1alpha1.WrongLogin) }, "Node vmss-1 could not pull"},
		"for a Windows Node with no Machine": {func(f *fleet) { f.begin("external-1")(v1alpha1.NoLogin) }, "Node external-1 could not pull"},
		"for a Windows node in a pool that passes for Linux": {func(f *fleet) {
			f.node("linux-1").Status.NodeInfo.OperatingSystem = "windows"
		}, "Node linux-1"},
		"for a Windows build that no image is for": {func(f *fleet) { f.check.Images[0].OSBuild = "10.0.17763" }, "no entry of pullCheck.images is for Windows build " + testBuild},
		"for the replacement of a Machine that was deleted": {func(f *fleet) {
			f.remove("win-1")
			f.addMachine(f.windows, "win-2")
		}, "Machine win-2"},
		"for a late node that has failed": {func(f *fleet) {
			f.grow(f.windows, "win-2")
			f.begin("win-2")(v1alpha1.WrongLogin)
		}, "Node win-2 could not pull"},
		"for a late node that failed and has only been rate-limited and timed out since": {func(f *fleet) {
			f.grow(f.windows, "win-2")
			for _, failure := range []v1alpha1.PullFailure{v1alpha1.WrongLogin, v1alpha1.RateLimited, v1alpha1.TimedOut} {
				f.begin("win-2")(failure)
			}
		}, "Node win-2 could not pull"},
		"for a late node that failed and has not been probed since the credentials changed": {func(f *fleet) {
			f.grow(f.windows, "win-2")
			f.begin("win-2")(v1alpha1.WrongLogin)
			f.rotate("r2")
			f.pass("win-1", "vmss-1", "external-1")
		}, "Node win-2"},
		"for a Machine that was added while a pool was still at the old version": {func(f *fleet) {
			f.state.Reached, f.linux.Version = nil, "v1.33.0"
			f.reconcile()
			f.grow(f.windows, "win-2")
			f.linux.Version = target
		}, "Node win-2"},
		"for an enforced pool although one that only warns has failed": {func(f *fleet) {
			f.scaleSet.Variables.PullCheck = &v1alpha1.PullCheck{Images: f.check.Images, Mode: v1alpha1.PullCheckWarn}
			f.begin("vmss-1")(v1alpha1.WrongLogin)
			f.setReady("win-1", false)
		}, "Node win-1"},
	} {
		t.Run(name, func(t *testing.T) {
			f := verifiedFleet()
			if _, d := f.reconcile(); !d.Open {
				t.Fatalf("it holds before the change: %s", d.Message)
			}
			tc.change(f)
			if _, d := f.reconcile(); d.Open || d.Verified || !strings.Contains(d.Message, tc.want) {
				t.Errorf("got %+v, want a hold that says %q", d, tc.want)
			}
		})
	}
}

func TestTheGateOpens(t *testing.T) {
	for name, change := range map[string]func(*fleet){
		"for a node that holds an older bundle and still pulls": func(f *fleet) {
			f.updateLive("win-1", "r1")
			f.rotate("r2")
			f.windows.LiveRevision = "r2"
			f.pass("win-1", "vmss-1", "external-1")
		},
		"whatever a Linux node out of scope does": func(f *fleet) { f.setReady("linux-1", false); f.linux.Replicas = 9 },
		"without a Linux Node that has no Machine": func(f *fleet) {
			f.join(&cluster.Pool{Pool: &topology.Pool{OS: topology.Linux}}, "stray")
			f.check.Images[0].Nodes, f.state.Reached = v1alpha1.AllNodes, nil
			f.pass("linux-1")
		},
		"without a Machine that is being deleted, or its node": func(f *fleet) {
			f.grow(f.windows, "win-2")
			f.begin("win-2")(v1alpha1.WrongLogin)
			f.machine("win-2").DeletionTimestamp = &metav1.Time{Time: f.now}
		},
		"without a pool that is scaled to zero": func(f *fleet) {
			f.begin("win-1")(v1alpha1.WrongLogin)
			f.windows.Replicas = 0
		},
		"without a pool that an override takes out": func(f *fleet) {
			f.begin("win-1")(v1alpha1.WrongLogin)
			f.windows.Variables.PullCheck = nil
		},
		"without replicas that were added late": func(f *fleet) { f.windows.Replicas, f.scaleSet.Replicas = 5, 5 },
		"without a late Machine that has no Node": func(f *fleet) {
			f.windows.Replicas++
			f.addMachine(f.windows, "win-2")
		},
		"without late nodes that await their probe": func(f *fleet) {
			f.grow(f.windows, "win-2")
			f.grow(f.scaleSet, "vmss-2")
			f.join(f.External, "external-2")
		},
		"without a late node whose probe only timed out": func(f *fleet) {
			f.grow(f.windows, "win-2")
			f.begin("win-2")(v1alpha1.TimedOut)
		},
		"without a late node that failed, then pulled, and then only timed out": func(f *fleet) {
			f.grow(f.windows, "win-2")
			for _, failure := range []v1alpha1.PullFailure{v1alpha1.WrongLogin, "", v1alpha1.TimedOut} {
				f.begin("win-2")(failure)
			}
		},
		"without a pool that was added late": func(f *fleet) { f.grow(f.addPool(topology.MachineDeployment, "new", topology.Windows), "new-1") },
		"without replicas that came back after the pool had shrunk": func(f *fleet) {
			f.windows.Replicas = 0
			f.remove("win-1")
			f.reconcile()
			f.grow(f.windows, "win-2")
		},
		"after the recheck annotation was removed": func(f *fleet) {
			f.Cluster.Annotations[v1alpha1.RecheckAnnotation] = "1"
			f.pass("win-1", "vmss-1", "external-1")
			delete(f.Cluster.Annotations, v1alpha1.RecheckAnnotation)
		},
		"after a move, with no new probe": (*fleet).move,
		"after a move, still without the late Machines": func(f *fleet) {
			f.grow(f.windows, "win-2")
			f.move()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := verifiedFleet()
			change(f)
			if _, d := f.reconcile(); !d.Open || !d.Verified {
				t.Errorf("got %+v", d)
			}
		})
	}
}

func TestTheModeWarnReportsAndHoldsNothing(t *testing.T) {
	f := verifiedFleet()
	f.check.Mode = v1alpha1.PullCheckWarn
	f.begin("win-1")(v1alpha1.WrongLogin)
	if _, d := f.reconcile(); !d.Open || d.Verified || d.Reason != "WrongLogin" || Enforced(f.Topology) {
		t.Errorf("got %+v, enforced %t", d, Enforced(f.Topology))
	}
}

func TestOutsideAnUpgradeEveryNodeCounts(t *testing.T) {
	f := verifiedFleet()
	delete(f.Cluster.Annotations, runtimev1.PendingHooksAnnotation)
	f.grow(f.windows, "win-2")
	if _, d := f.reconcile(); d.Verified || f.state.Reached != nil {
		t.Errorf("got %+v, reached %+v", d, f.state.Reached)
	}
}

func TestAControlPlaneThatSpellsItsMachinesVersionInItsOwnWayDoesNotHoldTheUpgrade(t *testing.T) {
	f := newFleet()
	f.addMachine(f.addPool(topology.ControlPlane, topology.ControlPlaneName, topology.Linux), "cp-1").Spec.Version = target + "+distro.0"
	if f.reconcile(); f.state.Reached == nil {
		t.Error("the version is never reached")
	}
}

func TestAnUpgradeIsNotReachedWhile(t *testing.T) {
	for name, change := range map[string]func(*fleet){
		"a pool is at the version before":       func(f *fleet) { f.linux.Version = "v1.33.0" },
		"a pool has not been created":           func(f *fleet) { f.linux.OS = "" },
		"a Machine is at the version before":    func(f *fleet) { f.machine("linux-1").Spec.Version = "v1.33.0" },
		"a kubelet awaits its upgrade in place": func(f *fleet) { f.machine("win-1").Status.NodeInfo = &corev1.NodeSystemInfo{KubeletVersion: "v1.33.0"} },
		"a MachinePool has an old node":         func(f *fleet) { f.node("vmss-1").Status.NodeInfo.KubeletVersion = "v1.33.0" },
		"the next upgrade has only begun":       func(f *fleet) { f.Cluster.Spec.Topology.Version = "v1.35.0" },
	} {
		t.Run(name, func(t *testing.T) {
			f := verifiedFleet()
			f.state.Reached.Version = "v1.33.0"
			change(f)
			if f.reconcile(); f.state.Reached != nil {
				t.Errorf("reached is %+v", f.state.Reached)
			}
		})
	}
}

func TestAReleaseHolds(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*fleet)
		want   bool
	}{
		"while nothing changes":                  {func(f *fleet) { f.now = f.now.Add(PermitLife) }, true},
		"on a replica whose clock is behind":     {func(f *fleet) { f.now = f.now.Add(-time.Second) }, true},
		"although an autoscaler adds Machines":   {func(f *fleet) { f.grow(f.windows, "win-2") }, true},
		"not once it has aged":                   {func(f *fleet) { f.now = f.now.Add(PermitLife + time.Second) }, false},
		"not if it is from the far future":       {func(f *fleet) { f.now = f.now.Add(-time.Hour) }, false},
		"not on a new generation":                {(*fleet).edit, false},
		"not after a move":                       {func(f *fleet) { f.Cluster.UID = "other" }, false},
		"not under new credentials":              {func(f *fleet) { f.windows.Revision = "r2" }, false},
		"not once a source is broken":            {func(f *fleet) { f.Cluster.Status.Conditions[0].Status = metav1.ConditionFalse }, false},
		"not after a recheck was asked for":      {func(f *fleet) { f.Cluster.Annotations[v1alpha1.RecheckAnnotation] = "1" }, false},
		"not once a Machine has gone":            {func(f *fleet) { f.remove("win-1") }, false},
		"not once a Machine is being deleted":    {func(f *fleet) { f.machine("win-1").DeletionTimestamp = &metav1.Time{Time: f.now} }, false},
		"not once a MachinePool has lost a node": {func(f *fleet) { f.remove("vmss-1") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := verifiedFleet()
			s, _ := f.reconcile()
			annotations := map[string]string{v1alpha1.ReleaseAnnotation: s.Permit(f.now).Encode()}
			tc.change(f)
			if _, got := f.Permitted(annotations, f.now); got != tc.want {
				t.Errorf("permitted is %t", got)
			}
		})
	}
}

func TestAMachineDeploymentGetsAWarning(t *testing.T) {
	rolling := func(unavailable, surge intstr.IntOrString) func(*clusterv1.MachineDeployment) {
		return func(md *clusterv1.MachineDeployment) {
			md.Spec.Rollout.Strategy.RollingUpdate.MaxUnavailable, md.Spec.Rollout.Strategy.RollingUpdate.MaxSurge = &unavailable, &surge
		}
	}
	for name, tc := range map[string]struct {
		change func(*clusterv1.MachineDeployment)
		want   string
	}{
		"not with the default strategy":       {rolling(intstr.FromInt32(0), intstr.FromInt32(1)), ""},
		"not if a percentage comes to no one": {rolling(intstr.FromString("10%"), intstr.FromString("10%")), ""},
		"if it lacks the gate":                {func(md *clusterv1.MachineDeployment) { md.Spec.Template.Spec.ReadinessGates = nil }, "lacks the readiness gate"},
		"if machines may be unavailable":      {rolling(intstr.FromInt32(1), intstr.FromInt32(1)), "deletes old machines"},
		"if it may not surge":                 {rolling(intstr.FromString("10%"), intstr.FromInt32(0)), "deletes old machines"},
		"if it waits for deletions": {func(md *clusterv1.MachineDeployment) {
			md.Spec.Rollout.Strategy.Type = clusterv1.OnDeleteMachineDeploymentStrategyType
		}, "deletes old machines"},
	} {
		t.Run(name, func(t *testing.T) {
			f := verifiedFleet()
			f.windows.Deployment, f.linux.Deployment = &clusterv1.MachineDeployment{}, &clusterv1.MachineDeployment{}
			f.windows.Deployment.Spec.Template.Spec.ReadinessGates = f.machine("win-1").Spec.ReadinessGates
			tc.change(f.windows.Deployment)
			if got := strings.Join(f.Warnings(), "\n"); (got == "") != (tc.want == "") || !strings.Contains(got, tc.want) || strings.Contains(got, "linux") {
				t.Errorf("the warnings are %q", got)
			}
		})
	}
}

func BenchmarkSurvey(b *testing.B) {
	for _, size := range []int{100, 1000} {
		b.Run(fmt.Sprint("nodes=", size), func(b *testing.B) {
			f := newFleet()
			for i := range size {
				f.grow(f.windows, fmt.Sprintf("win-%04d", i))
			}
			for _, r := range f.survey().Rows {
				r.Node.Annotations[v1alpha1.ProofAnnotation] = r.Conclude(FailAll(r.Images, "", ""), f.now).Encode(f.state.Key)
			}
			b.ReportAllocs()
			for b.Loop() {
				if _, d := f.reconcile(); !d.Open {
					b.Fatal(d.Message)
				}
			}
		})
	}
}

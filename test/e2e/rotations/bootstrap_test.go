package rotations

import (
	"cmp"
	"errors"
	"os/exec"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

func newBootstrapBed(t *testing.T) *bed {
	t.Helper()
	b := newBed(t)
	b.auth.Delivery, b.auth.Live = "", nil
	return b
}

func TestATypoReachesNoMachineAndHoldsTheUpgrade(t *testing.T) {
	ctx, b := t.Context(), newBootstrapBed(t)
	b.start(sandbox.Windows(1), sandbox.Linux(1))
	b.wait(v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionTrue, `no pull check covers the control plane, MachineDeployment "linux"`, "does not stop")
	typo := b.mistype()
	b.must(b.Upgrade(ctx, sandbox.NextVersion))
	b.waitUpgradeHeld("refuses its login")
	b.status(1, "", "NodeCredentialsReady="+rejected, "RegistryAccessible=LoginRefused")
	b.status(1, "demo --wait --timeout 1s", "held, upgrading")

	t.Log("The skip annotation frees the upgrade, and its machines get the stable revision.")
	b.annotate(v1alpha1.SkipChecksAnnotation, sandbox.NextVersion)
	b.status(0, "demo --wait --for=upgraded --timeout 5m")
	for _, n := range b.Nodes("") {
		if b.passwordOn(n) != b.first {
			t.Errorf("%s has another password", n.Name)
		}
	}
	b.must(b.WaitSettled(ctx))
	b.wantReached(typo, 0)

	t.Log("The registry learns that password, and the user asks for another try.")
	b.registry.AddLogin(user, typo)
	b.annotate(v1alpha1.RetryDeliveryAnnotation, "1")
	b.wait(ready, metav1.ConditionTrue)
	b.scale("linux", 2)
	b.wantReached(typo, 1)
}

func TestWithoutTheRegistryCheckATypoCostsTheFirstCheckedMachine(t *testing.T) {
	ctx, b := t.Context(), newBootstrapBed(t)
	b.unchecked = true
	b.start(sandbox.Windows(1), sandbox.Linux(1))
	b.wait(delivered, metav1.ConditionTrue, "Unchecked: the registry check has not run")
	var typo string
	b.must(b.ChangeSources(ctx, func() error { typo = b.mistype(); return nil }))
	b.must(b.Scale(ctx, "windows", 2))
	b.wait(ready, metav1.ConditionFalse, rejected, "first to be checked")
	b.deleteMachine(b.waitCanary(typo).Name)
	b.scale("linux", 2)
	b.waitAll("", b.first)
	b.wantReached(typo, 1)
}

func TestNodesThatKeepTheOldPasswordAreCountedAndNamed(t *testing.T) {
	b := newBootstrapBed(t)
	b.start(sandbox.Windows(1), sandbox.Linux(1))
	b.status(0, "demo --wait --for=delivered --timeout 1m", "3 of 3 nodes")
	b.rotate()
	b.status(1, "demo --wait --for=delivered --timeout 1s")
	old := b.Nodes("linux")[0].Name
	b.wait(delivered, metav1.ConditionFalse, v1alpha1.OlderRevisionReason, "0 of 3 nodes hold the current revision", old)
	b.deleteMachine(old)
	if message := b.wait(delivered, metav1.ConditionFalse, "1 of 3 nodes"); strings.Contains(message, old) {
		t.Errorf("the message is %q", message)
	}
}

func TestAControlPlaneWithARevokedLoginIsRolledAndNotDeleted(t *testing.T) {
	ctx, b := t.Context(), newBootstrapBed(t)
	b.check.Images[0].Nodes = v1alpha1.AllNodes
	b.start()
	b.wait(v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionTrue)
	b.registry.Revoke(user, b.first)
	b.annotate(v1alpha1.RecheckAnnotation, "1")
	b.wait(ready, metav1.ConditionFalse, v1alpha1.RevisionFailingReason)
	b.rotate()
	message := b.wait(v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionFalse, "older bundle")
	_, command, _ := strings.Cut(pullcheck.WithoutWarnings(message), "run: kubectl")
	if strings.Contains(message, "delete machine") || command == "" {
		t.Fatalf("the advice is %q", message)
	}
	kubectl := exec.CommandContext(ctx, "sh", "-c", `"$0" --kubeconfig "$1"`+command, programs.Path(t, "kubectl"), b.s.Management.Kubeconfig)
	if output, err := kubectl.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	sandboxtest.Eventually(t, "Cluster API to schedule the rollout", func() error {
		object, err := b.Get(ctx)
		controlPlane := &controlplanev1.KubeadmControlPlane{}
		err = cmp.Or(err, b.s.Client.Get(ctx, client.ObjectKey{Namespace: b.Namespace, Name: object.Spec.ControlPlaneRef.Name}, controlPlane))
		if err == nil && controlPlane.Spec.Rollout.After.IsZero() {
			return errors.New("the control plane has no rollout.after")
		}
		return err
	})
}

func TestAnUpgradeWaitsForItsImagesAndForLoginsThatWork(t *testing.T) {
	ctx, b := t.Context(), newBootstrapBed(t)
	b.check.BeforeUpgrade = &v1alpha1.BeforeUpgrade{Images: []v1alpha1.ProbeImage{{Image: b.registry.Addr() + "/kube-proxy:{version}-hostprocess"}}}
	b.start(sandbox.Windows(2))
	b.must(b.Upgrade(ctx, sandbox.NextVersion))
	image := "kube-proxy:" + sandbox.NextVersion + "-hostprocess"
	b.waitUpgradeHeld(image, "no such image")
	b.status(1, "demo", image)
	b.addViewer()
	b.status(1, "--as viewer demo", image)

	t.Log("Two things are wrong at once: the password is revoked too.")
	b.registry.Revoke(user, b.first)
	b.annotate(v1alpha1.RecheckAnnotation, "1")
	b.waitUpgradeHeld("known to fail")
	b.registry.AddLogin(user, b.first)
	b.push(image)
	b.annotate(v1alpha1.RecheckAnnotation, "2")
	b.must(b.WaitSettled(ctx))
	if pulls := b.registry.Pulls("kube-proxy"); len(pulls) == 0 {
		t.Error("the upgrade has ended, but no node has pulled the image")
	}
}

// addViewer lets the user "viewer" read Cluster API's objects, and no Secrets.
func (b *bed) addViewer() {
	b.t.Helper()
	b.must(b.Apply(b.t.Context(), []byte(`
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: viewer}
rules: [{apiGroups: [cluster.x-k8s.io], resources: ["*"], verbs: [get, list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: viewer}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: viewer}]`)))
}

func TestStatusGoesByTheConditionsForSomeoneWhoMayNotReadSecrets(t *testing.T) {
	b := newBootstrapBed(t)
	b.start(sandbox.Windows(1))
	b.wait(v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionTrue)
	b.addViewer()
	b.status(0, "--as viewer demo --wait --for=verified --timeout 1m", "demo: open", "last recorded")
	b.status(0, "--as viewer", "2/2")
	b.status(1, "--as viewer demo --wait --for=delivered", "cannot be confirmed")
	b.mistype()
	b.wait(ready, metav1.ConditionFalse, rejected)
	b.status(1, "--as viewer demo", "refuses its login")
}

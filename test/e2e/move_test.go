package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

var clusterConditions = []string{v1alpha1.NodeCredentialsReadyCondition, v1alpha1.CloudConfigReadyCondition, v1alpha1.RegistryPullVerifiedCondition}

// startWithEveryKey starts an OpenStack cluster with a gated Windows worker, a login, a pull check and a cloud.conf.
func startWithEveryKey(t *testing.T, s *sandbox.Sandbox, name string) (*sandbox.Cluster, sandboxtest.Login) {
	t.Helper()
	c := sandboxtest.NewCluster(t, s, name)
	login := sandboxtest.NewLogin(t, s, c)
	must(t, c.PutSecret(t.Context(), "clouds", cloudsYAML("openstack", sandbox.Marker("cloud"))))
	variables := loginAndCheck(login)
	variables["cloudConfig"] = "{nodeFile: ControlPlane, loadBalancer: {enabled: true}}"
	must(t, c.Create(t.Context(), sandbox.Spec{Cloud: sandbox.OpenStack, Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: variables}))
	waitUntilAllIsWell(t, c)
	return c, login
}

func waitUntilAllIsWell(t *testing.T, c *sandbox.Cluster) {
	t.Helper()
	must(t, c.WaitSettled(t.Context()))
	for _, kind := range clusterConditions {
		_, err := c.WaitCondition(t.Context(), kind, metav1.ConditionTrue)
		must(t, err)
	}
}

func derivedSecrets(t *testing.T, s *sandbox.Sandbox, namespace string) (names []string) {
	t.Helper()
	var list corev1.SecretList
	must(t, s.Client.List(t.Context(), &list, client.InNamespace(namespace), client.HasLabels{v1alpha1.DerivedLabel}))
	for _, secret := range list.Items {
		names = append(names, secret.Name)
	}
	return names
}

func waitForNoDerivedSecret(t *testing.T, s *sandbox.Sandbox, c *sandbox.Cluster) {
	t.Helper()
	sandboxtest.Eventually(t, "the derived Secrets to go", func() error {
		if left := derivedSecrets(t, s, c.Namespace); len(left) > 0 {
			return fmt.Errorf("%v are left", left)
		}
		return nil
	})
	for _, source := range []string{"pull-secret", "clouds"} {
		_, err := c.Secret(t.Context(), source)
		must(t, err)
	}
}

// move takes a Cluster to a new management cluster. Nothing owns the source Secrets, so clusterctl leaves them behind. They go first.
func move(t *testing.T, source *sandbox.Sandbox, c *sandbox.Cluster, secrets ...string) (*sandbox.Sandbox, *sandbox.Cluster) {
	t.Helper()
	ctx, clusterctl := t.Context(), programs.Path(t, "clusterctl")
	target := sandboxtest.Start(t, sandbox.Options{LatchkeyFlags: latchkeyFlags})
	moved := target.Attach(c.Key(), c.Workload)
	must(t, target.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace}}))
	for _, name := range secrets {
		secret, err := c.Secret(ctx, name)
		must(t, err)
		secret.ObjectMeta = metav1.ObjectMeta{Namespace: c.Namespace, Name: name}
		must(t, target.Client.Create(ctx, secret))
	}
	cmd := exec.CommandContext(ctx, clusterctl, "move", "--namespace", c.Namespace,
		"--kubeconfig", source.Management.Kubeconfig, "--to-kubeconfig", target.Management.Kubeconfig)
	cmd.Env = []string{"HOME=" + t.TempDir(), "CLUSTERCTL_DISABLE_VERSIONCHECK=true"}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("clusterctl move: %v\n%s", err, output)
	}
	return target, moved
}

func TestAMoveRevokesNothingAndTheTargetCarriesOn(t *testing.T) {
	t.Parallel()
	ctx, source := t.Context(), sandboxtest.Shared(t)
	o := newOpenStackCluster(t, sandboxtest.NewCluster(t, source, "move-minted"))
	must(t, o.Create(ctx, sandbox.Spec{Cloud: sandbox.OpenStack, Variables: sandbox.Variables{"cloudConfig": "applicationCredential: {}"}}))
	o.wait(metav1.ConditionTrue)
	must(t, o.WaitSettled(ctx))
	before, _, err := o.workingLogin()
	must(t, err)

	_, o.Cluster = move(t, source, o.Cluster, "clouds")
	o.wait(metav1.ConditionTrue)
	if after, _, err := o.workingLogin(); err != nil || after != before {
		t.Errorf("the move has replaced or revoked the credential (%v)", err)
	}
	o.waitCredentials(1)
	must(t, o.Close(ctx))
	o.waitCredentials(0)
}

func TestAMovedClusterKeepsItsMachinesAndItsProofAndIsLaterDeletedCleanly(t *testing.T) {
	t.Parallel()
	ctx, source := t.Context(), sandboxtest.Shared(t)
	c, login := startWithEveryKey(t, source, "move")
	before, err := c.Snapshot(ctx)
	must(t, err)
	cloudConfigVersion := func() string {
		secret := &corev1.Secret{}
		must(t, c.Workload.Client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "cloud-config"}, secret))
		return secret.ResourceVersion
	}
	pulls, delivered, derived := len(source.Registry.Pulls(login.Repository)), cloudConfigVersion(), derivedSecrets(t, source, c.Namespace)

	target, moved := move(t, source, c, "pull-secret", "clouds")
	waitUntilAllIsWell(t, moved)
	must(t, moved.Unchanged(ctx, before))
	if now := len(source.Registry.Pulls(login.Repository)); now != pulls || pulls == 0 {
		t.Errorf("the registry had served %d pulls before the move, and %d after it", pulls, now)
	}
	if cloudConfigVersion() != delivered {
		t.Error("the move has rewritten the workload cluster's cloud.conf")
	}
	if left, arrived := derivedSecrets(t, source, c.Namespace), derivedSecrets(t, target, c.Namespace); len(left) > 0 || !slices.Equal(arrived, derived) {
		t.Errorf("of the derived Secrets %v, %v have arrived and %v are left behind", derived, arrived, left)
	}

	programs.Path(t, "kube-controller-manager")
	must(t, target.Management.StartControllers("garbagecollector"))
	must(t, moved.Close(ctx))
	waitForNoDerivedSecret(t, target, moved)
	if _, err := moved.Get(ctx); !apierrors.IsNotFound(err) {
		t.Errorf("the derived Secrets went before their Cluster (error %v)", err)
	}
}

func TestRemovingEveryVariableLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c, login := startWithEveryKey(t, s, "removal")
	must(t, c.Update(ctx, func(cluster *clusterv1.Cluster) { cluster.Spec.Topology.Variables = nil }))
	must(t, c.WaitSettled(ctx))

	waitForNoDerivedSecret(t, s, c)
	sandboxtest.Eventually(t, "the conditions to go", func() error {
		cluster, err := c.Get(ctx)
		must(t, err)
		if slices.ContainsFunc(clusterConditions, func(kind string) bool { return conditions.Has(cluster, kind) }) {
			return errors.New(c.Describe(ctx))
		}
		return nil
	})
	for _, n := range c.Nodes("") {
		if _, err := n.Pull(ctx, login.Image); err == nil || strings.Contains(string(n.BootstrapData), "latchkey") {
			t.Errorf("%s still has what Latchkey gave it", n.Name)
		}
	}
}

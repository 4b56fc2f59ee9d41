package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// change edits an object of the management cluster.
func change[T client.Object](t *testing.T, s *sandbox.Sandbox, key client.ObjectKey, object T, edit func(T)) {
	t.Helper()
	must(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := s.Management.Client.Get(t.Context(), key, object); err != nil {
			return err
		}
		edit(object)
		return s.Management.Client.Update(t.Context(), object)
	}))
}

func TestVariablesMoveToTheClassWithoutARolloutAndABadDefaultOpensNothing(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "defaults")
	login := sandboxtest.NewLogin(t, s, c)
	const auth = "pullSecrets: [{name: pull-secret}]"
	check := "images: [{image: '" + login.Image + "'}]"
	must(t, c.Create(ctx, sandbox.Spec{
		Pools:     []sandbox.Pool{sandbox.Linux(0), sandbox.Windows(1)},
		Variables: sandbox.Variables{"registryAuth": auth, "pullCheck": check},
	}))
	must(t, c.WaitSettled(ctx))
	before, err := c.Snapshot(ctx)
	must(t, err)
	object, err := c.Get(ctx)
	must(t, err)
	setDefaults := func(check string) {
		change(t, s, object.GetClassKey(), &clusterv1.ClusterClass{}, func(class *clusterv1.ClusterClass) {
			class.Spec.Patches[len(class.Spec.Patches)-1].External.Settings = map[string]string{"defaults.registryAuth": auth, "defaults.pullCheck": check}
		})
	}
	wait := func(condition string, status metav1.ConditionStatus, words ...string) {
		t.Helper()
		_, err := c.WaitCondition(ctx, condition, status, words...)
		must(t, err)
	}
	if err := c.SetVariable(ctx, "pullCheck", "mode: Warn"); err == nil || !strings.Contains(err.Error(), "images is required") {
		t.Fatalf("with no default, a check without images gave %v", err)
	}

	setDefaults(check)
	sandboxtest.Eventually(t, "a value that needs the default is admitted", func() error { return c.SetVariable(ctx, "pullCheck", "mode: Enforce") })
	must(t, c.Update(ctx, func(cluster *clusterv1.Cluster) { cluster.Spec.Topology.Variables = nil }))
	rotated := sandbox.Marker("by-default")
	s.Registry.AddLogin(login.User, rotated, c.Namespace)
	must(t, c.PutPullSecret(ctx, "pull-secret", login.Host, login.User, rotated))
	waitForRegistryBundles(t, c, "the new password", rotated)
	must(t, c.Repatch(ctx))
	must(t, c.Unchanged(ctx, before))

	setDefaults(check + "\nmode: Never")
	wait(clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionFalse, v1alpha1.GeneratePatchesHandler)
	// Before v1.14, Cluster API keeps a hook's refusal to its log.
	if sandbox.CAPIVersion() == "" {
		wait(clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionFalse, "defaults.pullCheck", "pullCheck.mode")
	}
	wait(v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionFalse, "defaults.pullCheck", "pullCheck.mode")
	setDefaults(check)
	wait(v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionTrue)
	must(t, c.Repatch(ctx))
	must(t, c.Unchanged(ctx, before))
}

func TestASharedSecretServesOnlyWhileItsOwnerConsents(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	owner, c := sandboxtest.NewLightCluster(t, s, "owner"), sandboxtest.NewCluster(t, s, "tenant")
	login := sandboxtest.NewLogin(t, s, owner)
	must(t, c.Create(ctx, sandbox.Spec{
		Pools:     []sandbox.Pool{sandbox.Linux(0), sandbox.Windows(0)},
		Variables: sandbox.Variables{"registryAuth": "pullSecrets: [{name: pull-secret, namespace: " + owner.Namespace + "}]"},
	}))
	wait := func(status metav1.ConditionStatus, words ...string) {
		t.Helper()
		_, err := c.WaitCondition(ctx, v1alpha1.NodeCredentialsReadyCondition, status, words...)
		must(t, err)
	}
	const refusal = "does not exist or is not shared"
	share := func() {
		must(t, owner.AnnotateSecret(ctx, "pull-secret", map[string]string{v1alpha1.AllowedNamespacesAnnotation: "fleet=main"}))
	}
	label := func(fleet string) {
		change(t, s, client.ObjectKey{Name: c.Namespace}, &corev1.Namespace{}, func(n *corev1.Namespace) { n.Labels["fleet"] = fleet })
	}
	rotate := func(name string) string {
		password := sandbox.Marker(name)
		s.Registry.AddLogin(login.User, password, owner.Namespace)
		must(t, owner.PutPullSecret(ctx, "pull-secret", login.Host, login.User, password))
		return password
	}
	wait(metav1.ConditionFalse, refusal)
	share()
	label("main")
	waitForRegistryBundles(t, c, "the shared password", login.Password)

	t.Log("The Secret is deleted and made again, as External Secrets does.")
	must(t, owner.DeleteSecret(ctx, "pull-secret"))
	wait(metav1.ConditionFalse, refusal)
	second := rotate("recreated")
	share()
	waitForRegistryBundles(t, c, "the second password", second)
	wait(metav1.ConditionTrue)

	t.Log("The namespace loses its label, and with it the next password.")
	label("other")
	wait(metav1.ConditionFalse, refusal)
	third := rotate("withheld")
	must(t, c.Repatch(ctx))
	wait(metav1.ConditionFalse, refusal)
	waitForRegistryBundles(t, c, "the second password still", second)
	label("main")
	waitForRegistryBundles(t, c, "the third password", third)
}

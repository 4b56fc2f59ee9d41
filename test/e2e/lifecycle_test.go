package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/topology"
)

// loginAndCheck gives every node the login, and asks the Windows workers to prove it.
func loginAndCheck(login sandboxtest.Login) sandbox.Variables {
	return sandbox.Variables{
		"registryAuth": "pullSecrets: [{name: pull-secret}]",
		"pullCheck":    fmt.Sprintf("images: [{image: %q}]", login.Image),
	}
}

// everyNodePulls fails the test unless the pool, or the Cluster for "", has that many nodes and each can pull the image.
func everyNodePulls(t *testing.T, c *sandbox.Cluster, pool string, want int, image string) {
	t.Helper()
	nodes := c.Nodes(pool)
	if len(nodes) != want {
		t.Errorf("pool %q has %d nodes, want %d", pool, len(nodes), want)
	}
	for _, n := range nodes {
		if _, err := n.Pull(t.Context(), image); err != nil {
			t.Errorf("%s: %v", n.Name, err)
		}
	}
}

func TestWithoutTheReadinessGateClusterAPIReportsThatAfterClusterUpgradeBlocks(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "after-upgrade")
	login := sandboxtest.NewLogin(t, s, c)
	must(t, c.Create(ctx, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: loginAndCheck(login), NoReadinessGate: true}))
	must(t, c.WaitSettled(ctx))

	typo := sandbox.Marker("typo")
	must(t, c.ChangeSources(ctx, func() error { return c.PutPullSecret(ctx, "pull-secret", login.Host, login.User, typo) }))
	must(t, c.Upgrade(ctx, sandbox.NextVersion))
	message, err := c.WaitHeld(ctx, "AfterClusterUpgrade", login.Host, "refused the node's login")
	must(t, err)

	// Nothing has stopped the rollout, so the one worker that is left is the one that cannot pull.
	machines, err := c.Machines(ctx, "windows")
	must(t, err)
	if len(machines) != 1 || machines[0].Spec.Version != sandbox.NextVersion || !strings.Contains(message, machines[0].Name) {
		t.Fatalf("the hold should name the one upgraded worker:\n%s", message)
	}
	must(t, sandbox.Holds(ctx, "the upgrade stays held", 5*time.Second, func() error {
		_, err := c.HasCondition(ctx, clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionFalse, "AfterClusterUpgrade")
		return err
	}))

	// That worker has had the typo rejected, so the next gets the password before it.
	_, err = c.WaitCondition(ctx, v1alpha1.NodeCredentialsReadyCondition, metav1.ConditionFalse, v1alpha1.RevisionRejectedReason, "Secret "+c.Namespace+"/pull-secret")
	must(t, err)
	must(t, c.PutPullSecret(ctx, "pull-secret", login.Host, login.User, login.Password))
	must(t, s.Client.Delete(ctx, &machines[0]))
	must(t, c.WaitSettled(ctx))
	_, err = c.WaitCondition(ctx, v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionTrue)
	must(t, err)
	everyNodePulls(t, c, "windows", 1, login.Image)
}

func TestAClusterThatAsksForNothingIsNeitherPatchedNorHeld(t *testing.T) {
	t.Parallel()
	pools := []sandbox.Pool{sandbox.Windows(1)}
	for name, spec := range map[string]sandbox.Spec{
		"it sets no variable": {Pools: pools},
		"its class has not opted in, and has a variable of its own by one of our names": {
			Pools: pools, NoOptIn: true, Variables: sandbox.Variables{"pullCheck": "some text"},
			EditClass: func(class *clusterv1.ClusterClass) {
				variable := clusterv1.ClusterClassVariable{Name: "pullCheck", Required: new(false)}
				variable.Schema.OpenAPIV3Schema.Type = "string"
				class.Spec.Variables = append(class.Spec.Variables, variable)
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			c := sandboxtest.NewLightCluster(t, sandboxtest.Shared(t), "bystander")
			must(t, c.Create(ctx, spec))
			must(t, c.WaitSettled(ctx))
			must(t, c.Upgrade(ctx, sandbox.NextVersion))
			must(t, c.WaitSettled(ctx))

			machines, err := c.Machines(ctx, "windows")
			must(t, err)
			if gated := len(machines[0].Spec.ReadinessGates) > 0; gated == spec.NoOptIn || !conditions.IsTrue(&machines[0], clusterv1.MachineAvailableCondition) {
				t.Errorf("the worker should be available, and gated only in a class that opted in. Its gates: %v", machines[0].Spec.ReadinessGates)
			}
			showsNoTraceOfLatchkey(t, c)
		})
	}
}

func showsNoTraceOfLatchkey(t *testing.T, c *sandbox.Cluster) {
	t.Helper()
	snapshot, err := c.Snapshot(t.Context())
	must(t, err)
	for name, spec := range snapshot {
		if strings.Contains(spec, "latchkey") {
			t.Errorf("%s was patched:\n%s", name, spec)
		}
	}
	if _, err := c.Secret(t.Context(), node.SecretName(c.Name)); !apierrors.IsNotFound(err) {
		t.Errorf("there should be no derived Secret, but reading it gave the error %v", err)
	}
	cluster, err := c.Get(t.Context())
	must(t, err)
	for _, kind := range []string{v1alpha1.NodeCredentialsReadyCondition, v1alpha1.RegistryPullVerifiedCondition} {
		if conditions.Has(cluster, kind) {
			t.Errorf("the Cluster has the condition %s", kind)
		}
	}
}

func TestABadSourceHoldsCreationByNameUntilItIsFixed(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "held-creation")
	login := sandboxtest.NewLogin(t, s, c)
	heldFor := func(fragments ...string) {
		t.Helper()
		_, err := c.WaitHeld(ctx, "BeforeClusterCreate", fragments...)
		must(t, err)
		if snapshot, err := c.Snapshot(ctx); err != nil || len(snapshot) > 0 {
			t.Fatalf("nothing should exist yet: %v, %v", snapshot, err)
		}
	}

	// The pull check needs nodes, and cloudConfig needs the network's ID and the workload cluster. Creation must wait for none of them.
	variables := loginAndCheck(login)
	variables["cloudConfig"] = "{verifyLogin: false, nodeFile: All, loadBalancer: {enabled: true}}"
	must(t, c.DeleteSecret(ctx, "pull-secret"))
	must(t, c.PutSecret(ctx, "clouds", cloudsYAML("openstack", sandbox.Marker("cloud"))))
	must(t, c.Create(ctx, sandbox.Spec{Cloud: sandbox.OpenStack, Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: variables}))
	heldFor("Secret "+c.Namespace+"/pull-secret", "does not exist")

	// The parser's own error would quote this.
	must(t, c.PutSecret(ctx, "pull-secret", map[string]string{".dockerconfigjson": `{"auths": ` + sandbox.Marker("malformed")}))
	heldFor("Secret "+c.Namespace+"/pull-secret", ".dockerconfigjson", "JSON")

	must(t, c.PutPullSecret(ctx, "pull-secret", login.Host, login.User, login.Password))
	must(t, c.WaitSettled(ctx))
	everyNodePulls(t, c, "", 2, login.Image)
}

func TestOnePullSecretReachesEveryKindOfPoolAndAnOverrideWins(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "every-pool")
	login := sandboxtest.NewLogin(t, s, c)
	must(t, c.Create(ctx, sandbox.Spec{
		Variables: sandbox.Variables{"registryAuth": "pullSecrets: [{name: pull-secret}]"},
		Pools: []sandbox.Pool{
			sandbox.Linux(1),
			sandbox.Windows(1),
			{Name: "linux-set", MachinePool: true, Replicas: 1},
			{Name: "windows-set", MachinePool: true, Replicas: 1, OS: topology.Windows},
			{Name: "left-out", Replicas: 1, Overrides: sandbox.Variables{"registryAuth": "enabled: false"}},
		},
	}))
	must(t, c.WaitSettled(ctx))

	for _, pool := range []string{sandbox.ControlPlane, "linux", "windows", "linux-set", "windows-set"} {
		everyNodePulls(t, c, pool, 1, login.Image)
		commands := c.Nodes(pool)[0].Commands
		installs := slices.IndexFunc(commands, func(command string) bool { return strings.Contains(command, "registry.bundle") })
		joins := slices.IndexFunc(commands, func(command string) bool { return strings.HasPrefix(command, "kubeadm ") })
		if installs < 0 || installs > joins {
			t.Errorf("pool %s should install its login before it joins: %q", pool, commands)
		}
	}
	if _, err := c.Nodes("left-out")[0].Pull(ctx, login.Image); err == nil || !strings.Contains(err.Error(), "no basic auth credentials") {
		t.Errorf("the pool that was left out should have no login, but its pull gave %v", err)
	}
}

func TestAClassWhoseLaterPatchWipesOursIsRefused(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewLightCluster(t, s, "wiped")
	sandboxtest.NewLogin(t, s, c)
	wipe := clusterv1.ClusterClassPatch{Name: "files", Definitions: []clusterv1.PatchDefinition{{
		Selector: clusterv1.PatchSelector{
			APIVersion: "bootstrap.cluster.x-k8s.io/v1beta2", Kind: "KubeadmConfigTemplate",
			MatchResources: clusterv1.PatchSelectorMatch{MachineDeploymentClass: &clusterv1.PatchSelectorMatchMachineDeploymentClass{Names: []string{"windows"}}},
		},
		JSONPatches: []clusterv1.JSONPatch{{
			Op: "add", Path: "/spec/template/spec/files", ValueFrom: &clusterv1.JSONPatchValue{Template: "[{path: C:/motd, content: hello}]"},
		}},
	}}}
	must(t, c.Create(ctx, sandbox.Spec{
		Pools:     []sandbox.Pool{sandbox.Windows(1)},
		Variables: sandbox.Variables{"registryAuth": "pullSecrets: [{name: pull-secret}]"},
		EditClass: func(class *clusterv1.ClusterClass) { class.Spec.Patches = append(class.Spec.Patches, wipe) },
	}))
	_, err := c.WaitCondition(ctx, clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionFalse, "List the latchkey patch last")
	must(t, err)
}

func TestAnExtensionConfigOfAnyNameDerivesAndHolds(t *testing.T) {
	t.Parallel()
	const name = "node-keys"
	b := newGateBed(t, sandboxtest.Start(t, sandbox.Options{ExtensionName: name}), "renamed")
	b.start(sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: b.variables(b.check()), NoReadinessGate: true, EditClass: func(class *clusterv1.ClusterClass) {
		patch := &class.Spec.Patches[0]
		patch.Name = name
		for _, handler := range []*string{&patch.External.DiscoverVariablesExtension, &patch.External.GeneratePatchesExtension, &patch.External.ValidateTopologyExtension} {
			*handler = strings.Replace(*handler, v1alpha1.ExtensionName, name, 1)
		}
	}})
	b.wait(metav1.ConditionTrue, "Every node")
	b.spoil.Store(true)
	must(t, b.Upgrade(t.Context(), sandbox.NextVersion))
	b.waitHeld("could not pull")
}

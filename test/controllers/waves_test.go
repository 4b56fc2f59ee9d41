package controllers

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// inWave returns a Cluster in a namespace of its own, whose one pool has its first bundle.
func inWave(owner *bed, wave, auth string, edit func(*clusterv1.Cluster)) *bed {
	owner.t.Helper()
	b := &bed{t: owner.t, s: owner.s, login: owner.login, Cluster: sandboxtest.NewClusterOn(owner.t, owner.s, "demo", owner.Workload)}
	b.must(b.Create(b.t.Context(), sandbox.Spec{Pools: []sandbox.Pool{sandbox.Linux(1)}, Variables: sandbox.Variables{"registryAuth": auth}, EditCluster: func(c *clusterv1.Cluster) {
		c.Labels = map[string]string{v1alpha1.WaveLabel: wave}
		edit(c)
	}}))
	b.addDeployment("linux")
	b.eventually("the pool has a bundle", func() bool { return b.passwordFor("linux") != "" })
	return b
}

// With live delivery and no workload cluster to reach, a Cluster never passes a revision.
const stuck = "delivery: Both\n"

func TestATenantStallsAnotherOnlyWhereTheSourcesOwnerSaysSo(t *testing.T) {
	ctx, owner := t.Context(), newBed(t)
	annotate := func(name, value string) {
		owner.must(owner.AnnotateSecret(ctx, "pull-secret", map[string]string{name: value}))
	}
	const everyone = "kubernetes.io/metadata.name"
	annotate(v1alpha1.AllowedNamespacesAnnotation, everyone)
	auth, asIs := "pullSecrets: [{name: pull-secret, namespace: "+owner.Namespace+"}]", func(*clusterv1.Cluster) {}
	rival, b := inWave(owner, "0", stuck+auth, asIs), inWave(owner, "5", auth, asIs)
	rotate := func() string {
		password := sandbox.Marker("rotated")
		owner.must(owner.PutPullSecret(ctx, "pull-secret", b.login.Host, b.login.User, password))
		return password
	}
	gets := func(why, password string) {
		t.Helper()
		b.eventually(why, func() bool { return b.passwordFor("linux") == password })
	}
	waits := func() string {
		t.Helper()
		before, password := b.passwordFor("linux"), rotate()
		if message := b.wait(ready, metav1.ConditionTrue, "waits for a Cluster of another namespace in wave 0").Message; strings.Contains(message, rival.Namespace) {
			t.Errorf("one tenant is told of another: %s", message)
		}
		if b.passwordFor("linux") != before {
			t.Error("it has gone ahead")
		}
		return password
	}
	editRival := func(edit func(*clusterv1.Cluster)) { rival.must(rival.Update(ctx, edit)) }

	gets("the rival's label alone stalls nobody", rotate())
	b.wait(ready, metav1.ConditionTrue, "do not count until its owner")

	annotate(v1alpha1.WaveNamespacesAnnotation, everyone)
	password := waits()
	editRival(func(c *clusterv1.Cluster) { c.Spec.Paused = new(true) })
	gets("a paused Cluster is not waited for", password)
	b.waitGone("waits for")

	editRival(func(c *clusterv1.Cluster) { c.Spec.Paused = nil })
	password = waits()
	editRival(func(c *clusterv1.Cluster) { c.Labels = nil })
	gets("one without the label is not waited for", password)
	b.waitGone("waits for")

	editRival(func(c *clusterv1.Cluster) { c.Labels = map[string]string{v1alpha1.WaveLabel: "0"} })
	password = waits()
	rival.must(rival.SetVariable(ctx, "registryAuth", stuck))
	gets("one that does not use the Secret is not waited for", password)
	b.waitGone("waits for")

	rival.must(rival.SetVariable(ctx, "registryAuth", stuck+auth))
	password = waits()
	annotate(v1alpha1.AllowedNamespacesAnnotation, everyone+"="+b.Namespace)
	gets("one that may not use it is not waited for", password)

	b.must(b.Update(ctx, func(c *clusterv1.Cluster) { c.Labels[v1alpha1.WaveLabel] = "last" }))
	b.wait(ready, metav1.ConditionFalse, `wave is "last"`, "whole number")
}

func (b *bed) waitGone(text string) {
	b.t.Helper()
	b.eventually("the condition has caught up", func() bool { return !strings.Contains(b.wait(ready, metav1.ConditionTrue).Message, text) })
}

func TestAClassesDefaultArrivesInWaves(t *testing.T) {
	ctx, owner := t.Context(), newBed(t)
	owner.must(owner.AnnotateSecret(ctx, "pull-secret", map[string]string{v1alpha1.AllowedNamespacesAnnotation: "kubernetes.io/metadata.name"}))
	second := sandbox.Marker("second")
	setDefault := func(namespace string) {
		class := &clusterv1.ClusterClass{}
		owner.must(owner.s.Client.Get(ctx, client.ObjectKey{Namespace: owner.Namespace, Name: "sandbox"}, class))
		class.Spec.Patches[0].External.Settings = map[string]string{"defaults.registryAuth": "pullSecrets: [{name: pull-secret, namespace: " + namespace + "}]"}
		owner.must(owner.s.Client.Update(ctx, class))
	}
	// The Cluster in the class's own namespace counts without any annotation.
	owner.start(sandbox.Variables{"registryAuth": stuck}, sandbox.Linux(1))
	owner.addDeployment("linux")
	owner.must(owner.Update(ctx, func(c *clusterv1.Cluster) { c.Labels = map[string]string{v1alpha1.WaveLabel: "1"} }))
	setDefault(owner.Namespace)
	owner.eventually("the pool has a bundle", func() bool { return owner.passwordFor("linux") != "" })
	b := inWave(owner, "2", "{}", func(c *clusterv1.Cluster) { c.Spec.Topology.ClassRef.Namespace = owner.Namespace })

	owner.Workload.Link.Cut()
	b.must(b.PutPullSecret(ctx, "pull-secret", b.login.Host, b.login.User, second))
	setDefault(b.Namespace)
	b.wait(ready, metav1.ConditionTrue, "the default in ClusterClass "+owner.Namespace+"/sandbox waits for")
	if b.passwordFor("linux") != b.login.Password {
		t.Error("it has gone ahead")
	}
	owner.must(owner.s.Client.Delete(ctx, &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: owner.Namespace, Name: owner.Name}}))
	b.eventually("a Cluster that has gone is not waited for", func() bool { return b.passwordFor("linux") == second })
}

func TestAWaveThatHasLostItsDerivedSecretIsStillWaitedFor(t *testing.T) {
	ctx, owner := t.Context(), newBed(t)
	const everyone = "kubernetes.io/metadata.name"
	owner.must(owner.AnnotateSecret(ctx, "pull-secret", map[string]string{v1alpha1.AllowedNamespacesAnnotation: everyone, v1alpha1.WaveNamespacesAnnotation: everyone}))
	auth := "pullSecrets: [{name: pull-secret, namespace: " + owner.Namespace + "}]"
	first, b := inWave(owner, "1", auth, func(*clusterv1.Cluster) {}), inWave(owner, "2", auth, func(*clusterv1.Cluster) {})

	// One that is deleted is back too soon for a test, and one without its label counts as gone for as long as it stays.
	secret, err := first.Secret(ctx, "demo-latchkey")
	first.must(err)
	first.must(first.s.Client.Patch(ctx, secret, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"`+v1alpha1.DerivedLabel+`": null}}}`))))
	first.wait(ready, metav1.ConditionFalse, v1alpha1.SecretConflictReason)
	// Its only pool's template is missing too, as after a partial restore.
	template := &bootstrapv1.KubeadmConfigTemplate{}
	first.must(first.s.Client.Get(ctx, client.ObjectKey{Namespace: first.Namespace, Name: "linux"}, template))
	first.must(first.s.Client.Delete(ctx, template))
	password := sandbox.Marker("rotated")
	owner.must(owner.PutPullSecret(ctx, "pull-secret", b.login.Host, b.login.User, password))
	b.eventually("the second wave has seen the change", func() bool {
		return b.passwordFor("linux") == password || strings.Contains(b.wait(ready, metav1.ConditionTrue).Message, "waits for")
	})
	if b.passwordFor("linux") == password {
		t.Fatal("it has gone ahead")
	}
	template.ResourceVersion = ""
	first.must(first.s.Client.Create(ctx, template))
	first.must(first.DeleteSecret(ctx, secret.Name))
	b.eventually("it follows the first wave", func() bool { return b.passwordFor("linux") == password })
}

func TestAClusterThatCannotBeReadStallsNoOtherTenant(t *testing.T) {
	ctx, owner := t.Context(), newBed(t)
	owner.must(owner.AnnotateSecret(ctx, "pull-secret", map[string]string{v1alpha1.AllowedNamespacesAnnotation: "kubernetes.io/metadata.name"}))
	auth := "pullSecrets: [{name: pull-secret, namespace: " + owner.Namespace + "}]"
	rival := sandboxtest.NewClusterOn(t, owner.s, "demo", owner.Workload)
	owner.must(rival.Create(ctx, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Linux(1)}, Variables: sandbox.Variables{"registryAuth": auth}, EditCluster: func(c *clusterv1.Cluster) {
		c.Labels = map[string]string{v1alpha1.WaveLabel: "0"}
		c.Spec.InfrastructureRef = clusterv1.ContractVersionedObjectReference{APIGroup: "ipam.cluster.x-k8s.io", Kind: "IPAddressClaim", Name: "forbidden"}
	}}))
	b, password := inWave(owner, "5", auth, func(*clusterv1.Cluster) {}), sandbox.Marker("rotated")
	owner.must(owner.PutPullSecret(ctx, "pull-secret", b.login.Host, b.login.User, password))
	b.eventually("the new password arrives", func() bool { return b.passwordFor("linux") == password })
}

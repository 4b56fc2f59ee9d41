package controllers

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

const ready = v1alpha1.NodeCredentialsReadyCondition

// addDeployment stands in for the topology controller. The MachineDeployment uses the class's own templates.
func (b *bed) addDeployment(pool string) {
	b.t.Helper()
	b.must(b.Apply(b.t.Context(), fmt.Appendf(nil, `
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: %[1]s
  labels: {cluster.x-k8s.io/cluster-name: demo, topology.cluster.x-k8s.io/deployment-name: %[1]s}
spec:
  clusterName: demo
  selector: {matchLabels: {pool: %[1]s}}
  template:
    spec:
      clusterName: demo
      bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: %[1]s}}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureMachineTemplate, name: %[1]s}`, pool)))
}

// passwordFor returns what a new machine of the pool would get.
func (b *bed) passwordFor(pool string) string {
	secret, _ := b.Secret(b.t.Context(), "demo-latchkey")
	key := fmt.Sprintf("registry.md-%[1]s.%[1]s.kubeadm.gz.b64", pool)
	content, _ := node.Unpack(key, secret.Data[key])
	bundle, err := node.ParseBundle(content)
	if err != nil {
		return ""
	}
	logins, err := registry.FromBundle(bundle)
	b.must(err)
	login, _ := logins.Lookup(b.login.Image)
	return login.Password
}

func TestAMissingTemplateIsReportedAndStopsNoOtherPool(t *testing.T) {
	ctx, b := t.Context(), newBed(t)
	b.start(sandbox.Variables{"registryAuth": "pullSecrets: [{name: pull-secret}]"}, sandbox.Linux(1), sandbox.Windows(1))
	b.addDeployment("linux")
	b.addDeployment("windows")
	b.eventually("both pools have a bundle", func() bool { return b.passwordFor("linux") != "" && b.passwordFor("windows") != "" })
	b.wait(ready, metav1.ConditionTrue)

	template := &bootstrapv1.KubeadmConfigTemplate{}
	b.must(b.s.Client.Get(ctx, client.ObjectKey{Namespace: b.Namespace, Name: "windows"}, template))
	b.must(b.s.Client.Delete(ctx, template))
	b.eventually("the loss is noticed", func() bool {
		b.annotate("example.com/touched", time.Now().String())
		_, err := b.HasCondition(ctx, ready, metav1.ConditionFalse, v1alpha1.TemplateMissingReason, "KubeadmConfigTemplate "+b.Namespace+"/windows")
		return err == nil
	})
	rotated := sandbox.Marker("rotated")
	b.must(b.PutPullSecret(ctx, "pull-secret", b.login.Host, b.login.User, rotated))
	b.eventually("the other pool follows the Secret", func() bool { return b.passwordFor("linux") == rotated })
	if b.passwordFor("windows") != b.login.Password {
		t.Error("the pool without a template has lost its bundle")
	}

	template.ResourceVersion = ""
	b.must(b.s.Client.Create(ctx, template))
	b.wait(ready, metav1.ConditionTrue)
	if b.passwordFor("windows") != rotated {
		t.Error("the condition is true, but the pool has not caught up")
	}
}

func TestAPausedClusterIsLeftAlone(t *testing.T) {
	ctx, b := t.Context(), newBed(t)
	b.start(sandbox.Variables{"registryAuth": "pullSecrets: [{name: pull-secret}]"})
	b.wait(ready, metav1.ConditionTrue)
	b.annotate(clusterv1.PausedAnnotation, "")
	// Another Cluster's condition shows that the controller has seen what came before it.
	witness := sandboxtest.NewClusterOn(t, b.s, "witness", b.Workload)
	b.must(witness.Create(ctx, sandbox.Spec{Variables: sandbox.Variables{"registryAuth": "{}"}}))
	_, err := witness.WaitCondition(ctx, ready, metav1.ConditionTrue)
	b.must(err)

	b.must(b.DeleteSecret(ctx, "pull-secret"))
	b.must(sandbox.Holds(ctx, "nothing is written", 2*time.Second, func() error {
		_, err := b.HasCondition(ctx, ready, metav1.ConditionTrue)
		return err
	}))
	b.must(b.Update(ctx, func(c *clusterv1.Cluster) { c.Annotations = nil }))
	b.wait(ready, metav1.ConditionFalse, v1alpha1.SourceMissingReason)
}

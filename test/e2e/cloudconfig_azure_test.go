package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

func TestTheAzureCloudConfigFollowsCAPZAndTheVariable(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "azure-config")
	must(t, c.Create(ctx, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Linux(1)}}))
	must(t, c.WaitSettled(ctx))
	machines, err := c.Snapshot(ctx)
	must(t, err)
	object, err := c.Get(ctx)
	must(t, err)
	controlPlane := &controlplanev1.KubeadmControlPlane{}
	must(t, s.Client.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: object.Spec.ControlPlaneRef.Name}, controlPlane))

	// CAPZ cannot run without Azure, so the test writes its Secret.
	name := controlPlane.Spec.MachineTemplate.Spec.InfrastructureRef.Name + "-azure-json"
	writeAsCAPZ := func() string {
		password := sandbox.Marker("principal")
		must(t, c.PutSecret(ctx, name, map[string]string{"control-plane-azure.json": `{"subscriptionId": "s", "resourceGroup": "g", "aadClientSecret": "` + password + `"}`}))
		return password
	}
	wait := func(status metav1.ConditionStatus, words ...string) {
		t.Helper()
		_, err := c.WaitCondition(ctx, v1alpha1.CloudConfigReadyCondition, status, words...)
		must(t, err)
	}
	delivered := &corev1.Secret{}
	arrives := func(words ...string) {
		t.Helper()
		sandboxtest.Eventually(t, "the config arrives", func() error {
			err := c.Workload.Client.Get(ctx, client.ObjectKey{Namespace: "kube-system", Name: "azure-cloud-provider"}, delivered)
			for i, word := range words {
				if err == nil && !strings.Contains(string(delivered.Data["cloud-config"]), word) {
					return fmt.Errorf("it lacks word %d", i)
				}
			}
			return err
		})
	}

	for _, value := range []string{"azure: {aadClientSecret: x}", "azure: {vnetName: x}", "azure: {tags: team}"} {
		if err := c.SetVariable(ctx, "cloudConfig", value); err == nil {
			t.Errorf("%s is admitted", value)
		}
	}
	must(t, c.SetVariable(ctx, "cloudConfig", "azure: {tags: team=a}"))
	must(t, c.DeleteSecret(ctx, name))
	wait(metav1.ConditionFalse, "Waiting for CAPZ to write", name)
	arrives(writeAsCAPZ(), `"tags": "team=a"`)
	password := writeAsCAPZ()
	arrives(password)
	capz, err := c.Secret(ctx, name)
	must(t, err)
	must(t, c.SetVariable(ctx, "cloudConfig", "azure: {disableOutboundSNAT: true}"))
	arrives(password, `"disableOutboundSNAT": true`)
	wait(metav1.ConditionTrue, "kube-system/azure-cloud-provider")
	if now, err := c.Secret(ctx, name); err != nil || now.ResourceVersion != capz.ResourceVersion {
		t.Errorf("CAPZ's Secret has changed: %v", err)
	}

	t.Log("Two things go wrong at once: CAPZ's Secret breaks, and the delivered one is deleted.")
	must(t, c.PutSecret(ctx, name, map[string]string{"control-plane-azure.json": "{"}))
	wait(metav1.ConditionFalse, "not a JSON object", "last good config")
	must(t, c.Workload.Client.Delete(ctx, delivered))
	arrives(password, `"disableOutboundSNAT": true`)
	must(t, c.Repatch(ctx))
	must(t, c.Unchanged(ctx, machines))
}

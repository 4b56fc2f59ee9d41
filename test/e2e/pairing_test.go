package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const providerFlag = "image-credential-provider-config"

// acrStandIn is a registry, under an ACR name, that knows only one managed identity.
type acrStandIn struct{ identity, image string }

func startACRStandIn(t *testing.T, s *sandbox.Sandbox, c *sandbox.Cluster, name string) acrStandIn {
	t.Helper()
	registry, err := testregistry.Start(testregistry.Options{CA: s.Registry.CA()})
	must(t, err)
	t.Cleanup(registry.Close)
	host := strings.ReplaceAll(c.Namespace, "-", "") + name + ".azurecr.io"
	acr := acrStandIn{
		identity: "/subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/ids/providers/Microsoft.ManagedIdentity/userAssignedIdentities/" + name,
		image:    host + "/base:1",
	}
	must(t, registry.Push("base:1", testregistry.Linux(), testregistry.Windows(sandbox.WindowsBuild+".1")))
	sandbox.GrantIdentity(registry, acr.identity)
	s.AddHost(host, registry)
	return acr
}

// freezeDerivedSecret makes the API server refuse changes to the derived Secret until thaw is called.
// It widens the moment in which the templates are ahead of the bundles, which is otherwise too short to hit.
func freezeDerivedSecret(t *testing.T, s *sandbox.Sandbox, c *sandbox.Cluster) (thaw func()) {
	t.Helper()
	must(t, s.Management.Apply(t.Context(), "", fmt.Appendf(nil, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets], resourceNames: [%[2]s]}]
  validations: [{expression: "false", message: frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, c.Namespace, node.SecretName(c.Name))))
	sandboxtest.Eventually(t, "the policy to take effect", func() error {
		derived, err := c.Secret(t.Context(), node.SecretName(c.Name))
		must(t, err)
		if err := s.Client.Update(t.Context(), derived, client.DryRunAll); err == nil || !strings.Contains(err.Error(), "frozen") {
			return errors.Join(errors.New("it has not"), err)
		}
		return nil
	})
	return func() {
		must(t, s.Client.Delete(t.Context(), &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace}}))
	}
}

func waitUntilAMachineAwaitsItsBundle(t *testing.T, s *sandbox.Sandbox, c *sandbox.Cluster) {
	t.Helper()
	sandboxtest.Eventually(t, "the bootstrap provider to wait for a key of the derived Secret", func() error {
		var configs bootstrapv1.KubeadmConfigList
		must(t, s.Client.List(t.Context(), &configs, client.InNamespace(c.Namespace)))
		for _, config := range configs.Items {
			if strings.Contains(conditions.GetMessage(&config, bootstrapv1.KubeadmConfigDataSecretAvailableCondition), `"acr.md-windows.`) {
				return nil
			}
		}
		return fmt.Errorf("none of %d KubeadmConfigs does", len(configs.Items))
	})
}

func TestANewMachineNeverGetsNewFlagsWithAnOldBundleEvenWhileASourceIsBroken(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "pairing")
	login := sandboxtest.NewLogin(t, s, c)
	must(t, c.Create(ctx, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: loginAndCheck(login)}))
	must(t, c.WaitSettled(ctx))
	must(t, c.PutSecret(ctx, "pull-secret", map[string]string{".dockerconfigjson": "{"}))
	_, err := c.WaitCondition(ctx, v1alpha1.NodeCredentialsReadyCondition, metav1.ConditionFalse, v1alpha1.SourceInvalidReason)
	must(t, err)

	var mu sync.Mutex
	var booted []*sandbox.Node
	c.Workload.OnBoot(func(n *sandbox.Node) {
		mu.Lock()
		defer mu.Unlock()
		booted = append(booted, n)
	})

	// First acrPull is added, when there is no bundle for it. Then its identity changes, when there is an old one.
	for round, name := range []string{"first", "second"} {
		acr := startACRStandIn(t, s, c, name)
		thaw := freezeDerivedSecret(t, s, c)
		must(t, c.SetVariable(ctx, "acrPull", v1alpha1.ACRPull{IdentityID: acr.identity}))
		waitUntilAMachineAwaitsItsBundle(t, s, c)
		thaw()
		must(t, c.WaitSettled(ctx))

		mu.Lock()
		nodes := slices.Clone(booted)
		mu.Unlock()
		if len(nodes) != round+1 || nodes[round].KubeletArgs[providerFlag] == "" {
			t.Fatalf("with the %s identity, %d machines have booted. Each identity should boot one, with the new flags", name, len(nodes))
		}
		everyNodePulls(t, c, "windows", 1, acr.image)
		everyNodePulls(t, c, "windows", 1, login.Image)
	}
}

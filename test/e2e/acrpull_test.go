package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	infrav1 "sigs.k8s.io/cluster-api-provider-azure/api/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

const (
	acrIdentities = "/subscriptions/abcdef01-1111-1111-1111-111111111111/resourceGroups/Keys/providers/Microsoft.ManagedIdentity/userAssignedIdentities/"
	acrIdentityID = acrIdentities + "AcrPull"
)

func TestTheClusterWebhookChecksACRPull(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Shared(t)
	c := sandboxtest.NewLightCluster(t, s, "acr-schema")
	objects, err := sandbox.Spec{}.Objects(c.Key())
	must(t, err)
	must(t, c.ApplyObjects(t.Context(), objects[:len(objects)-1]...))

	try := func(value any) error {
		objects, err := sandbox.Spec{Variables: sandbox.Variables{"acrPull": value}}.Objects(c.Key())
		if err != nil {
			return err
		}
		return s.Client.Create(t.Context(), objects[len(objects)-1], client.DryRunAll)
	}
	// Until its cache has the reconciled class, the webhook lets everything through with a warning.
	sandboxtest.Eventually(t, "the webhook to know the schema", func() error {
		if try("{unknown: field}") == nil {
			return errors.New("it accepts an unknown field")
		}
		return nil
	})

	const form = "/subscriptions/<uuid>/resourceGroups/<group>/providers/Microsoft.ManagedIdentity/userAssignedIdentities/<name>"
	id := func(id string) v1alpha1.ACRPull { return v1alpha1.ACRPull{IdentityID: id} }
	hosts := func(hosts ...string) v1alpha1.ACRPull {
		return v1alpha1.ACRPull{IdentityID: acrIdentityID, Registries: hosts}
	}
	for _, tc := range []struct {
		name    string
		value   any
		refusal string
	}{
		{"a bad format", id("acr-pull"), form},
		{"mixed case", id(acrIdentityID), ""},
		{"lower case", id(strings.ToLower(acrIdentityID)), ""},
		{"upper case with the prefix", id(strings.ToUpper("azure://" + acrIdentityID)), ""},
		{"the line end of a folded scalar", id(acrIdentityID + "\n"), ""},
		{"a group with all that Azure allows", id(strings.Replace(acrIdentityID, "Keys", "clés_(prod).1-a", 1)), ""},
		{"a group with a quote", id(strings.Replace(acrIdentityID, "Keys", "it's", 1)), form},
		{"another provider", id(strings.Replace(acrIdentityID, "ManagedIdentity", "Compute", 1)), form},
		{"a client ID", id("33333333-3333-3333-3333-333333333333"), form},
		{"a cut-off ID", id(acrIdentities), form},
		{"a subscription that is no UUID", id(strings.Replace(acrIdentityID, "abcdef01", "abc", 1)), form},
		{"no ID", "{registries: [contoso.azurecr.io]}", "identityID is required"},
		{"switched off", "{enabled: false}", ""},
		{"hosts of each cloud", hosts("Contoso.azurecr.io", "*.azurecr.cn", "a-b1.usgovtexas.geo.azurecr.us", "contoso.*.geo.azurecr.io"), ""},
		{"a URL for a host", hosts("https://contoso.azurecr.io"), "must be an ACR host"},
		{"another registry", hosts("contoso.azurecr.io.example.com"), "must be an ACR host"},
		{"a download with no checksum", "{identityID: " + acrIdentityID + ", credentialProvider: {linux: {url: 'https://example.com/p'}}}", "sha256"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			err := try(tc.value)
			if (err == nil) != (tc.refusal == "") || (err != nil && !strings.Contains(err.Error(), tc.refusal)) {
				t.Errorf("got %v, want %q", err, tc.refusal)
			}
		})
	}
}

// providerConfigOf follows the kubelet's flag, as the kubelet would.
func providerConfigOf(n *sandbox.Node) []byte {
	return n.File(n.KubeletArgs["image-credential-provider-config"])
}

func TestEditingACRRegistriesReachesNewMachinesAndReplacesNone(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := sandboxtest.NewLightCluster(t, sandboxtest.Shared(t), "acr-edit")
	pull := v1alpha1.ACRPull{IdentityID: acrIdentityID, Registries: []string{"contoso.azurecr.io"}}
	must(t, c.Create(ctx, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Linux(1), sandbox.Windows(1)}, Variables: sandbox.Variables{"acrPull": pull}}))
	must(t, c.WaitSettled(ctx))
	for pool, want := range map[string]bool{"linux": true, "windows": true, sandbox.ControlPlane: false} {
		if config := providerConfigOf(c.Nodes(pool)[0]); bytes.Contains(config, []byte("contoso.azurecr.io")) != want {
			t.Errorf("a node of %s has the provider config %q", pool, config)
		}
	}

	before, err := c.Snapshot(ctx)
	must(t, err)
	pull.Registries = append(pull.Registries, "fabrikam.azurecr.io")
	must(t, c.SetVariable(ctx, "acrPull", pull))
	_, err = c.WaitCondition(ctx, v1alpha1.NodeCredentialsReadyCondition, metav1.ConditionTrue)
	must(t, err)
	must(t, c.Unchanged(ctx, before))

	must(t, c.Scale(ctx, "windows", 2))
	sandboxtest.Eventually(t, "one new Windows node with the new list", func() error {
		lists := map[bool]int{}
		for _, n := range c.Nodes("windows") {
			lists[bytes.Contains(providerConfigOf(n), []byte("fabrikam.azurecr.io"))]++
		}
		if !maps.Equal(lists, map[bool]int{false: 1, true: 1}) {
			return fmt.Errorf("nodes by whether they have it: %v", lists)
		}
		return nil
	})
}

func TestAProbeThatACRRefusesNamesTheRoleAssignmentAndRejectsNoRevision(t *testing.T) {
	t.Parallel()
	const host = "norole.azurecr.io"
	s := sandboxtest.Shared(t)
	s.AddHost(host, s.Registry)
	c := sandboxtest.NewCluster(t, s, "acr-role")
	login := sandboxtest.NewLogin(t, s, c)
	must(t, c.Create(t.Context(), sandbox.Spec{
		Pools: []sandbox.Pool{sandbox.Windows(1)},
		Variables: sandbox.Variables{
			"acrPull":      v1alpha1.ACRPull{IdentityID: acrIdentityID},
			"pullCheck":    "{images: [{image: '" + host + "/probe:1'}]}",
			"registryAuth": "pullSecrets: [{name: pull-secret}]",
		},
	}))
	_, err := c.WaitCondition(t.Context(), v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionFalse,
		"az role assignment create", "'"+acrIdentityID+"'", "az acr show --name norole ")
	must(t, err)

	// The first machine with another registry's new password fails too, but not by that password's fault.
	must(t, c.ChangeSources(t.Context(), func() error {
		return c.PutPullSecret(t.Context(), "pull-secret", login.Host, login.User, sandbox.Marker("new"))
	}))
	must(t, c.Scale(t.Context(), "windows", 2))
	sandboxtest.Eventually(t, "two failed nodes", func() error {
		failed := 0
		for _, n := range c.Workload.Nodes() {
			node := &corev1.Node{}
			if c.Workload.Client.Get(t.Context(), client.ObjectKey{Name: n.Name}, node) == nil && node.Annotations[v1alpha1.ProofAnnotation] != "" {
				failed++
			}
		}
		if failed < 2 {
			return fmt.Errorf("%d have been probed", failed)
		}
		return nil
	})
	must(t, sandbox.Holds(t.Context(), "the revision stays", 6*time.Second, func() error {
		_, err := c.HasCondition(t.Context(), v1alpha1.NodeCredentialsReadyCondition, metav1.ConditionTrue)
		return err
	}))
}

func TestTheAKSExampleGetsItsKubeletIdentityAndItsNodesAreProbed(t *testing.T) {
	t.Parallel()
	const host = "fabrikam.azurecr.io"
	ctx, s := t.Context(), sandboxtest.Shared(t)
	s.AddHost(host, s.Registry)
	c := sandboxtest.NewCluster(t, s, "fabrikam")
	for _, name := range []string{"class.yaml", "cluster.yaml"} {
		text, err := os.ReadFile("../../examples/aks/" + name)
		must(t, err)
		must(t, c.Apply(ctx, text))
	}

	// The simulated scale sets have no identity that the registry knows.
	_, err := c.WaitCondition(ctx, v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionFalse,
		"az role assignment create", "/acr-pull'", "az acr show --name fabrikam ")
	must(t, err)
	var controlPlanes infrav1.AzureManagedControlPlaneList
	must(t, s.Client.List(ctx, &controlPlanes, client.InNamespace(c.Namespace)))
	if got := controlPlanes.Items[0].Spec.KubeletUserAssignedIdentity; !strings.HasSuffix(got, "/userAssignedIdentities/acr-pull") {
		t.Errorf("the kubelet identity is %q", got)
	}
}

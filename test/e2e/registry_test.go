package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// waitForRegistryBundles waits until the bundles of the control plane and of both pools hold the text.
func waitForRegistryBundles(t *testing.T, c *sandbox.Cluster, what, text string) {
	t.Helper()
	sandboxtest.Eventually(t, "every bundle holds "+what, func() error {
		derived, err := c.Secret(t.Context(), node.SecretName(c.Name))
		if err != nil {
			return err
		}
		holders, bundles := 0, 0
		for key, packed := range derived.Data {
			if !strings.HasPrefix(key, registry.PartName+".") {
				continue
			}
			bundles++
			plain, err := node.Unpack(key, packed)
			must(t, err)
			bundle, err := node.ParseBundle(plain)
			must(t, err)
			if strings.Contains(fmt.Sprint(bundle.Records), text) {
				holders++
			}
		}
		if holders < 3 || holders < bundles {
			return fmt.Errorf("%d of %d bundles do", holders, bundles)
		}
		return nil
	})
}

func TestNoChangeToRegistrySettingsReplacesAMachine(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "registry-changes")
	login := sandboxtest.NewLogin(t, s, c)
	putCA := func() string {
		ca, err := testregistry.NewCA()
		must(t, err)
		must(t, c.PutSecret(ctx, "ca", map[string]string{"ca.crt": string(ca.PEM())}))
		return string(ca.PEM())
	}
	putCA()
	const trust = "certificateAuthorities: [{registry: mirror.example.com, secret: {name: ca}}]\n"
	must(t, c.Create(ctx, sandbox.Spec{
		Pools:     []sandbox.Pool{sandbox.Linux(1), sandbox.Windows(1)},
		Variables: sandbox.Variables{"registryAuth": trust + "pullSecrets: [{name: pull-secret}]"},
	}))
	must(t, c.WaitSettled(ctx))
	before, err := c.Snapshot(ctx)
	must(t, err)

	rotated := sandbox.Marker("rotated")
	must(t, c.PutPullSecret(ctx, "pull-secret", login.Host, login.User, rotated))
	waitForRegistryBundles(t, c, "the new password", rotated)
	waitForRegistryBundles(t, c, "the new CA", putCA())

	second := sandbox.Marker("second")
	must(t, c.PutPullSecret(ctx, "second", "mirror.example.com", "mia", second))
	must(t, c.PutPullSecret(ctx, "third", "*.example.org", "gus", sandbox.Marker("third")))
	must(t, c.SetVariable(ctx, "registryAuth", trust+`pullSecrets: [{name: second}, {name: pull-secret}, {name: third}]
mirrors: [{registry: docker.io, endpoints: [{url: "https://mirror.example.com/v2/hub", overridePath: true}]}]`))
	waitForRegistryBundles(t, c, "the second Secret's password", second)
	waitForRegistryBundles(t, c, "the mirror", "https://mirror.example.com/v2/hub")
	_, err = c.WaitCondition(ctx, v1alpha1.NodeCredentialsReadyCondition, metav1.ConditionTrue, `"*.example.org" will serve pod images only`)
	must(t, err)

	must(t, c.Repatch(ctx))
	must(t, c.Unchanged(ctx, before))
}

func TestABrokenOrDeletedRegistrySourceLeavesTheLastGoodBundles(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "registry-broken")
	login := sandboxtest.NewLogin(t, s, c)
	must(t, c.Create(ctx, sandbox.Spec{
		Pools:     []sandbox.Pool{sandbox.Linux(0), sandbox.Windows(1)},
		Variables: sandbox.Variables{"registryAuth": "pullSecrets: [{name: pull-secret}]"},
	}))
	waitForRegistryBundles(t, c, "the password", login.Password)
	good, err := c.Secret(ctx, node.SecretName(c.Name))
	must(t, err)
	staysGood := func(fragments ...string) {
		t.Helper()
		_, err := c.WaitCondition(ctx, v1alpha1.NodeCredentialsReadyCondition, metav1.ConditionFalse, fragments...)
		must(t, err)
		now, err := c.Secret(ctx, good.Name)
		must(t, err)
		if !maps.EqualFunc(good.Data, now.Data, bytes.Equal) {
			t.Errorf("the derived Secret changed after %q", fragments)
		}
	}

	must(t, c.PutPullSecret(ctx, "pull-secret", login.Host, login.User, sandbox.Marker("echoed")+"\n"))
	staysGood(v1alpha1.SourceInvalidReason, "pull-secret", login.Host, "newline")
	must(t, c.DeleteSecret(ctx, "pull-secret"))
	staysGood(v1alpha1.SourceMissingReason, "pull-secret")

	fixed := sandbox.Marker("fixed")
	must(t, c.PutPullSecret(ctx, "pull-secret", login.Host, login.User, fixed))
	waitForRegistryBundles(t, c, "the new password", fixed)
}

func TestAMisspeltMirrorOrAuthorityIsRefusedWhenTheClusterIsApplied(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := sandboxtest.NewLightCluster(t, sandboxtest.Shared(t), "registry-schema")
	must(t, c.Create(ctx, sandbox.Spec{}))
	for variable, words := range map[string]string{
		`mirrors: [{registry: "https://docker.io", endpoints: [{url: "https://m.test"}]}]`:      "with no scheme or path",
		`mirrors: [{registry: docker.io, endpoints: [{url: "m.test"}]}]`:                        "must start with https://",
		`certificateAuthorities: [{registry: "*.test", secret: {name: a}}]`:                     "with no scheme, path or *",
		`certificateAuthorities: [{registry: r.test}]`:                                          "exactly one of secret and configMap",
		`certificateAuthorities: [{registry: r.test, secret: {name: a}, configMap: {name: a}}]`: "exactly one of secret and configMap",
	} {
		if err := c.SetVariable(ctx, "registryAuth", variable); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s gave %v, want an error with %q", variable, err, words)
		}
	}
	must(t, c.SetVariable(ctx, "registryAuth", `mirrors: [{registry: "*", fallback: false, endpoints: [{url: "http://10.0.0.1:5000/a"}]}]`))
}

func TestANodeNeedsThePrivateCA(t *testing.T) {
	t.Parallel()
	ctx, b := t.Context(), newGateBed(t, sandboxtest.Shared(t), "private-ca")
	b.Workload.DistrustRegistry()
	must(t, b.Create(ctx, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: b.variables(b.check())}))
	b.wait(metav1.ConditionFalse, string(v1alpha1.UntrustedCertificate))

	must(t, b.PutSecret(ctx, "ca", map[string]string{"ca.crt": string(b.s.Registry.CA().PEM())}))
	must(t, b.ChangeSources(ctx, func() error {
		return b.SetVariable(ctx, "registryAuth", fmt.Sprintf("{pullSecrets: [{name: pull-secret}], certificateAuthorities: [{registry: %q, secret: {name: ca}}]}", b.login.Host))
	}))
	must(t, b.s.Client.Delete(ctx, &b.waitReasons("windows", string(v1alpha1.UntrustedCertificate))[0]))
	b.waitReasons("windows", v1alpha1.VerifiedReason)

	if _, err := b.Nodes(sandbox.ControlPlane)[0].Pull(ctx, b.login.Image); err == nil {
		t.Error("the control plane, which booted without the CA, can pull")
	}
}

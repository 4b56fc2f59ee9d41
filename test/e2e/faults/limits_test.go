package faults

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// numbered joins count copies of an item, each with its number in place of #.
func numbered(count int, item string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.ReplaceAll(item, "#", fmt.Sprint(i))
	}
	return strings.Join(items, ", ")
}

func TestARequestPastTheSizeLimitIsRefused(t *testing.T) {
	t.Parallel()
	const limit = 20 << 20
	s := sandboxtest.Shared(t)
	request := patchRequest(t, client.ObjectKey{Namespace: "default", Name: "large"})
	for padding, refused := range map[int]bool{limit - 64<<10: false, limit: true} {
		request.Settings = map[string]string{"padding": strings.Repeat("x", padding)}
		got, err := call(t.Context(), s.HookClient(), s.Latchkey.HookURL()+generatePatches, request)
		must(t, err)
		if got.succeeded() == refused || strings.Contains(got.Message, "request body too large") != refused {
			t.Errorf("with %d bytes of padding the answer is %s: %s", padding, got.Status, got.Message)
		}
	}
}

func TestAListPastItsLimitIsRefusedWhenTheClusterIsApplied(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := newBareCluster(t, s, "lists")
	must(t, c.Create(ctx, sandbox.Spec{Variables: sandbox.Variables{"registryAuth": usePullSecret}}))
	const identity = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/pull"
	for _, tc := range []struct {
		name, variable, value, item string
		limit                       int
	}{
		{"pull Secrets", "registryAuth", "pullSecrets: [%s]", "{name: s#}", 32},
		{"mirrors", "registryAuth", "mirrors: [%s]", `{registry: r#.example.com, endpoints: [{url: "https://m.example.com"}]}`, 32},
		{"endpoints", "registryAuth", "mirrors: [{registry: docker.io, endpoints: [%s]}]", `{url: "https://m#.example.com"}`, 8},
		{"authorities", "registryAuth", "certificateAuthorities: [%s]", "{registry: r#.example.com, secret: {name: ca}}", 32},
		{"ACR hosts", "acrPull", "{identityID: " + identity + ", registries: [%s]}", "contoso#.azurecr.io", 64},
		{"probe images", "pullCheck", "images: [%s]", `{image: "registry.example.com/probe:#"}`, 8},
		{"images to pull early", "windowsRuntime", "prePullImages: [%s]", `{image: "registry.example.com/base:#"}`, 64},
		{"cloud config Secrets", "cloudConfig", "secrets: [%s]", "{name: s#}", 8},
	} {
		t.Run(tc.name, func(t *testing.T) {
			err := c.SetVariable(ctx, tc.variable, fmt.Sprintf(tc.value, numbered(tc.limit+1, tc.item)))
			if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("at most %d items", tc.limit)) {
				t.Errorf("got the error %.600v", err)
			}
		})
	}
}

func TestASourcePastItsLimitHoldsCreationAndSaysWhy(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := newBareCluster(t, s, "sources")
	logins := func(count int) string {
		return `{"auths": {` + numbered(count, `"r#.example.com": {"username": "u", "password": "p"}`) + `}}`
	}
	padded := func(text string, size int) string { return text + strings.Repeat("\n", size-len(text)) }
	authority, clouds := string(s.Registry.CA().PEM()), cloudsYAML(sandbox.Marker("limits"))
	cases := []struct{ secret, key, tooLarge, largest, want string }{
		{"pull-secret", corev1.DockerConfigJsonKey, padded(logins(1), 256<<10+1), padded(logins(1), 256<<10), "262145 bytes, and the limit is 262144"},
		{"many", corev1.DockerConfigJsonKey, logins(201), logins(200), "201 logins, and the limit is 200"},
		{"authority", "ca.crt", padded(authority, 64<<10+1), padded(authority, 64<<10), "65537 bytes, and the limit is 65536"},
		{"clouds", "clouds.yaml", padded(clouds, 256<<10+1), padded(clouds, 256<<10), "262145 bytes, and the limit is 262144"},
	}
	for _, tc := range cases {
		must(t, c.PutSecret(ctx, tc.secret, map[string]string{tc.key: tc.tooLarge}))
	}
	must(t, c.Create(ctx, sandbox.Spec{Cloud: sandbox.OpenStack, Variables: sandbox.Variables{
		"registryAuth": `{pullSecrets: [{name: pull-secret}, {name: many}], certificateAuthorities: [{registry: localhost, secret: {name: authority}}]}`,
		"cloudConfig":  "{verifyLogin: false, source: {name: clouds, cloudName: openstack}}",
	}}))
	_, err := c.WaitHeld(ctx, "BeforeClusterCreate", cases[0].want)
	must(t, err)

	// Each repair brings out the next fault. The last stays, so that nothing is created.
	for i, tc := range cases {
		waitFalse(t, c, v1alpha1.NodeCredentialsReadyCondition, c.Namespace+"/"+tc.secret, tc.want)
		if i < len(cases)-1 {
			must(t, c.PutSecret(ctx, tc.secret, map[string]string{tc.key: tc.largest}))
		}
	}
}

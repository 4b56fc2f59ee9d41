package registry_test

import (
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/test/wish"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestWhatTheUserIsToldOfAnIdentitysToken(t *testing.T) {
	const (
		onACR    = "{registry: r.io, fallback: false, endpoints: [{url: 'https://a.azurecr.io'}]}"
		unlisted = "delivery: Live, mirrors: [{registry: b.azurecr.io, endpoints: [{url: 'https://m.io'}]}]"
		chain    = "{mirrors: [" + onACR + ", {registry: quay.io, endpoints: [{url: 'https://r.io'}]}]}"
	)
	for name, c := range map[string]struct {
		settings, note string
		provider       topology.Provider
		noIdentity     bool
	}{
		"a served mirror":                      {settings: "mirrors: [" + onACR + "]"},
		"a pool that has no acrPull":           {settings: "mirrors: [" + onACR + "]", noIdentity: true, note: "has no identity"},
		"a registry that is an endpoint":       {settings: chain},
		"the same on RKE2":                     {settings: chain, provider: topology.RKE2, note: "RKE2 would offer the token"},
		"an insecure ACR":                      {settings: "insecureRegistries: [a.azurecr.io]", note: "without verified TLS"},
		"an exemption over HTTP":               {settings: "mirrors: [{registry: a.azurecr.io, endpoints: [{url: 'http://a.azurecr.io'}]}]", note: "without verified TLS"},
		"a sandbox image that is served":       {settings: "sandboxImage: a.azurecr.io/pause:3"},
		"a sandbox image that is not":          {settings: "sandboxImage: b.azurecr.io/pause:3", note: "gets no login"},
		"a live mirror of an ACR off the list": {settings: "{" + unlisted + "}", note: "until it restarts"},
		"the same with restarts":               {settings: "{live: {restartContainerd: true}, " + unlisted + "}"},
	} {
		t.Run(name, func(t *testing.T) {
			w := wish.Wish{ACRPull: &v1alpha1.ACRPull{IdentityID: wish.Identity, Registries: []string{"a.azurecr.io"}}, Provider: c.provider}
			if err := yaml.UnmarshalStrict([]byte(c.settings), &w.RegistryAuth); err != nil {
				t.Fatal(err)
			}
			cluster, p := w.Pool()
			if c.noIdentity {
				p = &topology.Pool{Kind: topology.MachineDeployment, Name: "b"}
				p.Variables.RegistryAuth = &w.RegistryAuth
				p.Identity = azure.Platform{}.Identity(cluster, p)
			}
			got := strings.Join(registry.IdentityNotes(t.Context(), p, source.NewSet(fake.NewFakeClient(), "team")), " ")
			if !strings.Contains(got, c.note) || (got == "") != (c.note == "") {
				t.Errorf("the notes are %q", got)
			}
		})
	}
}

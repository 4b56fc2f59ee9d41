package registry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// identityUse is what the pool's cloud identity does for the settings. It is also its own stored form.
type identityUse struct {
	// Mirrors has, for each mirrored registry that it serves, the host whose login does.
	Mirrors map[string]string `json:"mirrors,omitempty"`
	// Sandbox says that it pulls the sandbox image.
	Sandbox bool `json:"sandbox,omitempty"`
}

// IsZero tells encoding/json to leave it out.
func (u identityUse) IsZero() bool { return len(u.Mirrors) == 0 && !u.Sandbox }

// identityOf returns what the pool's identity serves, and what the user should know about that.
func (k *Keyring) identityOf(p *topology.Pool) (use identityUse, notes []string) {
	if p.Identity == nil {
		return use, nil
	}
	table := k.containerdTable()
	var mirrors []topology.Mirror
	for _, m := range k.mirrors {
		facts := topology.Mirror{Registry: m.registry, Fallback: !m.only, ForcedFallback: p.Provider == topology.RKE2 && k.isEndpoint(m.registry)}
		for _, e := range m.endpoints {
			facts.Hosts, facts.Unverified = append(facts.Hosts, e.host), facts.Unverified || e.scheme != "https" || slices.Contains(k.insecure, e.host)
			if _, ok := table[e.host]; !ok {
				facts.WithoutLogin = append(facts.WithoutLogin, e.host)
			}
		}
		mirrors = append(mirrors, facts)
	}
	use.Mirrors, notes = p.Identity.Mirrors(mirrors)
	if v := p.Variables.RegistryAuth; len(use.Mirrors) > 0 && v.Delivery.ToRunningNodes() && (v.Live == nil || !v.Live.RestartContainerd) {
		notes = append(notes, fmt.Sprintf(noteKubeletRestart, problem.List(slices.Sorted(maps.Keys(use.Mirrors)))))
	}
	unverified := slices.Clone(k.insecure)
	for _, m := range mirrors {
		if m.Unverified && !k.diverts(m.Registry) {
			unverified = append(unverified, m.Registry)
		}
	}
	if unverified = slices.DeleteFunc(unverified, func(host string) bool { return !p.Identity.Serves(host) }); len(unverified) > 0 {
		notes = append(notes, fmt.Sprintf(noteTokenUnverified, problem.List(slices.Compact(slices.Sorted(slices.Values(unverified))))))
	}

	s, ok := scopeOf(k.sandboxImage)
	_, hasLogin := table[s.host]
	if use.Sandbox = ok && (use.Mirrors[s.host] != "" || p.Identity.Serves(s.host) && !hasLogin && !k.diverts(s.host)); use.Sandbox && p.Provider == topology.RKE2 {
		use.Sandbox, notes = false, append(notes, noteRKE2Sandbox)
	} else if ok && !use.Sandbox && !hasLogin && !k.diverts(s.host) && p.Identity.Suits(s.host) {
		notes = append(notes, fmt.Sprintf(noteSandboxNoLogin, s.host))
	}
	return use, notes
}

// IdentityNotes says which of the pool's mirrors its identity cannot serve. It goes without any source that it cannot read.
func IdentityNotes(ctx context.Context, p *topology.Pool, sources *source.Set) []string {
	v := p.Variables.RegistryAuth
	if v == nil || !p.In(v.Nodes) || p.Identity == nil {
		return nil
	}
	k, err := Logins(ctx, v, p, sources)
	if err != nil {
		// The patch handler has refused settings that do not parse.
		settings, _ := parseSettings(v)
		k = &Keyring{settings: settings}
	}
	_, notes := k.identityOf(p)
	return notes
}

// ByIdentity reports whether nodes get a login for the image from their identity, because of these settings.
func (k *Keyring) ByIdentity(image string) bool {
	s, _ := scopeOf(image)
	return k.identity.Mirrors[s.host] != "" || k.identity.Sandbox && image == k.sandboxImage
}

// addIdentity adds nothing for a pool that has lost its identity since the settings were read.
func (k *Keyring) addIdentity(b *node.Bundle, p *topology.Pool) {
	if p.Identity == nil || k.identity.IsZero() {
		return
	}
	provider := p.Identity.Provider(k.identity.Mirrors)
	if provider.Entry == "" {
		return
	}
	held := []string{node.LineStart(node.HeldRecord), node.LineStart(node.MirrorProviderRecord), node.LineStart(node.ProviderLoginRecord)}
	if len(k.identity.Mirrors) > 0 {
		b.AddProvider(node.MirrorProviderRecord, provider)
		b.Previews[MirrorProviderFile] = node.Preview{Content: []byte(provider.Entry + "\n"), Masked: []byte(provider.Entry + "\n")}
	}
	for _, registry := range slices.Sorted(maps.Keys(k.identity.Mirrors)) {
		if held = append(held, node.LineStart(node.ContainerdHostsRecord, HostsFileName(registry))); p.OS == topology.Windows {
			b.Add(node.ProviderLoginRecord, registry, provider.Args[0], provider.Args[1])
		}
	}
	if p.Provider == topology.RKE2 {
		held = append(held, node.LineStart(node.RKE2FileRecord))
	}
	if image, err := reference.ParseDockerRef(k.sandboxImage); k.identity.Sandbox && err == nil {
		b.Add(node.SandboxPullRecord, image.String(), provider.Args[0], provider.Args[1])
		held = append(held, node.LineStart(node.SandboxPullRecord), node.LineStart(node.ContainerdKeyRecord))
	}
	b.Add(node.HeldRecord, strings.Join(held, "\n")+"\n")
}

// MirrorProviderFile is the name under which the kubelet's entry for the mirrors is among a bundle's previews.
const MirrorProviderFile = "mirror-provider.json"

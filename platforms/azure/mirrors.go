package azure

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// identity is acrPull, as one pool has it.
type identity struct {
	cluster *topology.Cluster
	pool    *topology.Pool
}

// Identity is nil for a pool without acrPull, and on AKS, whose nodes get no mirrors. The control plane has one that serves nothing.
func (Platform) Identity(c *topology.Cluster, p *topology.Pool) topology.Identity {
	if p.Variables.ACRPull == nil || onAKS(c, p) {
		return nil
	}
	return identity{c, p}
}

func (id identity) Serves(host string) bool { return usesIdentity(id.cluster, id.pool, host) }

func diverts(m *topology.Mirror) bool {
	return slices.ContainsFunc(m.Hosts, func(host string) bool { return host != m.Registry })
}

// acrOf returns the first of a mirror's hosts that is an ACR with no login, or "".
func acrOf(m *topology.Mirror) string {
	if at := slices.IndexFunc(m.WithoutLogin, func(host string) bool { return registryName(host) != "" && host != m.Registry }); at >= 0 {
		return m.WithoutLogin[at]
	}
	return ""
}

func (id identity) Mirrors(mirrors []topology.Mirror) (served map[string]string, notes []string) {
	served = map[string]string{}
	refuse := func(registry, acr, why string) {
		notes = append(notes, fmt.Sprintf("The mirror of %q on %s gets no login from acrPull, because %s, or give that host a login in a pull Secret.", registry, acr, why))
	}
	for i := range mirrors {
		m := &mirrors[i]
		if acr, why := acrOf(m), id.obstacle(m); acr != "" && why != "" {
			refuse(m.Registry, acr, why)
		} else if acr != "" {
			served[m.Registry] = acr
		}
	}
	// The provider takes the first source that an image's name starts with, in no fixed order.
	registries := slices.Sorted(maps.Keys(served))
	for i, registry := range registries {
		if i+1 < len(registries) && strings.HasPrefix(registries[i+1], registry) {
			refuse(registry, served[registry], fmt.Sprintf("the credential provider would confuse it with %q, whose name starts the same. Remove one of the two", registries[i+1]))
			delete(served, registry)
		}
	}
	return served, append(notes, id.offered(mirrors)...)
}

// obstacle says why the identity cannot serve a mirror on ACR, and what to do, or is empty.
func (id identity) obstacle(m *topology.Mirror) string {
	switch acr := acrOf(m); {
	case id.pool.Kind == topology.ControlPlane:
		return "the control plane has no identity. Set registryAuth.nodes to Workers"
	case m.Registry == v1alpha1.AnyRegistry:
		return "the credential provider maps registries only by name. Give each registry an entry of its own"
	case strings.Contains(m.Registry+acr, ":"):
		return "the credential provider cannot map a host with a port. Leave out the port"
	case m.Fallback:
		return "the registry itself would be offered the token. Set fallback: false"
	case slices.ContainsFunc(m.Hosts, func(host string) bool { return host != acr }):
		return "its other endpoints would be offered the token. Keep only those on one ACR"
	case m.Unverified:
		return "the token would travel without verified TLS. Use https, and take the host out of insecureRegistries"
	case !id.Serves(acr):
		return "the identity is not used for that host. List it in acrPull.registries, if it is in the cluster's cloud"
	}
	return ""
}

// offered warns of each registry whose token would go to a mirror, since containerd offers the kubelet's login to every endpoint.
func (id identity) offered(mirrors []topology.Mirror) []string {
	if !getsIdentity(id.pool) {
		return nil
	}
	var exposed, named []string
	var all bool
	for i := range mirrors {
		m := &mirrors[i]
		if named, all = append(named, m.Registry), all || m.Registry == v1alpha1.AnyRegistry && diverts(m); diverts(m) && id.Serves(m.Registry) {
			exposed = append(exposed, m.Registry)
		}
	}
	listed := id.pool.Variables.ACRPull.Registries
	for _, host := range listed {
		if all && !slices.Contains(named, normalHost(host)) {
			exposed = append(exposed, normalHost(host))
		}
	}
	if all && len(listed) == 0 {
		exposed = append(exposed, "every ACR that has no mirror entry")
	}
	if len(exposed) == 0 {
		return nil
	}
	slices.Sort(exposed)
	return []string{"A mirror will be offered the token of acrPull for " + problem.List(slices.Compact(exposed)) + ", and never its own login. " +
		"List your registries by name in acrPull.registries, and give each a mirror entry whose only endpoint is the registry itself."}
}

// Provider describes a second entry beside acrPull's own, so that a revision of the mirrors leaves that bundle as it is.
func (id identity) Provider(served map[string]string) topology.CredentialProvider {
	paths, registries := layoutOf(id.pool.OS), slices.Sorted(maps.Keys(served))
	var mapping []string
	for _, registry := range registries {
		mapping = append(mapping, registry+":"+served[registry])
	}
	args := []string{paths.cloudConfig}
	if len(mapping) > 0 {
		args = append(args, "--registry-mirror="+strings.Join(mapping, ","))
	}
	return paths.provider(mirrorsName, path.Join(paths.binDir, paths.program), registries, args)
}

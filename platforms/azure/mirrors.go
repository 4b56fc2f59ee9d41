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

// Identity is nil in a cluster without acrPull, and on AKS, whose nodes get no mirrors. That of the control plane, or of
// another pool without acrPull, serves nothing.
func (Platform) Identity(c *topology.Cluster, p *topology.Pool) topology.Identity {
	pulls := func(p *topology.Pool) bool { return p.Variables.ACRPull != nil }
	if onAKS(c, p) || !pulls(p) && !slices.ContainsFunc(c.Pools, pulls) {
		return nil
	}
	return identity{c, p}
}

func (id identity) Serves(host string) bool { return usesIdentity(id.cluster, id.pool, host) }

func (identity) Suits(host string) bool { return registryName(host) != "" }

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
	return served, slices.Concat(notes, id.offered(mirrors), id.offeredUntilRestart(mirrors))
}

// obstacle says why the identity cannot serve a mirror on ACR, and what to do, or is empty.
func (id identity) obstacle(m *topology.Mirror) string {
	switch {
	case id.pool.Kind == topology.ControlPlane:
		return "the control plane has no identity. Give it an override of registryAuth without this mirror"
	case !getsIdentity(id.pool):
		return id.pool.String() + " has no identity. Give it one, or an override of registryAuth without this mirror"
	}
	var all []string
	add := func(holds bool, why string) {
		if holds {
			all = append(all, why)
		}
	}
	acr := acrOf(m)
	add(m.Registry == v1alpha1.AnyRegistry, "the credential provider maps registries only by name. Give each registry an entry of its own")
	add(strings.Contains(m.Registry+acr, ":"), "the credential provider cannot map a host with a port. Leave out the port")
	add(m.Fallback, "the registry itself would be offered the token. Set fallback: false")
	add(m.ForcedFallback, "RKE2 would offer the token to the registry itself, since that is also a mirror's endpoint. Remove that endpoint")
	add(slices.ContainsFunc(m.Hosts, func(host string) bool { return host != acr }), "its other endpoints would be offered the token. Keep only those on one ACR")
	add(m.Unverified, "the token would travel without verified TLS. Use https, and take the host out of insecureRegistries")
	add(!strings.Contains(acr, ":") && !id.Serves(acr), "the identity is not used for that host. List it in acrPull.registries, if it is in the cluster's cloud")
	return strings.Join(all, ". Also, ")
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

// offeredUntilRestart warns of a mirror that a running node gets while its kubelet may still have a longer list of registries.
func (id identity) offeredUntilRestart(mirrors []topology.Mirror) (notes []string) {
	v := id.pool.Variables.RegistryAuth
	if !getsIdentity(id.pool) || len(id.pool.Variables.ACRPull.Registries) == 0 || v == nil || !v.Delivery.ToRunningNodes() || v.Live != nil && v.Live.RestartContainerd {
		return nil
	}
	for i := range mirrors {
		if m := &mirrors[i]; diverts(m) && (m.Registry == v1alpha1.AnyRegistry || id.Suits(m.Registry) && !id.Serves(m.Registry)) {
			notes = append(notes, fmt.Sprintf("If a running node's kubelet started with more hosts in acrPull.registries, it offers their token to the mirror of %q until it restarts. "+
				"Narrow the list and restart the kubelets first, or set registryAuth.live.restartContainerd.", m.Registry))
		}
	}
	return notes
}

// Provider describes a second entry beside acrPull's own, so that a revision of the mirrors leaves that bundle as it is.
func (id identity) Provider(served map[string]string) topology.CredentialProvider {
	if !getsIdentity(id.pool) {
		return topology.CredentialProvider{}
	}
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

package platform

import "github.com/capi-latchkey/latchkey/topology"

// PullAdvisor is a Platform with a registry of its own, which the pull check asks for advice.
// The host is an image's registry, with its port if it has one.
type PullAdvisor interface {
	// NeedsLogin reports whether the host is one of the platform's registries and the pool's nodes have
	// no platform identity for it, so that only a pull secret can let them in.
	NeedsLogin(c *topology.Cluster, p *topology.Pool, host string) bool
	// RefusedPullFix returns what grants the pool's platform identity access to the host, or "" if the
	// pool does not pull from it with one.
	RefusedPullFix(c *topology.Cluster, p *topology.Pool, host string) string
}

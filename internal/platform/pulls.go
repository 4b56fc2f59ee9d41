package platform

import "github.com/capi-latchkey/latchkey/topology"

// PullAdvisor is a Platform with a registry of its own, from which nodes pull with a cloud identity.
// A host is an image's registry, with its port if it has one.
type PullAdvisor interface {
	// PullIdentity returns the identity that the pool's variables name, in one spelling, or "".
	// A change to it voids the proof that the pool's nodes can pull.
	PullIdentity(p *topology.Pool) string
	// MayHaveOwnIdentity reports whether the pool's nodes may have an identity of which Latchkey knows nothing.
	MayHaveOwnIdentity(c *topology.Cluster, p *topology.Pool) bool
	// NeedsLogin reports whether the host is one of the platform's registries and the pool's nodes have
	// no platform identity for it, so that only a pull secret can let them in.
	NeedsLogin(c *topology.Cluster, p *topology.Pool, host string) bool
	// RefusedPullFix returns what grants the pool's platform identity access to the host, or "" if the
	// pool does not pull from it with one.
	RefusedPullFix(c *topology.Cluster, p *topology.Pool, host string) string
	// Identity returns how the pool's nodes pull with the identity that its variables name, or nil.
	Identity(c *topology.Cluster, p *topology.Pool) topology.Identity
	// Warnings says what a user may expect of the platform's variables, and does not get.
	Warnings(c *topology.Cluster) []string
	// ProofCaveat says what a pull with the identity leaves unproved.
	ProofCaveat() string
}

// Previewer is a Platform whose bundles hold files that "latchkey render --file" can print.
type Previewer interface {
	// Files maps the name of each file to the variable that it comes from.
	Files() map[string]string
}

// NodeManager is a Platform with a managed Kubernetes service, which sets up nodes by itself.
type NodeManager interface {
	// ReplacesNodes reports whether the service replaces all nodes when that field of its control plane changes.
	ReplacesNodes(field string) bool
	// KeepsRemoved returns what the user should know if the service keeps that field's value when it is removed, or "".
	KeepsRemoved(field string) string
}

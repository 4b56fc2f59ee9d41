// Package platform is all that handlers, controllers and derive know about a cloud.
//
// To add one, implement Platform in a folder under platforms and add it to the list in internal/manager.
package platform

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// Platform is one infrastructure provider. Its methods are pure functions of their arguments.
type Platform interface {
	// Name names the platform in messages.
	Name() string
	// Hosts reports whether a cluster with that infrastructure cluster runs on this platform.
	Hosts(infrastructure *topology.Object) bool
	// Variables lists the variables that work on no other platform.
	Variables() []string
	// Inspect tells what it can from a machine template, which may be another platform's.
	Inspect(machine *topology.Object) topology.Traits
	// UserDataLimit is the most bootstrap data, in bytes, that a machine can be given.
	UserDataLimit() int

	// Direct lists what nodes must reach without a proxy: the cloud's metadata service, and their own networks.
	Direct(infrastructure *topology.Object) []string

	// Patch edits the templates of a cluster that the platform hosts, or refuses them.
	Patch(c *topology.Cluster) error
	// Parts lists the bundles that the platform gives to a pool's nodes.
	Parts(c *topology.Cluster, p *topology.Pool) []node.Part
}

// List is the platforms that a program knows.
type List []Platform

// For returns the platform that hosts the cluster, or nil if it is not one of the list.
func (l List) For(c *topology.Cluster) Platform {
	for _, p := range l {
		if p.Hosts(c.Infrastructure) {
			return p
		}
	}
	return nil
}

// Inspect is a topology.Inspector that asks each platform in turn.
func (l List) Inspect(machine *topology.Object) topology.Traits {
	for _, p := range l {
		if traits := p.Inspect(machine); traits != (topology.Traits{}) {
			return traits
		}
	}
	return topology.Traits{}
}

// Direct asks the platform that hosts the cluster. Any other cloud gets the usual metadata address.
func (l List) Direct(c *topology.Cluster) []string {
	if p := l.For(c); p != nil {
		return p.Direct(c.Infrastructure)
	}
	return []string{MetadataAddress}
}

// MetadataAddress is where most clouds have their metadata service.
const MetadataAddress = "169.254.169.254"

// Check refuses a variable that belongs to a platform on which the cluster does not run.
func (l List) Check(c *topology.Cluster) error {
	for _, p := range l {
		if p.Hosts(c.Infrastructure) {
			continue
		}
		for _, variable := range p.Variables() {
			if c.Uses(variable) {
				return fmt.Errorf("%s works only on %s, but the infrastructure of Cluster %s/%s is %s. Remove the variable",
					variable, p.Name(), c.Namespace, c.Name, c.Infrastructure.Kind)
			}
		}
	}
	return nil
}

// SourceChecker is a Platform that derives something of its own from Secrets. Creation and upgrades
// wait while it reports a problem, so it must report only what an edit to a Secret can fix.
type SourceChecker interface {
	// CheckSources reads what the cluster's variables need. Before the cluster is created,
	// its infrastructure object does not exist.
	CheckSources(ctx context.Context, c *topology.Cluster, reader client.Reader) error
}

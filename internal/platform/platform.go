// Package platform is all that handlers, controllers and derive know about a cloud.
//
// To add one, implement Platform in a folder under platforms and add it to the list in internal/manager.
package platform

import (
	"context"
	"fmt"
	"slices"
	"strings"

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
	// Variables lists the variables that work only on the platforms which list them.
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

// Identity asks the platform that hosts the cluster.
func (l List) Identity(c *topology.Cluster, p *topology.Pool) topology.Identity {
	if advisor, ok := l.For(c).(PullAdvisor); ok {
		return advisor.Identity(c, p)
	}
	return nil
}

// Check refuses a variable that belongs to platforms on which the cluster does not run.
func (l List) Check(c *topology.Cluster) error {
	host := l.For(c)
	for _, p := range l {
		for _, variable := range p.Variables() {
			if !c.Uses(variable) || host != nil && slices.Contains(host.Variables(), variable) {
				continue
			}
			var names []string
			for _, other := range l {
				if slices.Contains(other.Variables(), variable) {
					names = append(names, other.Name())
				}
			}
			return fmt.Errorf("%s works only on %s, but the infrastructure of Cluster %s/%s is %s. Remove the variable",
				variable, strings.Join(names, " and "), c.Namespace, c.Name, c.Infrastructure.Kind)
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

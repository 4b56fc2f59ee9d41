// Package derive turns a Cluster's variables into template edits, and its sources into the content of
// the derived Secret. It writes nothing, so hooks, controllers and "latchkey render" all share it.
package derive

import (
	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/calico"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
	"github.com/capi-latchkey/latchkey/internal/registry"
	"github.com/capi-latchkey/latchkey/internal/winruntime"
	"github.com/capi-latchkey/latchkey/topology"
)

// Parts lists the bundles of a pool's nodes, in the order in which the installer applies them.
func Parts(platforms platform.List, c *topology.Cluster, p *topology.Pool) []node.Part {
	parts := make([]node.Part, 0, 3)
	if part, ok := winruntime.Part(p); ok {
		parts = append(parts, part)
	}
	if part, ok := registry.Part(p); ok {
		parts = append(parts, part)
	}
	if host := platforms.For(c); host != nil {
		parts = append(parts, host.Parts(c, p)...)
	}
	return parts
}

// Patch edits the cluster's templates, or refuses variables that cannot work with them.
func Patch(platforms platform.List, c *topology.Cluster) error {
	if err := check(platforms, c); err != nil {
		return err
	}
	if host := platforms.For(c); host != nil {
		if err := host.Patch(c); err != nil {
			return err
		}
	}
	for _, p := range c.Pools {
		if parts := Parts(platforms, c, p); len(parts) > 0 {
			if err := node.Patch(c.Name, p, parts); err != nil {
				return err
			}
		}
	}
	return pullcheck.Patch(c)
}

func check(platforms platform.List, c *topology.Cluster) error {
	if err := platforms.Check(c); err != nil {
		return err
	}
	if err := registry.Check(c, c.Pools...); err != nil {
		return err
	}
	for _, p := range c.Pools {
		if err := winruntime.Check(c, p); err != nil {
			return err
		}
	}
	// Nothing says that Windows agents join outside Cluster API, but these variables make no sense without them.
	if v := c.Variables; v.WindowsCalico != nil || v.WindowsRuntime != nil || v.RegistryAuth != nil && v.RegistryAuth.Nodes == v1alpha1.WindowsNodes {
		if external := c.ExternalWindows(); external.Provider == topology.RKE2 {
			if err := registry.Check(c, external); err != nil {
				return err
			}
		}
	}
	if err := calico.Check(c); err != nil {
		return err
	}
	return pullcheck.Check(platforms, c)
}

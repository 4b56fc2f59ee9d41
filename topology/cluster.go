// Package topology shows a Cluster as pools of machines, and records edits to their templates.
//
// Use it to write a platform. The same view is built from a hook's request and from the live
// objects, so the code that patches a reference and the code that fills it cannot disagree.
package topology

import (
	"cmp"
	"slices"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// Cluster is a Cluster whose class uses Latchkey.
type Cluster struct {
	Namespace, Name string
	// Version is the Kubernetes version that the topology asks for.
	Version string
	// HandlerVersion is the N of the handler generate-patches-vN that the Cluster's class calls. Whatever
	// changes a patch must do so only from a new version on.
	HandlerVersion int
	// CIDRs are the pod and the service networks.
	CIDRs []string
	// Direct lists the hosts, domains and networks that nodes reach without a proxy. A topology hook does not know them.
	Direct []string
	// Variables are the Cluster's own. A variable that is switched off is nil.
	Variables v1alpha1.Variables
	// DefaultsDigest changes with the defaults that the class gives. It is empty if there are none, and in a topology hook.
	DefaultsDigest string

	// Infrastructure and ControlPlane are never nil, but a live one may not exist yet.
	Infrastructure, ControlPlane *Object

	// Pools are sorted, the control plane first. A control plane without machines is not a pool.
	Pools []*Pool
}

// AddPool adds a pool at its place in the order.
func (c *Cluster) AddPool(p *Pool) {
	at, _ := slices.BinarySearchFunc(c.Pools, p, func(a, b *Pool) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	c.Pools = slices.Insert(c.Pools, at, p)
}

// Pool returns the pool of that kind and name, or nil. The control plane's name is ControlPlaneName.
func (c *Cluster) Pool(kind PoolKind, name string) *Pool {
	for _, p := range c.Pools {
		if p.Kind == kind && p.Name == name {
			return p
		}
	}
	return nil
}

// ExternalWindows returns a pool that stands for the Windows nodes that joined without a Machine.
// They take the Cluster's own variables, and run what the control plane runs.
func (c *Cluster) ExternalWindows() *Pool {
	return &Pool{
		Kind:      External,
		Name:      "windows",
		OS:        Windows,
		Version:   c.Version,
		Variables: c.Variables,
		Direct:    c.Direct,
		Provider:  cmp.Or(providerOf(c.ControlPlane), Kubeadm),
	}
}

// Uses reports whether the Cluster or any of its pools has the variable switched on.
func (c *Cluster) Uses(variable string) bool {
	return isSet(&c.Variables, variable) || slices.ContainsFunc(c.Pools, func(p *Pool) bool {
		return isSet(&p.Variables, variable)
	})
}

// Package registry turns pull Secrets, mirrors and certificate authorities into the files that the
// kubelet, containerd and RKE2 read.
package registry

import (
	"context"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// PartName is the name of the bundle that holds a pool's registry settings.
const PartName = "registry"

// Part returns the pool's registry bundle, or false if registryAuth does not cover the pool.
// The advisor, which may be nil, only adds notes.
func Part(p *topology.Pool, advisor platform.PullAdvisor) (node.Part, bool) {
	v := p.Variables.RegistryAuth
	if v == nil || !p.In(v.Nodes) {
		return node.Part{}, false
	}
	return node.Part{
		Name:         PartName,
		Variable:     v1alpha1.RegistryAuthVariable,
		Live:         v.Delivery.ToRunningNodes(),
		LiveOnly:     !v.Delivery.AtBootstrap(),
		AffectsPulls: true,
		Build: func(ctx context.Context, sources *source.Set) (*node.Bundle, error) {
			k, err := Logins(ctx, v, p, sources)
			if err != nil {
				return nil, err
			}
			b := k.bundle(p)
			if advisor != nil {
				b.Notes = append(b.Notes, advisor.MirrorNotes(p, k.diverted())...)
			}
			return b, nil
		},
	}, true
}

func (k *Keyring) bundle(p *topology.Pool) *node.Bundle {
	b := &node.Bundle{Name: PartName, Previews: map[string]node.Preview{}, Notes: k.notes(p)}
	// RKE2 nodes get config.json too: it can hold paths and globs, and follows a rotation with no restart.
	k.addKubelet(b, p)
	if p.Provider == topology.RKE2 {
		k.addRKE2(b, p.OS)
	} else {
		k.addContainerd(b)
	}
	return b
}

// CheckSources reads every source that the variable names, whichever nodes it is for.
func CheckSources(ctx context.Context, v *v1alpha1.RegistryAuth, sources *source.Set) error {
	_, err := load(ctx, v, func(v1alpha1.Nodes) bool { return true }, sources)
	return err
}

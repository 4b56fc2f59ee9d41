// Package registry turns pull Secrets, mirrors and certificate authorities into the files that the
// kubelet, containerd and RKE2 read.
package registry

import (
	"context"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// PartName is the name of the bundle that holds a pool's registry settings.
const PartName = "registry"

// Part returns the pool's registry bundle, or false if registryAuth does not cover the pool.
func Part(p *topology.Pool) (node.Part, bool) {
	v := p.Variables.RegistryAuth
	if v == nil || !p.In(v.Nodes) {
		return node.Part{}, false
	}
	return node.Part{
		Name:         PartName,
		Variable:     v1alpha1.RegistryAuthVariable,
		LiveOnly:     !v.Delivery.AtBootstrap(),
		AffectsPulls: true,
		Build: func(ctx context.Context, sources *source.Set) (*node.Bundle, error) {
			return &node.Bundle{Name: PartName}, CheckSources(ctx, v, sources)
		},
	}, true
}

// CheckSources reads every source that the variable names, whichever nodes it is for.
func CheckSources(ctx context.Context, v *v1alpha1.RegistryAuth, sources *source.Set) error {
	for _, s := range v.PullSecrets {
		if _, err := sources.Secret(ctx, s.Name, "registryAuth.pullSecrets"); err != nil {
			return err
		}
	}
	return nil
}

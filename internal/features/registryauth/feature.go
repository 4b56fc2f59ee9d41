// Package registryauth is the variable registryAuth: logins, mirrors and certificate authorities on nodes.
//
// Below it, package registry renders the settings as files. Package revision decides which version of them
// each consumer gets, and ledger stores that. Package wave orders a change across Clusters, registrycheck tries it
// from the management cluster, and live brings it to running nodes through the pods of package updater.
package registryauth

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/live"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registrycheck"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// Feature declares the variable.
func Feature() reconcile.Feature {
	checker := registrycheck.New()
	return reconcile.Feature{
		Feature: derive.Feature{
			Variable:     v1alpha1.RegistryAuthVariable,
			Check:        check,
			Part:         func(_ derive.Input, p *topology.Pool) (node.Part, bool) { return registry.Part(p) },
			CheckSources: checkSources,
			HoldUpgrade:  holdUpgrade,
			Warnings:     proof.Unchecked,
			Files:        []string{"config.json", "config.toml", node.ProxyFile, "registries.yaml", registry.MirrorProviderFile},
		},
		Serve:      (&server{checker: checker}).serve,
		Conditions: []reconcile.Condition{live.Condition, registrycheck.Condition},
		AddFlags:   checker.AddFlags,
		Setup:      func(env *reconcile.Env) error { return errors.Join(live.Setup(env), checker.Setup(env)) },
	}
}

func check(in derive.Input) error {
	if err := registry.Check(in.Cluster, in.Pools...); err != nil {
		return err
	}
	// Nothing says that Windows agents join outside Cluster API, but these variables make no sense without them.
	if v := in.Variables.RegistryAuth; v != nil && (v.Nodes == v1alpha1.WindowsNodes || in.ExpectsWindows()) {
		if external := in.ExternalWindows(); external.Provider == topology.RKE2 {
			return registry.Check(in.Cluster, external)
		}
	}
	return nil
}

func checkSources(ctx context.Context, in derive.Input, sources *source.Set) (err error) {
	checked := map[*v1alpha1.RegistryAuth]bool{nil: true}
	for _, p := range append(slices.Clip(in.Pools), in.ExternalWindows()) {
		if v := p.Variables.RegistryAuth; !checked[v] {
			checked[v] = true
			err = cmp.Or(err, registry.CheckSources(ctx, v, sources))
		}
	}
	return err
}

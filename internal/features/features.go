// Package features lists Latchkey's features. Each has a folder below this one, named after its variable.
package features

import (
	"sync"

	"github.com/capi-latchkey/latchkey/internal/credentials"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features/cloudconfig"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth"
	"github.com/capi-latchkey/latchkey/internal/features/windowscalico"
	"github.com/capi-latchkey/latchkey/internal/features/windowsruntime"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// All returns the features, in the order in which the installer applies their bundles. Add a new one last.
// Each call returns new ones, with flags of their own.
func All() []reconcile.Feature {
	return []reconcile.Feature{
		windowsruntime.Feature(),
		registryauth.Feature(),
		windowscalico.Feature(),
		pullcheck.Feature(),
		cloudconfig.Feature(),
	}
}

// Deriver returns what derives patches and bundles for all features on those platforms.
func Deriver(platforms platform.List) derive.Deriver {
	d := derive.Deriver{Platforms: platforms}
	for _, f := range All() {
		d.Features = append(d.Features, f.Feature)
	}
	return d
}

// ConditionTypes lists the conditions that Latchkey sets on a Cluster.
var ConditionTypes = sync.OnceValue(func() []string {
	types := []string{credentials.Condition.Type}
	for _, f := range All() {
		for _, c := range f.Conditions {
			types = append(types, c.Type)
		}
	}
	return types
})

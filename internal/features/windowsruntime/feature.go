// Package windowsruntime is the variable windowsRuntime: the bundle that sets up containerd on a Windows node.
package windowsruntime

import (
	"cmp"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/topology"
)

// Feature declares the variable. It has no controller.
func Feature() reconcile.Feature {
	return reconcile.Feature{Feature: derive.Feature{
		Variable:   v1alpha1.WindowsRuntimeVariable,
		ForWindows: true,
		Part:       func(_ derive.Input, p *topology.Pool) (node.Part, bool) { return Part(p) },
		Check: func(in derive.Input) (err error) {
			for _, p := range in.Pools {
				err = cmp.Or(err, Check(p))
			}
			return err
		},
	}}
}

// Package windowscalico is the variable windowsCalico: it judges whether Calico can serve a cluster's Windows nodes.
//
// Check looks at the topology, before anything exists. Read and Diagnose look at the workload cluster.
// The ports that Calico needs are opened by the platform.
package windowscalico

import (
	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// Feature declares the variable.
func Feature() reconcile.Feature {
	unreadable := reconcile.Unknown(v1alpha1.CalicoUnreadableReason, "")
	condition := reconcile.Condition{Type: v1alpha1.WindowsNetworkingReadyCondition, Unreachable: unreadable, Refused: unreadable}
	return reconcile.Feature{
		Feature:    derive.Feature{Variable: v1alpha1.WindowsCalicoVariable, ForWindows: true, Validate: Check},
		Conditions: []reconcile.Condition{condition},
		Setup: func(env *reconcile.Env) error {
			return env.Start(&reconcile.Controller{Name: "windows-calico", Condition: condition, Reconcile: run, Slow: true})
		},
	}
}

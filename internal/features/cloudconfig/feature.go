// Package cloudconfig is the variable cloudConfig: it delivers a cloud's config to workload clusters, and keeps
// it current there. The platform supplies the content.
//
// Each pass has two halves. The first takes a config from the source into the derived Secret, if it
// is good. The second brings the workload cluster in line with the derived Secret, whatever the first found.
// Where the Cluster has a minted credential, the first half replaces that when it is due, and the second revokes the old one.
package cloudconfig

import (
	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// name is the controller's name, and the value of v1alpha1.DerivedLabel on its Secrets.
const name = "cloud-config"

// The labels of namespaces decide who may use a cluster-wide identity.
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch

var condition = reconcile.Condition{
	Type:        v1alpha1.CloudConfigReadyCondition,
	Unreachable: reconcile.False(v1alpha1.WaitingForAPIServerReason, ""),
	Refused:     reconcile.False(v1alpha1.DeliveryFailedReason, ""),
}

// Feature declares the variable.
func Feature() reconcile.Feature {
	return reconcile.Feature{
		Feature:    derive.Feature{Variable: v1alpha1.CloudConfigVariable},
		Conditions: []reconcile.Condition{condition},
		Setup: func(env *reconcile.Env) error {
			r := newReconciler(env)
			return env.Start(&reconcile.Controller{Name: name, Condition: condition, Reconcile: r.run, Finalize: r.finalize, Slow: true})
		},
	}
}

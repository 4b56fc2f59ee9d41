// Package cloudconfig is not written yet.
package cloudconfig

import (
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-latchkey/latchkey/internal/controllers"
)

// Setup adds the controller to the manager.
func Setup(ctrl.Manager, *controllers.Env) error { return nil }

// Package earlywarning is not written yet.
package earlywarning

import (
	"github.com/spf13/pflag"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-latchkey/latchkey/internal/controllers"
)

// Options are the controller's settings.
type Options struct{}

// AddFlags registers the controller's flags.
func (*Options) AddFlags(*pflag.FlagSet) {}

// Setup adds the controller to the manager.
func Setup(ctrl.Manager, *controllers.Env, Options) error { return nil }

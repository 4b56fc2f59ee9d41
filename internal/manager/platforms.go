package manager

import (
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/platforms/openstack"
)

// Platforms returns the clouds that Latchkey knows.
func Platforms() platform.List {
	return platform.List{
		azure.Platform{},
		openstack.Platform{},
	}
}

package node

import (
	"github.com/capi-latchkey/latchkey/topology"
)

// Installer returns the script that applies bundles on that operating system.
func Installer(os topology.OS) []byte {
	if os == topology.Windows {
		return windowsInstaller()
	}
	return linuxInstaller()
}

package node

import (
	"sync"

	"github.com/capi-latchkey/latchkey/topology"
)

// Installer returns the script that applies bundles on that operating system.
func Installer(os topology.OS) []byte {
	if os == topology.Windows {
		return windowsInstaller()
	}
	return linuxInstaller()
}

// packedInstallers spares each reconcile of each Cluster the same compression.
var packedInstallers sync.Map

// PackedInstaller returns the value of the pool's InstallerKey. The caller must not change it.
func PackedInstaller(p *topology.Pool) []byte {
	key := InstallerKey(p)
	packed, ok := packedInstallers.Load(key)
	if !ok {
		script := Installer(p.OS)
		if p.OS != topology.Windows && packingOf(p) == plain {
			script = SelfUnpackingLinuxInstaller()
		}
		packed, _ = packedInstallers.LoadOrStore(key, Pack(key, script))
	}
	return packed.([]byte)
}

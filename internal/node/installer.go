package node

import (
	"slices"
	"sync"

	"github.com/capi-latchkey/latchkey/topology"
)

// Installer returns the script that applies bundles on that operating system.
func Installer(os topology.OS) []byte { return slices.Clone(installers()[os]) }

var installers = sync.OnceValue(func() map[topology.OS][]byte {
	return map[topology.OS][]byte{topology.Linux: Join(topology.Linux, true), topology.Windows: Join(topology.Windows, true)}
})

// Join makes an installer from its files, with or without what it knows of credential providers.
func Join(os topology.OS, providers bool) []byte {
	if os == topology.Windows {
		return joinWindowsSources(providers)
	}
	return []byte("#!/bin/sh\n" + joinLinuxSource("install.sh", providers))
}

// packedInstallers spares each reconcile of each Cluster the same compression.
var packedInstallers sync.Map

// PackedInstaller returns the value of the pool's InstallerKey. The caller must not change it. Where the platform has
// no credential provider, the installer goes without that part, for user data is small.
func PackedInstaller(p *topology.Pool, providers bool) []byte {
	type variant struct {
		key       string
		providers bool
	}
	v := variant{InstallerKey(p), providers}
	packed, ok := packedInstallers.Load(v)
	if !ok {
		script := Join(p.OS, providers)
		if p.OS != topology.Windows && packingOf(p) == plain {
			script = SelfUnpacking(script)
		}
		packed, _ = packedInstallers.LoadOrStore(v, Pack(v.key, script))
	}
	return packed.([]byte)
}

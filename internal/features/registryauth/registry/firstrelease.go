package registry

import (
	"maps"
	"slices"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// FirstReleaseBundle returns the bundle that the first release made of the same sources, or nil if it could
// not. That release stored only bundles, so this is how an upgrade knows that the settings have not changed.
func (k *Keyring) FirstReleaseBundle(p *topology.Pool) []byte {
	if len(k.clients)+len(k.insecure) > 0 || k.UsesProxy() {
		return nil
	}
	then := *k
	then.entries = slices.Clone(k.entries)
	for i := range then.entries {
		then.entries[i].spellings = nil
	}
	b := &node.Bundle{Name: PartName, Previews: map[string]node.Preview{}}
	then.addKubelet(b, p)
	if p.Provider == topology.RKE2 {
		then.addRKE2(b, p.OS)
		return b.Encode()
	}
	then.addContainerd(b, asIs)
	for _, host := range slices.Sorted(maps.Keys(k.cas)) {
		b.Add(node.ContainerdHostsRecord, firstReleaseCA(host), string(k.cas[host]))
	}
	for _, host := range k.hostFolders() {
		b.Add(node.ContainerdHostsRecord, HostsFileName(host), k.firstReleaseHostsFile(host))
	}
	return b.Encode()
}

func firstReleaseCA(host string) string { return "_latchkey/" + folderOf(host) + ".crt" }

func (k *Keyring) firstReleaseHostsFile(host string) string {
	ca := func(e endpoint) string {
		if k.cas[e.host] == nil || e.scheme != "https" {
			return ""
		}
		return "../" + firstReleaseCA(e.host)
	}
	m, top, tables := k.mirrorFor(host), hostSettings{CA: ca(origin(host))}, ""
	for i, e := range m.endpoints {
		settings := hostSettings{Capabilities: []string{"pull", "resolve"}, CA: ca(e), OverridePath: e.root != defaultAPIRoot}
		if m.only && i == len(m.endpoints)-1 {
			top = settings
			top.Server = e.address()
			break
		}
		tables += "\n" + tomlTable([]string{"host", e.address()}, settings)
	}
	return "# Written by Latchkey. Changes made here will be lost.\n" + tomlTable(nil, top) + "\n[host]\n" + tables
}

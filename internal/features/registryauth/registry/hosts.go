package registry

import (
	"encoding/base64"
	"maps"
	"slices"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// hostSettings are the keys of a hosts.toml, at its top or in the table of one endpoint.
type hostSettings struct {
	Server       string   `toml:"server,omitempty"`
	Capabilities []string `toml:"capabilities,omitempty"`
	CA           string   `toml:"ca,omitempty"`
	Client       string   `toml:"client,omitempty"`
	SkipVerify   bool     `toml:"skip_verify,omitempty"`
	OverridePath bool     `toml:"override_path,omitempty"`
	// Header takes one line, so that an installer can leave it out.
	Header map[string]string `toml:"header,omitempty,inline"`
	// Latchkey tells our tables from those of other tools, also after they have dropped the comments.
	Latchkey bool `toml:"latchkey,omitempty"`
}

// hostFolders lists the hosts that the settings ask a hosts.toml for.
func (k *Keyring) hostFolders() []string {
	hosts := slices.Concat(slices.Collect(maps.Keys(k.cas)), slices.Collect(maps.Keys(k.clients)), k.insecure)
	for _, m := range k.mirrors {
		hosts = append(hosts, m.registry)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// HostsFileName returns the name that a registry's hosts.toml has among a bundle's previews.
func HostsFileName(registry string) string {
	if registry == v1alpha1.AnyRegistry {
		return "_default/hosts.toml"
	}
	return folderOf(canonicalHost(registry)) + "/hosts.toml"
}

// tlsFile is outside the hosts folder, which Spegel empties of all that it does not know.
func tlsFile(os topology.OS, host, ending string) string {
	return node.Dir(os) + "/tls/" + folderOf(host) + ending
}

// takesHeader reports whether a host's login can be a header in hosts.toml, which needs no restart.
// That suits a mirror, but not a host that containerd also pulls from under its own name.
func (k *Keyring) takesHeader(host string, table map[string]entry) bool {
	sandbox, _ := scopeOf(k.sandboxImage)
	return table[host].login.Password != "" && !k.diverts(host) &&
		!slices.ContainsFunc(append([]scope{sandbox}, k.system...), func(s scope) bool { return s.host == host }) &&
		slices.ContainsFunc(k.mirrors, func(m mirror) bool {
			return m.registry != host && slices.ContainsFunc(m.endpoints, func(e endpoint) bool { return e.host == host })
		})
}

func (k *Keyring) addHosts(b *node.Bundle, os topology.OS) {
	// These come before the hosts.toml that names them, since containerd reads both at every pull.
	for _, host := range slices.Sorted(maps.Keys(k.cas)) {
		b.Add(node.FileRecord, tlsFile(os, host, ".crt"), string(k.cas[host]))
	}
	for _, host := range slices.Sorted(maps.Keys(k.clients)) {
		b.Add(node.FileRecord, tlsFile(os, host, ".pem"), string(k.clients[host]))
	}

	folders, table, logins := k.hostFolders(), k.containerdTable(), map[string]Login{}
	for _, host := range slices.Sorted(maps.Keys(table)) {
		if !k.takesHeader(host, table) {
			continue
		}
		logins[host] = table[host].login
		b.Add(node.MirrorLoginRecord, apiHost(host))
		// The kubelet offers a login for this host's own images, and _default would add the header to it.
		if k.mirrorFor(host).registry == v1alpha1.AnyRegistry && !slices.Contains(folders, host) {
			folders = append(folders, host)
		}
	}
	for _, host := range folders {
		file := preview(func(show reveal) []byte { return []byte(k.hostsFile(host, os, logins, show)) })
		b.Add(node.ContainerdHostsRecord, HostsFileName(host), string(file.Content))
		b.Previews[HostsFileName(host)] = file
	}
}

// hostsFile repeats the mirrors for all registries, because a host's own folder hides _default.
func (k *Keyring) hostsFile(host string, os topology.OS, logins map[string]Login, show reveal) string {
	m, top, tables := k.mirrorFor(host), k.tlsSettings(origin(host), os), ""
	// With this, containerd tries TLS first, and plain HTTP if the server has none.
	if top.SkipVerify {
		top.Server = "http://" + apiHost(host)
	}
	for _, e := range m.endpoints {
		settings := k.tlsSettings(e, os)
		settings.Capabilities, settings.OverridePath = []string{"pull", "resolve"}, e.root != defaultAPIRoot
		if login, ok := logins[e.host]; ok && e.host != host {
			settings.Header = map[string]string{"authorization": "Basic " + show(base64.StdEncoding.EncodeToString([]byte(login.Username+":"+login.Password)))}
		}
		// containerd always ends with "server", which is the registry itself unless it is set. The
		// last endpoint has a table as well, since Spegel keeps only those.
		if m.only {
			top = settings
			top.Server = e.address()
		}
		settings.Latchkey = true
		tables += "\n" + tomlTable([]string{"host", e.address()}, settings)
	}
	comment := "# Latchkey keeps this file. It undoes changes, except the table of a cache on this node.\n"
	if k.identity.Mirrors[host] != "" {
		// The installers know this line.
		comment = "# Latchkey keeps this file. It undoes changes.\n# No other host may get the token.\n"
	}
	// Early releases of containerd 1.7 pass over a file that has no host table.
	return comment + tomlTable(nil, top) + "\n[host]\n" + tables
}

func (k *Keyring) tlsSettings(e endpoint, os topology.OS) (s hostSettings) {
	if e.scheme != "https" {
		return s
	}
	if k.cas[e.host] != nil {
		s.CA = tlsFile(os, e.host, ".crt")
	}
	if k.clients[e.host] != nil {
		s.Client = tlsFile(os, e.host, ".pem")
	}
	s.SkipVerify = slices.Contains(k.insecure, e.host)
	return s
}

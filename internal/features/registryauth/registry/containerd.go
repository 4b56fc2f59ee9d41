package registry

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
)

// configLayout says where a version of config.toml keeps things.
type configLayout struct {
	version, plugin string
	sandboxTable    []string
	sandboxKey      string
}

var configLayouts = []configLayout{
	{version: node.ConfigVersion2, plugin: "io.containerd.grpc.v1.cri", sandboxKey: "sandbox_image"},
	{version: node.ConfigVersion3, plugin: "io.containerd.cri.v1.images", sandboxTable: []string{"pinned_images"}, sandboxKey: "sandbox"},
}

type containerdAuth struct {
	Username      string `toml:"username,omitempty"`
	Password      string `toml:"password,omitempty"`
	IdentityToken string `toml:"identitytoken,omitempty"`
}

// containerdTable picks the one login that containerd can hold for each host. Those that nothing else
// could supply come first: the sandbox image's and the mirrors', which the kubelet never passes on.
func (k *Keyring) containerdTable() map[string]entry {
	table := map[string]entry{}
	claim := func(s scope) {
		// containerd 1.7 cannot parse a bracket in a table's name.
		if _, taken := table[s.host]; taken || !isHost(s.host) {
			return
		}
		if e, ok := firstCovering(k.entries, s); ok {
			table[s.host] = e
		}
	}
	if s, ok := scopeOf(k.sandboxImage); ok {
		claim(s)
	}
	for _, e := range k.allEndpoints() {
		claim(e.scope())
	}
	for _, host := range k.hostFolders() {
		claim(scope{host: host})
	}
	for _, e := range k.entries {
		claim(scope{host: e.scope.host})
	}
	// A login for a path must not serve the whole host, unless it has no other way to the node.
	for _, e := range slices.Backward(k.entries) {
		if !k.servesKubelet(e) {
			claim(e.scope)
		}
	}
	return table
}

func (k *Keyring) addContainerd(b *node.Bundle) {
	table := k.containerdTable()
	for _, layout := range configLayouts {
		for _, host := range slices.Sorted(maps.Keys(table)) {
			b.Add(node.ContainerdLoginRecord, layout.version, apiHost(host), layout.loginTable(host, table[host].login, asIs))
		}
		if k.sandboxImage != "" {
			header, line, _ := strings.Cut(layout.sandboxSetting(k.sandboxImage), "\n")
			b.Add(node.ContainerdKeyRecord, layout.version, header, layout.sandboxKey,
				strings.TrimSpace(strings.TrimPrefix(line, layout.sandboxKey+" =")))
		}
	}
	b.Previews["config.toml"] = preview(func(show reveal) []byte { return k.configPreview(table, show) })

	// A CA comes before the hosts.toml that names it, since containerd reads both at every pull.
	for _, host := range slices.Sorted(maps.Keys(k.cas)) {
		b.Add(node.ContainerdHostsRecord, caFile(host), string(k.cas[host]))
	}
	for _, host := range k.hostFolders() {
		name := folderOf(host) + "/hosts.toml"
		if host == v1alpha1.AnyRegistry {
			name = "_default/hosts.toml"
		}
		content := k.hostsFile(host)
		b.Add(node.ContainerdHostsRecord, name, content)
		b.Previews[name] = node.Preview{Content: []byte(content), Masked: []byte(content)}
	}
}

func (l *configLayout) loginTable(host string, login Login, show reveal) string {
	return tomlTable([]string{"plugins", l.plugin, "registry", "configs", apiHost(host), "auth"},
		containerdAuth{Username: login.Username, Password: show(login.Password), IdentityToken: show(login.IdentityToken)})
}

func (l *configLayout) sandboxSetting(image string) string {
	return tomlTable(append([]string{"plugins", l.plugin}, l.sandboxTable...), map[string]string{l.sandboxKey: image})
}

func (k *Keyring) configPreview(table map[string]entry, show reveal) []byte {
	layout := &configLayouts[0]
	parts := []string{fmt.Sprintf("# What Latchkey adds to a node's own config.toml. In versions 3 and 4 it goes under %s.\nversion = %s\n",
		configLayouts[1].plugin, layout.version)}
	if k.sandboxImage != "" {
		parts = append(parts, layout.sandboxSetting(k.sandboxImage))
	}
	for _, host := range slices.Sorted(maps.Keys(table)) {
		parts = append(parts, layout.loginTable(host, table[host].login, show))
	}
	return []byte(strings.Join(parts, "\n"))
}

// hostFolders lists the hosts that get a hosts.toml.
func (k *Keyring) hostFolders() []string {
	hosts := slices.Collect(maps.Keys(k.cas))
	for _, m := range k.mirrors {
		hosts = append(hosts, m.registry)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// caFile is in a folder that no registry can be named after.
func caFile(host string) string { return "_latchkey/" + folderOf(host) + ".crt" }

type hostSettings struct {
	Server       string   `toml:"server,omitempty"`
	Capabilities []string `toml:"capabilities,omitempty"`
	CA           string   `toml:"ca,omitempty"`
	OverridePath bool     `toml:"override_path,omitempty"`
}

// hostsFile repeats the mirrors for all registries, because a host's own folder hides _default.
func (k *Keyring) hostsFile(host string) string {
	m := k.mirrorFor(host)
	first, last := m.endpoints, hostSettings{CA: k.relativeCA(origin(host))}
	// containerd always ends with "server", which is the registry itself unless it is set.
	if m.only {
		e := first[len(first)-1]
		first, last = first[:len(first)-1], k.mirrorSettings(e)
		last.Server = e.address()
	}
	// Early releases of containerd 1.7 pass over a file that has no host table.
	out := "# Written by Latchkey. Changes made here will be lost.\n" + tomlTable(nil, last) + "\n[host]\n"
	for _, e := range first {
		out += "\n" + tomlTable([]string{"host", e.address()}, k.mirrorSettings(e))
	}
	return out
}

func (k *Keyring) mirrorSettings(e endpoint) hostSettings {
	return hostSettings{Capabilities: []string{"pull", "resolve"}, CA: k.relativeCA(e), OverridePath: e.root != defaultAPIRoot}
}

// relativeCA is relative to the hosts.toml, so that it holds wherever the node's config_path points.
func (k *Keyring) relativeCA(e endpoint) string {
	if k.cas[e.host] == nil || e.scheme != "https" {
		return ""
	}
	return "../" + caFile(e.host)
}

// tomlTable encodes one table without the headers of its parents, which the node's file may have
// already. Tables that are encoded one by one also keep their order, which a map would lose.
func tomlTable(path []string, body any) string {
	for _, name := range slices.Backward(path) {
		body = map[string]any{name: body}
	}
	// Strings and booleans cannot fail to encode.
	out, _ := toml.Marshal(body)
	text := string(out)
	// No value spans lines, so only a header can start one with a bracket.
	return text[strings.LastIndex(text, "\n[")+1:]
}

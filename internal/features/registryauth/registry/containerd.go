package registry

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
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
// could supply come first: the sandbox image's, the mirrors' and kubeadm's, which the kubelet never passes on.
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
	for _, s := range k.system {
		claim(s)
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

// aligned puts a login's keys at the same place in base64's groups of three, whichever plugin its header names.
// gzip then sees the second version's copy as a repeat, which saves user data.
func aligned(table string) string {
	header, keys, _ := strings.Cut(table, "\n")
	return header + strings.Repeat(" ", 2-len(header)%3) + "\n" + keys
}

// addContainerd passes each login's table through pad.
func (k *Keyring) addContainerd(b *node.Bundle, pad func(table string) string) {
	table := k.containerdTable()
	for _, layout := range configLayouts {
		for _, host := range slices.Sorted(maps.Keys(table)) {
			for _, name := range table[host].dialledAs(host) {
				b.Add(node.ContainerdLoginRecord, layout.version, name, pad(layout.loginTable(name, table[host].login, asIs)))
			}
		}
		if k.sandboxImage != "" {
			header, line, _ := strings.Cut(layout.sandboxSetting(k.sandboxImage), "\n")
			b.Add(node.ContainerdKeyRecord, layout.version, header, layout.sandboxKey,
				strings.TrimSpace(strings.TrimPrefix(line, layout.sandboxKey+" =")))
		}
	}
	b.Previews["config.toml"] = preview(func(show reveal) []byte { return k.configPreview(table, show) })
}

// dialledAs returns the names under which containerd looks for the entry's login to that host.
func (e entry) dialledAs(host string) []string {
	names := []string{apiHost(host)}
	for _, name := range e.spellings {
		if canonicalHost(name) == host && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// systemScopes returns where kubeadm or RKE2 pull the pool's own images from. They ask with no login of the kubelet's.
func systemScopes(p *topology.Pool) []scope {
	if p.Bootstrap == nil {
		return nil
	}
	kubeadm := p.Bootstrap.Get("kubeadmConfigSpec", "clusterConfiguration")
	var scopes []scope
	for _, from := range []struct {
		repository topology.Value
		image      string
	}{
		{kubeadm.Get("imageRepository"), "kube-apiserver"},
		{kubeadm.Get("etcd", "local", "imageRepository"), "etcd"},
		{kubeadm.Get("dns", "imageRepository"), "coredns"},
		{p.Bootstrap.Get("agentConfig", "systemDefaultRegistry"), "rancher/rke2-runtime"},
	} {
		if s, ok := scopeOf(strings.TrimSuffix(from.repository.String(), "/") + "/" + from.image); ok {
			scopes = append(scopes, s)
		}
	}
	return scopes
}

func (l *configLayout) loginTable(host string, login Login, show reveal) string {
	return tomlTable([]string{"plugins", l.plugin, "registry", "configs", host, "auth"},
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
		for _, name := range table[host].dialledAs(host) {
			parts = append(parts, layout.loginTable(name, table[host].login, show))
		}
	}
	return []byte(strings.Join(parts, "\n"))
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

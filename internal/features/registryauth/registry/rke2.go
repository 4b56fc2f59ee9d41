package registry

import (
	"bytes"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	rke2RegistriesPath = "/etc/rancher/rke2/registries.yaml"
	rke2DropInPath     = "/etc/rancher/rke2/config.yaml.d/60-latchkey.yaml"
	rke2CAFolder       = "/etc/rancher/rke2/latchkey/"
)

type rke2Registries struct {
	Mirrors map[string]rke2Mirror `yaml:"mirrors,omitempty"`
	Configs map[string]rke2Host   `yaml:"configs,omitempty"`
}

type rke2Mirror struct {
	Endpoint []string          `yaml:"endpoint,omitempty"`
	Rewrite  map[string]string `yaml:"rewrite,omitempty"`
}

type rke2Host struct {
	Auth rke2Auth `yaml:"auth,omitempty"`
	TLS  rke2TLS  `yaml:"tls,omitempty"`
}

type rke2Auth struct {
	Username      quoted `yaml:"username,omitempty"`
	Password      quoted `yaml:"password,omitempty"`
	IdentityToken quoted `yaml:"identity_token,omitempty"`
}

type rke2TLS struct {
	CAFile     string `yaml:"ca_file,omitempty"`
	CertFile   string `yaml:"cert_file,omitempty"`
	KeyFile    string `yaml:"key_file,omitempty"`
	SkipVerify bool   `yaml:"insecure_skip_verify,omitempty"`
}

// rke2DropIn holds the settings that RKE2 takes as flags.
type rke2DropIn struct {
	PauseImage string `yaml:"pause-image,omitempty"`
	NoFallback bool   `yaml:"disable-default-registry-endpoint,omitempty"`
}

// quoted is text that every version of YAML reads as the same string.
type quoted string

// MarshalYAML implements yaml.Marshaler.
func (q quoted) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(q)}, nil
}

func (k *Keyring) addRKE2(b *node.Bundle, os topology.OS) {
	for _, host := range slices.Sorted(maps.Keys(k.cas)) {
		b.Add(node.FileRecord, rke2TLSFile(os, host, ".crt"), string(k.cas[host]))
	}
	for _, host := range slices.Sorted(maps.Keys(k.clients)) {
		b.Add(node.FileRecord, rke2TLSFile(os, host, ".pem"), string(k.clients[host]))
	}
	registries := preview(func(show reveal) []byte { return encodeYAML(k.rke2Registries(os, show)) })
	b.Previews["registries.yaml"] = registries
	if len(k.entries)+len(k.hostFolders()) > 0 {
		b.Add(node.RKE2FileRecord, onNode(os, rke2RegistriesPath), string(registries.Content))
	}
	if dropIn := k.rke2DropIn(); dropIn != (rke2DropIn{}) {
		b.Add(node.RKE2FileRecord, onNode(os, rke2DropInPath), string(encodeYAML(dropIn)))
	}
}

func rke2TLSFile(os topology.OS, host, ending string) string {
	return onNode(os, rke2CAFolder+folderOf(host)+ending)
}

func (s *settings) rke2DropIn() rke2DropIn {
	return rke2DropIn{
		PauseImage: s.sandboxImage,
		NoFallback: slices.ContainsFunc(s.mirrors, func(m mirror) bool { return m.only }),
	}
}

func (k *Keyring) rke2Registries(os topology.OS, show reveal) rke2Registries {
	file := rke2Registries{Mirrors: map[string]rke2Mirror{}, Configs: map[string]rke2Host{}}
	for _, m := range k.mirrors {
		file.Mirrors[m.registry] = k.rke2Mirror(m.registry)
	}
	table := k.containerdTable()
	for _, host := range slices.Concat(slices.Collect(maps.Keys(table)), slices.Collect(maps.Keys(k.cas)), slices.Collect(maps.Keys(k.clients)), k.insecure) {
		// RKE2 falls back to every registry that has an entry under configs, whatever its flag says.
		if k.mirrorFor(host).only && !k.isEndpoint(host) {
			continue
		}
		login := table[host].login
		config := rke2Host{Auth: rke2Auth{quoted(login.Username), quoted(show(login.Password)), quoted(show(login.IdentityToken))}}
		if k.cas[host] != nil {
			config.TLS.CAFile = rke2TLSFile(os, host, ".crt")
		}
		if k.clients[host] != nil {
			config.TLS.CertFile, config.TLS.KeyFile = rke2TLSFile(os, host, ".pem"), rke2TLSFile(os, host, ".pem")
		}
		config.TLS.SkipVerify = slices.Contains(k.insecure, host)
		// RKE2's own pulls and containerd's know Docker Hub under different names.
		file.Configs[host], file.Configs[apiHost(host)] = config, config
		// An entry under configs gives the host a folder of its own, which hides the mirrors for all registries.
		if k.diverts(host) || config.TLS.SkipVerify || k.isEmbedded(host) {
			file.Mirrors[host] = k.rke2Mirror(host)
		}
	}
	return file
}

func (k *Keyring) rke2Mirror(registry string) rke2Mirror {
	m := k.mirrorFor(registry)
	var addresses []string
	for _, e := range m.endpoints {
		addresses = append(addresses, e.address())
	}
	// RKE2 turns fallback off for all mirrors at once, so one that keeps it must list its origin.
	insecure := slices.Contains(k.insecure, registry) && !m.only
	if (k.rke2DropIn().NoFallback || insecure) && !m.only && registry != v1alpha1.AnyRegistry && !slices.Contains(m.endpoints, origin(registry)) {
		addresses = append(addresses, origin(registry).address())
	}
	if insecure {
		addresses = append(addresses, "http://"+apiHost(registry))
	}
	return rke2Mirror{Endpoint: addresses, Rewrite: m.rewrite}
}

// isEmbedded reports whether a registry is left to RKE2's embedded one, by a mirror without endpoints.
func (s *settings) isEmbedded(registry string) bool {
	m := s.mirrorFor(registry)
	return m.registry != "" && len(m.endpoints) == 0
}

func encodeYAML(value any) []byte {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	// Valid UTF-8 cannot fail to encode, nor a bytes.Buffer to take it.
	_ = encoder.Encode(value)
	_ = encoder.Close()
	return out.Bytes()
}

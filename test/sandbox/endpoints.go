package sandbox

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/capi-latchkey/latchkey/internal/node"
)

// endpoint is a host entry of a hosts.toml: one place where containerd asks for an image.
type endpoint struct {
	URL          string `toml:"server"`
	OverridePath bool   `toml:"override_path"`
	SkipVerify   bool   `toml:"skip_verify"`
	// CA is a file, by its full path or within the folder.
	CA string `toml:"ca"`

	// folder holds the hosts.toml.
	folder string
}

func (n *Node) hostsFile(name string) string {
	for _, fields := range n.records(node.ContainerdHostsRecord, 2) {
		if fields[0] == name {
			return fields[1]
		}
	}
	return ""
}

// endpoints returns a registry's mirrors in their order, and then its server.
func (n *Node) endpoints(host string) ([]endpoint, error) {
	origin := "https://" + host
	if host == "docker.io" {
		origin = "https://registry-1.docker.io"
	}
	folders := []string{host, "_default"}
	if name, port, ok := strings.Cut(host, ":"); ok {
		folders = slices.Insert(folders, 0, name+"_"+port+"_")
	}
	for _, folder := range folders {
		text := n.hostsFile(folder + "/hosts.toml")
		if text == "" {
			continue
		}
		var server endpoint
		var mirrors struct{ Host map[string]endpoint }
		if err := cmp.Or(toml.Unmarshal([]byte(text), &server), toml.Unmarshal([]byte(text), &mirrors)); err != nil {
			return nil, fmt.Errorf("failed to parse %s/hosts.toml: %w", folder, err)
		}
		position := func(url string) int { return max(strings.Index(text, url+`"]`), strings.Index(text, url+`']`)) }
		var all []endpoint
		for _, url := range slices.SortedFunc(maps.Keys(mirrors.Host), func(a, b string) int { return position(a) - position(b) }) {
			mirror := mirrors.Host[url]
			mirror.URL, mirror.folder = url, folder
			all = append(all, mirror)
		}
		server.URL, server.folder = cmp.Or(server.URL, origin), folder
		return append(all, server), nil
	}
	return []endpoint{{URL: origin}}, nil
}

// root returns the URL that takes the place of "https://host/v2".
func (e endpoint) root() (*url.URL, error) {
	root, err := url.Parse(e.URL)
	if err == nil && !e.OverridePath && !strings.HasSuffix(path.Clean(root.Path), "/v2") {
		root.Path = path.Join("/", root.Path, "v2")
	}
	return root, err
}

// httpClient reaches loopback and the sandbox's own hosts, and nothing else.
func (n *Node) httpClient(e endpoint, host string) *http.Client {
	s := n.workload.sandbox
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12, InsecureSkipVerify: e.SkipVerify}
	if !n.workload.distrustful.Load() {
		config.RootCAs.AppendCertsFromPEM(s.Registry.CA().PEM())
	}
	config.RootCAs.AppendCertsFromPEM(n.File(e.CA))
	config.RootCAs.AppendCertsFromPEM([]byte(n.hostsFile(path.Join(e.folder, e.CA))))
	if s.resolve(host) != nil {
		config.ServerName = "localhost"
	}
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		name, _, _ := net.SplitHostPort(addr)
		if registry := cmp.Or(s.resolve(addr), s.resolve(strings.TrimSuffix(addr, ":443"))); registry != nil {
			addr = registry.Addr()
		} else if name != "localhost" && !net.ParseIP(name).IsLoopback() {
			return nil, &net.OpError{Op: "dial", Net: network, Err: &net.DNSError{Err: "no such host", Name: name}}
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, DialContext: dial, DisableKeepAlives: true}}
}

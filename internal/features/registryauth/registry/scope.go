package registry

import (
	"net"
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/distribution/reference"
)

// Docker Hub has one name in images and another on the wire.
const (
	hubName = "docker.io"
	hubAPI  = "registry-1.docker.io"
)

const maxHostLength = 259

var (
	hostLabel = regexp.MustCompile(`^[a-z0-9*]([-a-z0-9_*]*[a-z0-9*])?$`)
	scopePath = regexp.MustCompile(`^(/[-A-Za-z0-9._~*+]*)*$`)
)

// scope is the set of images that a pull Secret's key covers.
type scope struct {
	// host may hold a port, and a * in any label.
	host string
	// path is empty, or starts with a slash.
	path string
}

// splitKey returns a key's host as it is spelled, and what follows the slash after it.
func splitKey(key string) (host, rest string) {
	key = strings.TrimSpace(key)
	if scheme, rest, ok := strings.Cut(key, "://"); ok && (strings.EqualFold(scheme, "https") || strings.EqualFold(scheme, "http")) {
		key = rest
	}
	host, rest, _ = strings.Cut(key, "/")
	return strings.TrimSpace(host), rest
}

// parseScope reads a key as the kubelet does, but forgives letter case, stray spaces and a bare /v2.
func parseScope(key string) (scope, bool) {
	host, rest := splitKey(key)
	if version, below, _ := strings.Cut(rest, "/"); version == "v1" || version == "v2" {
		rest = below
	}
	s := scope{host: canonicalHost(host)}
	if rest != "" {
		s.path = "/" + rest
	}
	return s, (isHostPattern(s.host) || isIPv6(s.host)) && scopePath.MatchString(s.path)
}

// scopeOf returns the host and the repository of an image.
func scopeOf(image string) (scope, bool) {
	named, err := reference.ParseNormalizedNamed(strings.TrimSpace(image))
	if err != nil {
		return scope{}, false
	}
	return scope{host: canonicalHost(reference.Domain(named)), path: "/" + reference.Path(named)}, true
}

func (s scope) String() string { return s.host + s.path }

func (s scope) isGlob() bool { return strings.Contains(s.host, "*") }

// covers follows the kubelet: a path is a plain prefix, so /team also covers /teams.
func (s scope) covers(image scope) bool {
	return strings.HasPrefix(image.path, s.path) && s.coversHost(image.host)
}

// coversHost follows the kubelet: ports match exactly, and a * stays within its label.
func (s scope) coversHost(host string) bool {
	if !s.isGlob() {
		return s.host == host
	}
	pattern, patternPort := splitPort(s.host)
	name, port := splitPort(host)
	matched, _ := path.Match(strings.ReplaceAll(pattern, ".", "/"), strings.ReplaceAll(name, ".", "/"))
	return matched && port == patternPort
}

func canonicalHost(host string) string {
	host = strings.ToLower(strings.TrimSpace(host))
	switch host {
	case "index.docker.io", "registry.hub.docker.com", hubAPI:
		return hubName
	}
	return host
}

// apiHost returns the host that containerd dials, which is also the key of its table of logins.
func apiHost(host string) string {
	if host == hubName {
		return hubAPI
	}
	return host
}

func splitPort(host string) (name, port string) {
	name, port, err := net.SplitHostPort(host)
	if err != nil {
		return host, ""
	}
	return name, port
}

func isHost(host string) bool { return isHostPattern(host) && !strings.Contains(host, "*") }

func isHostPattern(host string) bool {
	name, port, hasPort := strings.Cut(host, ":")
	if len(host) > maxHostLength || hasPort && !isPort(port) {
		return false
	}
	for label := range strings.SplitSeq(name, ".") {
		if !hostLabel.MatchString(label) {
			return false
		}
	}
	return true
}

func isPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}

func isIPv6(host string) bool {
	if strings.HasSuffix(host, "]") {
		host += ":443"
	}
	address, err := netip.ParseAddrPort(host)
	return err == nil && address.Addr().Is6() && address.Addr().Zone() == ""
}

// folderOf returns the name under which containerd looks for a host's files on Linux and Windows alike.
func folderOf(host string) string {
	if name, port, ok := strings.Cut(host, ":"); ok {
		return name + "_" + port + "_"
	}
	return host
}

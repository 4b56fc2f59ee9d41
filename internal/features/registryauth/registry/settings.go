package registry

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// settings is the part of the variable that needs no Secret, checked and in one spelling.
type settings struct {
	mirrors      []mirror
	sandboxImage string
	// insecure is sorted.
	insecure []string
	proxy    proxy
}

type mirror struct {
	// registry is a host, or v1alpha1.AnyRegistry.
	registry  string
	endpoints []endpoint
	// only is set if the registry itself is not tried after the endpoints.
	only bool
	// rewrite is RKE2's.
	rewrite map[string]string
}

type endpoint struct {
	scheme, host string
	// root is the path of the registry API.
	root string
}

const defaultAPIRoot = "/v2"

func origin(host string) endpoint { return endpoint{scheme: "https", host: host, root: defaultAPIRoot} }

func (e endpoint) apiRoot() string { return e.scheme + "://" + apiHost(e.host) + e.root }

// address is the shortest URL that containerd and RKE2 both turn into the API's root.
func (e endpoint) address() string {
	if e.root == defaultAPIRoot {
		return e.scheme + "://" + apiHost(e.host)
	}
	return e.apiRoot()
}

// scope is what a login must cover to serve the endpoint: host/hub/ for https://host/v2/hub.
func (e endpoint) scope() scope {
	s, _ := parseScope(e.host + e.root + "/")
	return s
}

// mirrorFor returns the zero mirror, which falls straight back, for a registry that has none.
func (s *settings) mirrorFor(registry string) mirror {
	for _, name := range []string{registry, v1alpha1.AnyRegistry} {
		if at := slices.IndexFunc(s.mirrors, func(m mirror) bool { return m.registry == name }); at >= 0 {
			return s.mirrors[at]
		}
	}
	return mirror{}
}

// diverts reports whether a pull from the registry reaches any other host.
func (s *settings) diverts(registry string) bool {
	return slices.ContainsFunc(s.mirrorFor(registry).endpoints, func(e endpoint) bool { return e.host != registry })
}

// divertsAny is diverts for every host that a scope covers.
func (s *settings) divertsAny(in scope) bool {
	if !in.isGlob() {
		return s.diverts(in.host)
	}
	return slices.ContainsFunc(s.mirrors, func(m mirror) bool {
		return m.registry == v1alpha1.AnyRegistry || in.coversHost(m.registry) && s.diverts(m.registry)
	})
}

func (s *settings) allEndpoints() []endpoint {
	var all []endpoint
	for _, m := range s.mirrors {
		all = append(all, m.endpoints...)
	}
	return all
}

func (s *settings) isEndpoint(host string) bool {
	return slices.ContainsFunc(s.allEndpoints(), func(e endpoint) bool { return e.host == host })
}

// parseSettings repeats the schema's rules, because a Cluster can be older than the schema.
func parseSettings(v *v1alpha1.RegistryAuth) (settings, error) {
	s := settings{sandboxImage: strings.TrimSpace(v.SandboxImage)}
	for i, in := range v.Mirrors {
		m, err := parseMirror(in)
		if err != nil {
			return settings{}, fmt.Errorf("registryAuth.mirrors[%d].%w", i, err)
		}
		if s.mirrorFor(m.registry).registry == m.registry {
			return settings{}, fmt.Errorf("registryAuth.mirrors[%d] is a second entry for %q. List all its endpoints in one entry", i, m.registry)
		}
		s.mirrors = append(s.mirrors, m)
	}
	for i, ca := range v.CertificateAuthorities {
		switch {
		case !isHost(canonicalHost(ca.Registry)):
			return settings{}, fmt.Errorf("registryAuth.certificateAuthorities[%d].registry %s", i, notAHost)
		case (ca.Secret == nil) == (ca.ConfigMap == nil):
			return settings{}, fmt.Errorf("registryAuth.certificateAuthorities[%d] must have exactly one of secret and configMap", i)
		}
	}
	if err := s.parseHosts(v); err != nil {
		return settings{}, err
	}
	var err error
	s.proxy, err = parseProxy(v.Proxy)
	return s, cmp.Or(err, checkSandboxImage(s.sandboxImage))
}

const notAHost = "is not a host. Write it as registry.example.com:5000, with no scheme, path or *"

func (s *settings) parseHosts(v *v1alpha1.RegistryAuth) error {
	for i, given := range v.InsecureRegistries {
		if !isHost(canonicalHost(given)) {
			return fmt.Errorf("registryAuth.insecureRegistries[%d] %s", i, notAHost)
		}
		s.insecure = append(s.insecure, canonicalHost(given))
	}
	slices.Sort(s.insecure)
	s.insecure = slices.Compact(s.insecure)

	var hosts []string
	for i, c := range v.ClientCertificates {
		host := canonicalHost(c.Registry)
		if !isHost(host) {
			return fmt.Errorf("registryAuth.clientCertificates[%d].registry %s", i, notAHost)
		}
		if slices.Contains(hosts, host) {
			return fmt.Errorf("registryAuth.clientCertificates[%d] is a second entry for %q. Keep one", i, host)
		}
		hosts = append(hosts, host)
	}
	return nil
}

func checkSandboxImage(image string) error {
	if image == "" {
		return nil
	}
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return errors.New("registryAuth.sandboxImage is not an image's name. Write it as registry.example.com/pause:3.10, with no scheme")
	}
	if reference.IsNameOnly(named) {
		return fmt.Errorf("registryAuth.sandboxImage %q has no tag or digest. Add one, such as :3.10", image)
	}
	return nil
}

func parseMirror(in v1alpha1.Mirror) (mirror, error) {
	m := mirror{registry: canonicalHost(in.Registry), only: in.Fallback != nil && !*in.Fallback}
	switch {
	case m.registry == v1alpha1.AnyRegistry:
	case !isHost(m.registry):
		return m, errors.New(`registry is not a host. Write it as docker.io or registry.example.com:5000, with no scheme or path, or "*" for every registry`)
	case !strings.ContainsAny(m.registry, ".:") && m.registry != "localhost":
		return m, fmt.Errorf("registry is %q, which no image can name, because it has neither a dot nor a port. Docker Hub is docker.io", m.registry)
	}
	if len(in.Endpoints) == 0 && (m.only || len(in.Rewrite) > 0) {
		return m, errors.New("endpoints is empty, so fallback and rewrite have nothing to act on. Add an endpoint, or remove them")
	}
	for _, pattern := range slices.Sorted(maps.Keys(in.Rewrite)) {
		if _, err := regexp.Compile(pattern); err != nil {
			return m, fmt.Errorf("rewrite has %.100q, which is not a regular expression. Write it as \"^team/(.*)\"", pattern)
		}
		m.rewrite = in.Rewrite
	}
	for i, given := range in.Endpoints {
		e, err := parseEndpoint(given)
		if err != nil {
			return m, fmt.Errorf("endpoints[%d].url %w", i, err)
		}
		if slices.Contains(m.endpoints, e) {
			return m, fmt.Errorf("endpoints[%d] repeats %s. Remove it", i, e.address())
		}
		m.endpoints = append(m.endpoints, e)
	}
	return m, nil
}

// parseEndpoint never quotes the URL, which may hold a password.
func parseEndpoint(in v1alpha1.MirrorEndpoint) (endpoint, error) {
	u, err := url.Parse(strings.TrimSpace(in.URL))
	switch {
	case strings.Contains(in.URL, "@"):
		return endpoint{}, errors.New("holds a login. Move it to a pull Secret, under the mirror's host")
	case err != nil || u.Scheme != "https" && u.Scheme != "http":
		return endpoint{}, errors.New("is not a URL that starts with https:// or http://. Write it as https://mirror.example.com")
	case isIPv6(u.Host):
		return endpoint{}, errors.New("has an IPv6 address, which containerd 1.7 cannot read in its config. Use a DNS name")
	case !isHost(canonicalHost(u.Host)):
		return endpoint{}, errors.New("has no valid host and port. Write it as https://mirror.example.com:5000")
	case strings.ContainsAny(in.URL, "?#") || !scopePath.MatchString(u.Path):
		return endpoint{}, errors.New("has a query, a fragment or an odd character in its path. Keep only the scheme, the host and a plain path")
	}

	root := strings.TrimSuffix(path.Clean("/"+u.Path), "/")
	switch {
	case in.OverridePath && root == "":
		return endpoint{}, errors.New("has no path, but overridePath is set. Add the API's path, such as /v2/hub, or remove overridePath")
	case in.OverridePath, strings.HasSuffix(root, defaultAPIRoot):
	case strings.HasPrefix(root, defaultAPIRoot+"/"):
		return endpoint{}, errors.New("has a path below /v2, to which containerd would add /v2 again. Set overridePath: true")
	default:
		root += defaultAPIRoot
	}
	return endpoint{scheme: u.Scheme, host: canonicalHost(u.Host), root: root}, nil
}

package registry

import (
	"context"
	"slices"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// Login is either a user name with a password, or an identity token.
type Login struct {
	Username, Password string
	IdentityToken      string
}

// String leaves out the secret, in case a Login ever reaches a log.
func (l Login) String() string {
	if l.IdentityToken != "" {
		return "an identity token"
	}
	return "the login of " + l.Username
}

// Keyring holds the logins, mirrors and certificate authorities of one pool.
type Keyring struct {
	settings
	// entries are in the order in which the kubelet tries them.
	entries []entry
	// cas and clients are PEM files by host.
	cas, clients map[string][]byte
	identity     identityUse
	// skipped names the empty entries of the pull Secrets.
	skipped []string
	// system are the repositories from which kubeadm or RKE2 pull by themselves. See forPool.
	system []scope
}

// Logins reads what the variable gives to the pool. The Keyring is empty if the variable is nil or does
// not cover the pool. Sources that are meant for other nodes are not read.
func Logins(ctx context.Context, v *v1alpha1.RegistryAuth, p *topology.Pool, sources *source.Set) (*Keyring, error) {
	if v == nil || !p.In(v.Nodes) {
		return &Keyring{}, nil
	}
	k, err := load(ctx, v, p.In, sources)
	if err == nil {
		k.identity, _ = k.identityOf(p)
	}
	return k, err
}

func load(ctx context.Context, v *v1alpha1.RegistryAuth, wanted func(v1alpha1.Nodes) bool, sources *source.Set) (*Keyring, error) {
	s, err := parseSettings(v)
	if err != nil {
		return nil, problem.New(v1alpha1.TopologyInvalidReason, "%v.", err)
	}
	k := &Keyring{settings: s}
	if err = k.mergePullSecrets(ctx, v.PullSecrets, wanted, sources); err != nil {
		return nil, err
	}
	if k.cas, err = readAuthorities(ctx, v.CertificateAuthorities, sources); err != nil {
		return nil, err
	}
	if k.clients, err = readClients(ctx, v.ClientCertificates, sources); err != nil {
		return nil, err
	}
	if err = k.proxy.readLogin(ctx, v.Proxy, sources); err != nil {
		return nil, err
	}
	return k, nil
}

func (k *Keyring) mergePullSecrets(ctx context.Context, refs []v1alpha1.PullSecret, wanted func(v1alpha1.Nodes) bool, sources *source.Set) error {
	merged := map[scope]entry{}
	for _, ref := range refs {
		if !wanted(ref.Nodes) {
			continue
		}
		secret, err := sources.Secret(ctx, ref.Namespace, ref.Name, "registryAuth.pullSecrets")
		if err != nil {
			return err
		}
		entries, err := readPullSecret(secret)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e.login == (Login{}) {
				k.skipped = append(k.skipped, e.scope.String())
				continue
			}
			e.addSpellings(merged[e.scope].spellings)
			merged[e.scope] = e
		}
		if len(merged) > maxLogins {
			return problem.New(v1alpha1.SourceInvalidReason,
				"Secret %s/%s brings registryAuth.pullSecrets to %d logins, and the limit is %d. Remove those that nodes do not need.",
				secret.Namespace, secret.Name, len(merged), maxLogins)
		}
	}
	k.entries = inKubeletOrder(merged)
	return nil
}

// Lookup returns the login that the kubelet would try first for an image.
func (k *Keyring) Lookup(image string) (Login, bool) {
	s, ok := scopeOf(image)
	if !ok {
		return Login{}, false
	}
	e, ok := firstCovering(k.entries, s)
	return e.login, ok
}

func firstCovering(entries []entry, image scope) (entry, bool) {
	at := slices.IndexFunc(entries, func(e entry) bool { return e.scope.covers(image) })
	if at < 0 {
		return entry{}, false
	}
	return entries[at], true
}

// DockerConfig returns the logins as the .dockerconfigjson of a pod's pull Secret. It leaves out what a
// node's config.json leaves out: identity tokens, and logins that containerd would pass on to a mirror.
func (k *Keyring) DockerConfig() []byte { return dockerConfig(k.kubeletEntries(), asIs, false) }

// CA returns the PEM certificates that nodes trust for a host, or nil.
func (k *Keyring) CA(host string) []byte { return k.cas[canonicalHost(host)] }

// Mirrored reports whether pulls from a registry go to another host first. Its logins then reach only
// containerd, which reads them when it starts.
func (k *Keyring) Mirrored(registry string) bool { return k.diverts(canonicalHost(registry)) }

// Endpoint is a server that a node asks for a registry's images.
type Endpoint struct {
	// URL is the root of the registry API.
	URL string
	// Host is the URL's host and port.
	Host string
	// Login is the one that containerd holds for the host, or nil.
	Login *Login
	// CA holds the PEM certificates that are trusted for the host, or nil.
	CA []byte
	// Client holds the PEM certificate and key that the node shows to the host, or nil.
	Client []byte
	// Insecure says that the host's certificate is not verified.
	Insecure bool
	// Rewrite is that of the mirror, on RKE2.
	Rewrite map[string]string
}

func (k *Keyring) endpointOf(server endpoint, login *Login) Endpoint {
	return Endpoint{
		URL: server.apiRoot(), Host: apiHost(server.host), Login: login,
		CA: k.cas[server.host], Client: k.clients[server.host], Insecure: slices.Contains(k.insecure, server.host),
	}
}

// Endpoints returns where a node looks for a registry's images, in order: the mirrors, and then the
// registry itself unless fallback is off.
func (k *Keyring) Endpoints(registry string) []Endpoint {
	registry = canonicalHost(registry)
	m := k.mirrorFor(registry)
	servers := m.endpoints
	if !m.only {
		servers = append(slices.Clip(servers), origin(registry))
	}
	table := k.containerdTable()
	endpoints := make([]Endpoint, len(servers))
	for i, server := range servers {
		endpoints[i] = k.endpointOf(server, nil)
		if i < len(m.endpoints) && server != origin(registry) {
			endpoints[i].Rewrite = m.rewrite
		}
		if e, ok := table[server.host]; ok {
			endpoints[i].Login = &e.login
		}
	}
	return endpoints
}

package registry

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// storedKeyring is format 1 of a Keyring. Its encoding identifies a revision, so a new field must be left
// out while it is unused.
type storedKeyring struct {
	Logins       []storedLogin     `json:"logins,omitempty"`
	Mirrors      []storedMirror    `json:"mirrors,omitempty"`
	CAs          map[string][]byte `json:"cas,omitempty"`
	SandboxImage string            `json:"sandboxImage,omitempty"`
	Clients      map[string][]byte `json:"clients,omitempty"`
	Insecure     []string          `json:"insecure,omitempty"`
	Proxy        proxy             `json:"proxy,omitzero"`
	Identity     identityUse       `json:"identity,omitzero"`
}

type storedLogin struct {
	Host          string   `json:"host"`
	Path          string   `json:"path,omitempty"`
	Username      string   `json:"username,omitempty"`
	Password      string   `json:"password,omitempty"`
	IdentityToken string   `json:"identityToken,omitempty"`
	Spellings     []string `json:"spellings,omitempty"`
}

type storedMirror struct {
	Registry string `json:"registry"`
	// Endpoints are a scheme, a host and the root of the API.
	Endpoints [][3]string       `json:"endpoints"`
	Only      bool              `json:"only,omitempty"`
	Rewrite   map[string]string `json:"rewrite,omitempty"`
}

func (k *Keyring) stored() storedKeyring {
	s := storedKeyring{CAs: k.cas, SandboxImage: k.sandboxImage, Clients: k.clients, Insecure: k.insecure, Proxy: k.proxy, Identity: k.identity}
	for _, e := range k.entries {
		s.Logins = append(s.Logins, storedLogin{e.scope.host, e.scope.path, e.login.Username, e.login.Password, e.login.IdentityToken, e.spellings})
	}
	for _, m := range k.mirrors {
		stored := storedMirror{Registry: m.registry, Only: m.only, Rewrite: m.rewrite}
		for _, e := range m.endpoints {
			stored.Endpoints = append(stored.Endpoints, [3]string{e.scheme, e.host, e.root})
		}
		s.Mirrors = append(s.Mirrors, stored)
	}
	// The order of the variable's entries has no effect on a node.
	slices.SortFunc(s.Mirrors, func(a, b storedMirror) int { return strings.Compare(a.Registry, b.Registry) })
	return s
}

// Encode returns the settings, passwords included, in a form that does not depend on how a release renders them.
func (k *Keyring) Encode() []byte {
	// Strings and booleans cannot fail to encode.
	out, _ := json.Marshal(k.stored()) //nolint:errchkjson
	return out
}

// Decode reads what Encode wrote. The error of encoding/json stays inside, because it quotes its input.
func Decode(data []byte) (*Keyring, bool) {
	var s storedKeyring
	if json.Unmarshal(data, &s) != nil {
		return nil, false
	}
	k := &Keyring{settings: settings{sandboxImage: s.SandboxImage, insecure: s.Insecure, proxy: s.Proxy}, cas: s.CAs, clients: s.Clients, identity: s.Identity}
	for _, l := range s.Logins {
		k.entries = append(k.entries, entry{scope: scope{l.Host, l.Path}, login: Login{l.Username, l.Password, l.IdentityToken}, spellings: l.Spellings})
	}
	for _, stored := range s.Mirrors {
		m := mirror{registry: stored.Registry, only: stored.Only, rewrite: stored.Rewrite}
		for _, e := range stored.Endpoints {
			m.endpoints = append(m.endpoints, endpoint{e[0], e[1], e[2]})
		}
		if k.mirrors = append(k.mirrors, m); m.only && len(m.endpoints) == 0 {
			return nil, false
		}
	}
	return k, true
}

// Items returns one text for each login, and one for each other setting. They hold passwords.
func (k *Keyring) Items() (logins, others []string) {
	s := k.stored()
	for _, l := range s.Logins {
		// A login stays the same one however its host is spelled.
		logins = append(logins, fmt.Sprintf("{%q %q %q %q %q}", l.Host, l.Path, l.Username, l.Password, l.IdentityToken))
		for _, spelling := range l.Spellings {
			others = append(others, "spelling "+spelling+l.Path)
		}
	}
	for _, m := range s.Mirrors {
		others = append(others, fmt.Sprintf("{%s %v %t}", m.Registry, m.Endpoints, m.Only))
		if m.Rewrite != nil {
			others = append(others, fmt.Sprintf("rewrite %s %q", m.Registry, m.Rewrite))
		}
	}
	for _, host := range slices.Sorted(maps.Keys(s.CAs)) {
		others = append(others, host+" "+string(s.CAs[host]))
	}
	if s.SandboxImage != "" {
		others = append(others, s.SandboxImage)
	}
	for _, host := range slices.Sorted(maps.Keys(s.Clients)) {
		others = append(others, host+" "+string(s.Clients[host]))
	}
	for _, host := range s.Insecure {
		others = append(others, "insecure "+host)
	}
	if k.UsesProxy() {
		others = append(others, fmt.Sprintf("%q", s.Proxy))
	}
	if !k.identity.IsZero() {
		others = append(others, fmt.Sprintf("identity %v", k.identity))
	}
	return logins, others
}

// Keyring returns the node's logins alone, for a bundle whose settings are not known.
func (n *NodeLogins) Keyring() *Keyring {
	byScope := map[scope]entry{}
	for _, e := range n.kubelet {
		byScope[e.scope] = e
	}
	for host, login := range n.containerd {
		if s := (scope{host: canonicalHost(host)}); !slices.ContainsFunc(n.kubelet, func(e entry) bool { return e.scope.coversHost(s.host) }) {
			byScope[s] = entry{scope: s, login: login}
		}
	}
	return &Keyring{entries: inKubeletOrder(byScope)}
}

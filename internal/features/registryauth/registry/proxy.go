package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// proxy is also its own stored form. Without HTTPS there is none.
type proxy struct {
	HTTP  string `json:"http,omitempty"`
	HTTPS string `json:"https,omitempty"`
	// NoProxy is the user's own list, joined by commas.
	NoProxy  string `json:"noProxy,omitempty"`
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
}

// noProxyEntry has only what needs no quotes in a file of variables.
var noProxyEntry = regexp.MustCompile(`^[-a-z0-9_.:/*\[\]]+$`)

// isNoProxyEntry refuses what would match nothing, such as 10.* or a network with too long a prefix.
func isNoProxyEntry(entry string) bool {
	if strings.Contains(entry, "/") {
		_, err := netip.ParsePrefix(entry)
		return err == nil
	}
	return entry == "*" || noProxyEntry.MatchString(entry) && !strings.Contains(strings.TrimPrefix(entry, "*."), "*")
}

func parseProxy(in *v1alpha1.Proxy) (p proxy, err error) {
	if in == nil {
		return p, nil
	}
	if p.HTTP, err = parseProxyURL("http", in.HTTP); err != nil {
		return p, err
	}
	if p.HTTPS, err = parseProxyURL("https", cmp.Or(in.HTTPS, in.HTTP)); err != nil {
		return p, err
	}
	if p.HTTPS == "" {
		return p, errors.New("registryAuth.proxy has neither http nor https. Set one, such as http://proxy.example.com:3128")
	}
	var entries []string
	for i, entry := range in.NoProxy {
		if entry = strings.ToLower(strings.TrimSpace(entry)); !isNoProxyEntry(entry) {
			return p, fmt.Errorf("registryAuth.proxy.noProxy[%d] is not one host, domain or network. Write it as .corp.example.com or 10.0.0.0/8, one to an entry", i)
		}
		entries = append(entries, entry)
	}
	slices.Sort(entries)
	p.NoProxy = strings.Join(slices.Compact(entries), ",")
	return p, nil
}

// parseProxyURL never quotes the URL, which may hold a password.
func parseProxyURL(field, text string) (string, error) {
	if text = strings.TrimSpace(text); text == "" {
		return "", nil
	}
	if strings.Contains(text, "@") {
		return "", fmt.Errorf("registryAuth.proxy.%s holds a login. Move it to a Secret with the keys username and password, and name that in proxy.secret", field)
	}
	u, err := url.Parse(strings.TrimSuffix(strings.ToLower(text), "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || !isHost(u.Host) && !isIPv6(u.Host) || u.String() != u.Scheme+"://"+u.Host {
		return "", fmt.Errorf("registryAuth.proxy.%s is not a proxy's URL. Write it as http://proxy.example.com:3128", field)
	}
	return u.String(), nil
}

func (p *proxy) readLogin(ctx context.Context, in *v1alpha1.Proxy, sources *source.Set) error {
	if in == nil || in.Secret == nil {
		return nil
	}
	object, values, err := secretKeys(ctx, sources, *in.Secret, "registryAuth.proxy.secret", "username", "password")
	if err != nil {
		return err
	}
	login, err := (&dockerEntry{Username: string(values[0]), Password: string(values[1])}).login()
	if err != nil {
		return problem.New(v1alpha1.SourceInvalidReason, `%s %v. Recreate it with "kubectl create secret generic" and --from-literal.`, object, err)
	}
	p.Username, p.Password = login.Username, login.Password
	return nil
}

// variables has each name in both letter cases where that counts, since curl reads http_proxy and some programs only the other.
func (p *proxy) variables(pool *topology.Pool, show reveal) []byte {
	var login string
	if p.Username != "" {
		// This leaves nothing that a shell, systemd or a URL gives a meaning.
		escape := func(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
		login = escape(p.Username) + ":" + show(escape(p.Password)) + "@"
	}
	withLogin := func(address string) string { return strings.Replace(address, "://", "://"+login, 1) }
	direct := slices.DeleteFunc(slices.Concat([]string{"localhost", "127.0.0.0/8", "::1"}, pool.Direct, strings.Split(p.NoProxy, ",")), func(entry string) bool {
		return !noProxyEntry.MatchString(entry)
	})

	var out []byte
	for _, variable := range [][2]string{{"HTTP_PROXY", withLogin(p.HTTP)}, {"HTTPS_PROXY", withLogin(p.HTTPS)}, {"NO_PROXY", strings.Join(direct, ",")}} {
		if variable[1] == "" {
			continue
		}
		out = fmt.Appendf(out, "%s=%s\n", variable[0], variable[1])
		if pool.OS != topology.Windows {
			out = fmt.Appendf(out, "%s=%s\n", strings.ToLower(variable[0]), variable[1])
		}
	}
	return out
}

func (p *proxy) addTo(b *node.Bundle, pool *topology.Pool) {
	if p.HTTPS == "" {
		return
	}
	services := []string{"containerd", "kubelet"}
	switch {
	case pool.OS == topology.Windows && pool.Provider == topology.RKE2:
		services = []string{"rke2"}
	case pool.OS == topology.Windows:
		// The kubelet restarts with it.
		services = services[:1]
	case pool.Provider == topology.RKE2:
		services = []string{"rke2-server", "rke2-agent"}
	}
	file, variables := node.Dir(pool.OS)+"/"+node.ProxyFile, preview(func(show reveal) []byte { return p.variables(pool, show) })
	b.Previews[node.ProxyFile] = variables
	b.Add(node.ServiceFileRecord, file, string(variables.Content), strings.Join(services, ","))
	if pool.OS == topology.Windows {
		return
	}
	// Any user can read a unit's own variables with systemctl, but not those of a file.
	for _, unit := range services {
		b.Add(node.ServiceFileRecord, "/etc/systemd/system/"+unit+".service.d/zz-latchkey-proxy.conf", "[Service]\nEnvironmentFile="+file+"\n", unit)
	}
}

// UsesProxy reports whether nodes pull through a proxy.
func (k *Keyring) UsesProxy() bool { return k.proxy.HTTPS != "" }

package registry

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// A reveal says how a file shows a secret value. Rendering twice is safer than scrubbing a finished file.
type reveal func(secret string) string

func asIs(secret string) string { return secret }

func masked(secret string) string {
	if secret == "" {
		return ""
	}
	return node.Mask
}

func preview(render func(reveal) []byte) node.Preview {
	return node.Preview{Content: render(asIs), Masked: render(masked)}
}

// onNode turns a Linux path into that of the pool's operating system.
func onNode(os topology.OS, path string) string {
	if os == topology.Windows {
		return "C:" + path
	}
	return path
}

// servesKubelet leaves two kinds of entry to containerd. The kubelet drops an identity token, yet its
// empty login would still override containerd's. And containerd offers the kubelet's login to every
// endpoint of a pull, so a mirror would get the origin's password and never its own.
func (k *Keyring) servesKubelet(e entry) bool {
	return e.login.IdentityToken == "" && !k.divertsAny(e.scope)
}

func (k *Keyring) kubeletEntries() []entry {
	return slices.DeleteFunc(slices.Clone(k.entries), func(e entry) bool { return !k.servesKubelet(e) })
}

func (k *Keyring) addKubelet(b *node.Bundle, p *topology.Pool) {
	entries := k.kubeletEntries()
	b.Previews["config.json"] = preview(func(show reveal) []byte { return dockerConfig(entries, show, false) })
	if displaced := k.displacedKeys(); displaced != "" {
		b.Add(node.KubeletLoginsRecord, kubeletRoot(p)+"/config.json", string(dockerConfig(entries, asIs, true)), displaced)
	}
}

// A path with a variable in it means something only on the node, and so counts as none.
var plainPath = regexp.MustCompile(`^([A-Za-z]:)?(/[-\w.]+)+$`)

// kubeletRoot is where the kubelet looks for config.json.
func kubeletRoot(p *topology.Pool) string {
	root := "/var/lib/kubelet"
	if p.Bootstrap != nil {
		arg, _ := p.Bootstrap.KubeletArg("root-dir")
		if arg = strings.TrimRight(strings.ReplaceAll(arg, `\`, "/"), "/"); plainPath.MatchString(arg) {
			root = arg
		}
	}
	if !strings.HasPrefix(root, "/") {
		return root
	}
	return onNode(p.OS, root)
}

func dockerConfig(entries []entry, show reveal, marked bool) []byte {
	auths := make(map[string]dockerEntry, len(entries))
	for _, e := range entries {
		path := e.scope.path
		// The kubelet takes one /v1 or /v2 off the front of a path.
		if again, _ := parseScope(e.scope.String()); again != e.scope {
			path = defaultAPIRoot + path
		}
		auth := base64.StdEncoding.EncodeToString([]byte(e.login.Username + ":" + e.login.Password))
		for _, host := range append([]string{e.scope.host}, e.spellings...) {
			auths[host+path] = dockerEntry{Auth: show(auth), Latchkey: marked}
		}
	}
	// Strings and booleans cannot fail to encode.
	out, _ := json.MarshalIndent(map[string]map[string]dockerEntry{"auths": auths}, "", "  ")
	return append(out, '\n')
}

// displacedKeys matches the keys of a node's own config.json that would work against the bundle: other
// spellings of its scopes, and whatever the kubelet would hand to a mirror.
func (k *Keyring) displacedKeys() string {
	var patterns []string
	for _, e := range k.entries {
		path := "(/v[12])?" + cmp.Or(literal(strings.ToLower(e.scope.path)), "/?")
		patterns = append(patterns, hostPattern(e.scope.host, literal)+path)
		for _, host := range e.spellings {
			patterns = append(patterns, literal(strings.ToLower(host))+path)
		}
	}
	for _, m := range k.mirrors {
		if m.registry == v1alpha1.AnyRegistry {
			return "^"
		}
		if k.diverts(m.registry) {
			patterns = append(patterns, hostPattern(m.registry, orGlob)+"(/.*)?")
		}
	}
	if len(patterns) == 0 {
		return ""
	}
	return "^(https?://)?(" + strings.Join(patterns, "|") + ")$"
}

func hostPattern(host string, spell func(string) string) string {
	if host == hubName {
		return "((index|registry-1)[.])?" + spell(host)
	}
	return spell(host)
}

var (
	operator = regexp.MustCompile(`[.*+\[\]]`)
	dnsLabel = regexp.MustCompile(`[^.]+`)
)

// literal quotes with brackets, which every awk and .NET read alike. The brackets of an IPv6 address
// have no such spelling, and become "any character".
func literal(text string) string {
	return operator.ReplaceAllStringFunc(text, func(c string) string {
		if c == "[" || c == "]" {
			return "."
		}
		return "[" + c + "]"
	})
}

// orGlob also matches the keys that have a * in place of some of the host's labels.
func orGlob(host string) string {
	name, port := splitPort(host)
	pattern := strings.ReplaceAll(dnsLabel.ReplaceAllString(name, "($0|[*])"), ".", "[.]")
	if port != "" {
		pattern += ":" + port
	}
	return pattern
}

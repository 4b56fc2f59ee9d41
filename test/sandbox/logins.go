package sandbox

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// This file chooses logins as the kubelet and containerd do. It shares no code with the packages that
// write their files, so that a mistake there is not repeated here.

// login is an entry of a config.json, or of containerd's table of logins.
type login struct {
	Username      string `json:"username" toml:"username"`
	Password      string `json:"password" toml:"password"`
	Auth          string `json:"auth" toml:"auth"`
	IdentityToken string `json:"-" toml:"identitytoken"`
}

func (l login) resolved() login {
	if pair, err := base64.StdEncoding.DecodeString(l.Auth); err == nil && l.Auth != "" {
		l.Username, l.Password, _ = strings.Cut(string(pair), ":")
	}
	l.Auth = ""
	return l
}

// acrUser is the user name that goes with a token of Azure Container Registry.
const acrUser = "00000000-0000-0000-0000-000000000000"

// GrantIdentity lets the simulated nodes that pull as that managed identity log in to a registry.
func GrantIdentity(registry *testregistry.Registry, identityID string) {
	registry.AddLogin(acrUser, foldIdentity(identityID))
}

func foldIdentity(id string) string { return strings.TrimPrefix(strings.ToLower(id), "azure://") }

// kubeletLogins returns the logins that the kubelet would try for a repository, in its order.
func (n *Node) kubeletLogins(repository string, pullSecrets [][]byte) ([]login, error) {
	var logins []login
	for _, secret := range pullSecrets {
		logins = append(logins, matching(parseDockerConfig(secret), repository)...)
	}
	own := map[string]login{}
	for _, fields := range n.records(node.KubeletLoginsRecord, 2) {
		if foldPath(fields[0]) == foldPath(path.Join(cmp.Or(n.KubeletArgs["root-dir"], "/var/lib/kubelet"), "config.json")) {
			maps.Copy(own, parseDockerConfig([]byte(fields[1])))
		}
	}
	n.mu.Lock()
	maps.Copy(own, n.byHand)
	n.mu.Unlock()
	provided, err := n.providedLogins(repository)
	return slices.Concat(logins, matching(own, repository), provided), err
}

// parseDockerConfig returns nothing for a file that it cannot read, as the kubelet does.
func parseDockerConfig(text []byte) map[string]login {
	var config struct{ Auths map[string]login }
	if json.Unmarshal(text, &config) != nil {
		return nil
	}
	return config.Auths
}

func matching(auths map[string]login, repository string) []login {
	var logins []login
	// In reverse order, a longer path comes before a shorter one, and a name before a glob.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(auths))) {
		if keyMatches(key, repository) {
			logins = append(logins, auths[key].resolved())
		}
	}
	return logins
}

// keyMatches wants the same port, a glob for each label of the host, and a prefix of the path.
func keyMatches(key, repository string) bool {
	key = strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://")
	keyHost, keyPath, _ := strings.Cut(key, "/")
	if strings.HasPrefix(keyPath, "v1/") || strings.HasPrefix(keyPath, "v2/") {
		keyPath = keyPath[len("v1/"):]
	}
	if keyHost == "index.docker.io" {
		keyHost = "docker.io"
	}
	host, repositoryPath, _ := strings.Cut(repository, "/")
	labels := strings.NewReplacer(".", "/", ":", "/:")
	ok, _ := path.Match(labels.Replace(keyHost), labels.Replace(host))
	return ok && strings.HasPrefix(repositoryPath, keyPath)
}

// providedLogins plays the ACR credential provider. It gets a login only as an identity that the machine has.
func (n *Node) providedLogins(repository string) ([]login, error) {
	name := n.KubeletArgs["image-credential-provider-config"]
	if name == "" {
		return nil, nil
	}
	var config struct {
		Providers []struct{ MatchImages, Args []string }
	}
	if err := yaml.Unmarshal(n.File(name), &config); err != nil || len(config.Providers) == 0 {
		return nil, fmt.Errorf("the kubelet would not have started: %s is no CredentialProviderConfig", name)
	}
	var logins []login
	for _, provider := range config.Providers {
		if !slices.ContainsFunc(provider.MatchImages, func(key string) bool { return keyMatches(key, repository) }) {
			continue
		}
		for _, arg := range provider.Args {
			var cloud struct{ UserAssignedIdentityID string }
			if json.Unmarshal(n.File(arg), &cloud) == nil && n.hasIdentity(cloud.UserAssignedIdentityID) {
				logins = append(logins, login{Username: acrUser, Password: foldIdentity(cloud.UserAssignedIdentityID)})
			}
		}
	}
	return logins, nil
}

func (n *Node) hasIdentity(id string) bool {
	return slices.ContainsFunc(n.Identities, func(own string) bool { return foldIdentity(own) == foldIdentity(id) })
}

// containerdLogin returns containerd's own login for exactly that host.
func (n *Node) containerdLogin(host string) login {
	for _, fields := range n.records(node.ContainerdLoginRecord, 3) {
		var l login
		_, keys, _ := strings.Cut(fields[2], "\n")
		if fields[0] == node.ConfigVersion3 && fields[1] == host && toml.Unmarshal([]byte(keys), &l) == nil {
			return l.resolved()
		}
	}
	return login{}
}

// sandboxImage returns the image that containerd has been told to start pods from, if any.
func (n *Node) sandboxImage() string {
	for _, fields := range n.records(node.ContainerdKeyRecord, 4) {
		var key struct{ Value string }
		if fields[0] == node.ConfigVersion3 && fields[2] == "sandbox" && toml.Unmarshal([]byte("Value = "+fields[3]), &key) == nil {
			return key.Value
		}
	}
	return ""
}

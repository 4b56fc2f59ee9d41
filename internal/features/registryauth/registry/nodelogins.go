package registry

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"

	"github.com/capi-latchkey/latchkey/internal/node"
)

// NodeLogins is what a node knows after it has installed a bundle, and no more. It lets a simulated
// node log in as a real one would.
type NodeLogins struct {
	kubelet    []entry
	containerd map[string]Login
}

// FromBundle reads the logins back from the records of a registry bundle.
func FromBundle(b *node.Bundle) (*NodeLogins, error) {
	n := &NodeLogins{containerd: map[string]Login{}}
	for _, r := range b.Records {
		var err error
		switch {
		case r.Kind == node.KubeletLoginsRecord && len(r.Fields) == 3:
			err = n.readKubelet(r.Fields[1])
		case r.Kind == node.ContainerdLoginRecord && len(r.Fields) == 3:
			err = n.readContainerd(r.Fields[1], r.Fields[2])
		case r.Kind == node.RKE2FileRecord && len(r.Fields) == 2 && strings.HasSuffix(r.Fields[0], rke2RegistriesPath):
			err = n.readRKE2(r.Fields[1])
		}
		if err != nil {
			return nil, fmt.Errorf("the record %s of the bundle %q: %w", r.Kind, b.Name, err)
		}
	}
	return n, nil
}

// Lookup returns the kubelet's login for a pod's image, or else containerd's for its host.
func (n *NodeLogins) Lookup(image string) (Login, bool) {
	s, ok := scopeOf(image)
	if !ok {
		return Login{}, false
	}
	if e, ok := firstCovering(n.kubelet, s); ok {
		return e.login, true
	}
	login, ok := n.containerd[apiHost(s.host)]
	return login, ok
}

func (n *NodeLogins) readKubelet(config string) (err error) {
	if config != string(dockerConfig(nil, asIs, true)) {
		n.kubelet, err = parseDockerConfig([]byte(config))
	}
	return err
}

func (n *NodeLogins) readContainerd(host, table string) error {
	_, body, _ := strings.Cut(table, "\n")
	var auth containerdAuth
	if toml.Unmarshal([]byte(body), &auth) != nil {
		return errors.New("it is not TOML")
	}
	n.containerd[host] = Login(auth)
	return nil
}

func (n *NodeLogins) readRKE2(content string) error {
	var file rke2Registries
	if yaml.Unmarshal([]byte(content), &file) != nil {
		return errors.New("it is not YAML")
	}
	for host, config := range file.Configs {
		if auth := config.Auth; auth != (rke2Auth{}) {
			n.containerd[host] = Login{string(auth.Username), string(auth.Password), string(auth.IdentityToken)}
		}
	}
	return nil
}

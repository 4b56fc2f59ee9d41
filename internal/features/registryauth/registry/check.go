package registry

import (
	"errors"
	"fmt"
	"slices"

	"github.com/blang/semver/v4"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

// windowsLoginsSince lists, for each minor version, the first RKE2 whose Windows agent uses registry logins.
var windowsLoginsSince = []semver.Version{
	{Major: 1, Minor: 29, Patch: 14},
	{Major: 1, Minor: 30, Patch: 10},
	{Major: 1, Minor: 31, Patch: 6},
	{Major: 1, Minor: 32, Patch: 2},
}

// Check refuses a registryAuth that cannot work on one of the pools. It reads no source, so topology hooks may call it.
func Check(c *topology.Cluster, pools ...*topology.Pool) error {
	// Pools without an override share the Cluster's value, and parsing it is slow.
	var (
		parsed *v1alpha1.RegistryAuth
		s      settings
	)
	for _, p := range pools {
		v := p.Variables.RegistryAuth
		if v == nil || !p.In(v.Nodes) {
			continue
		}
		if p.Bootstrap != nil {
			if err := p.CheckBootstrap(v1alpha1.RegistryAuthVariable); err != nil {
				return err
			}
		}
		var err error
		if v != parsed {
			parsed = v
			s, err = parseSettings(v)
		}
		if err == nil && p.Provider == topology.RKE2 {
			err = checkRKE2(c, p, &s)
		} else if err == nil && p.Provider == topology.Kubeadm {
			err = checkKubeadm(&s)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p, err)
		}
	}
	return nil
}

func checkKubeadm(s *settings) error {
	for i, m := range s.mirrors {
		switch {
		case len(m.endpoints) == 0:
			return fmt.Errorf("registryAuth.mirrors[%d].endpoints is empty, which only RKE2 takes, for its embedded registry. Add one, or remove the mirror", i)
		case m.rewrite != nil:
			return fmt.Errorf("registryAuth.mirrors[%d].rewrite works only on RKE2. On kubeadm, put the prefix in the endpoint's URL and set overridePath", i)
		}
	}
	return nil
}

func checkRKE2(c *topology.Cluster, p *topology.Pool, s *settings) error {
	if all := s.mirrorFor(v1alpha1.AnyRegistry); all.registry != "" && !all.only && s.rke2DropIn().NoFallback {
		return errors.New(`RKE2 cannot keep fallback for the mirror "*" while another mirror has none. Give the entries of registryAuth.mirrors the same fallback`)
	}
	hasLogins := slices.ContainsFunc(p.Variables.RegistryAuth.PullSecrets, func(ref v1alpha1.PullSecret) bool { return p.In(ref.Nodes) })
	// The pool's own version trails during an upgrade, and refusing it would block the way out.
	if needed, tooOld := windowsAgentNeeds(c.Version); tooOld && hasLogins && p.OS == topology.Windows {
		return fmt.Errorf("the Windows agent of RKE2 %s ignores registry logins. Upgrade to v%s or later before you give it registryAuth.pullSecrets", c.Version, needed)
	}
	if p.Bootstrap == nil {
		return nil
	}
	return checkRKE2Template(p, s)
}

func checkRKE2Template(p *topology.Pool, s *settings) error {
	var own struct {
		Mirrors map[string]struct{} `json:"mirrors"`
		Configs map[string]struct{} `json:"configs"`
	}
	// The provider's defaulting leaves an empty object behind, which sets nothing.
	if err := p.Bootstrap.Get("privateRegistriesConfig").Decode(&own); err != nil || len(own.Mirrors)+len(own.Configs) > 0 {
		return fmt.Errorf("%s sets privateRegistriesConfig, which writes the same registries.yaml as registryAuth. Move its logins, mirrors and CAs to registryAuth, and remove it", p.Bootstrap.Object)
	}
	paths := []string{rke2RegistriesPath}
	if s.rke2DropIn() != (rke2DropIn{}) {
		paths = append(paths, rke2DropInPath)
	}
	for _, path := range paths {
		if p.Bootstrap.HasFile(path) || p.Bootstrap.HasFile(onNode(p.OS, path)) {
			return fmt.Errorf("%s already writes %s, which registryAuth would replace. Move its settings to registryAuth, and remove that file", p.Bootstrap.Object, onNode(p.OS, path))
		}
	}
	return nil
}

// windowsAgentNeeds leaves a version that does not parse to Cluster API, which refuses it.
func windowsAgentNeeds(version string) (needed semver.Version, tooOld bool) {
	have, err := semver.ParseTolerant(version)
	if err != nil {
		return semver.Version{}, false
	}
	have.Pre = nil
	for _, first := range windowsLoginsSince {
		if have.Minor <= first.Minor {
			return first, have.LT(first)
		}
	}
	return semver.Version{}, false
}

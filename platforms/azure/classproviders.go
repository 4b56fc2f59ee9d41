package azure

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/capi-latchkey/latchkey/topology"
)

// RKE2 sets both flags by itself when this file exists.
const (
	rke2ProviderConfig = "/var/lib/rancher/credentialprovider/config.yaml"
	rke2ProviderBinDir = "/var/lib/rancher/credentialprovider/bin"
)

var (
	// scriptFields are where a template can set a kubelet flag other than through the provider's own field.
	scriptFields = [][]string{
		{"files"}, {"ignition"}, {"bootCommands"}, {"preKubeadmCommands"}, {"preRKE2Commands"}, {"agentConfig", "additionalUserData"},
	}
	lateFields = []string{"postKubeadmCommands", "postRKE2Commands"}

	flagInScript = regexp.MustCompile(flagPrefix + `(?:config|bin-dir)["']?[=: ]*(?:"([^"\n]*)"|'([^'\n]*)'|["']?([^\s"',\]]*))`)
	commentLine  = regexp.MustCompile(`(?m)^[ \t]*#.*`)
	literalPath  = regexp.MustCompile(`^([A-Za-z]:)?(/[-\w.]+)+$`)
)

// classProviders is where the class keeps credential providers of its own. A path is empty if it does not say.
type classProviders struct {
	config, binDir string
	// set holds the flags that the kubelet gets without Latchkey.
	set []string
}

// readClassProviders returns an error for a setup that the installer cannot add to.
func readClassProviders(p *topology.Pool) (found classProviders, err error) {
	for _, field := range lateFields {
		if strings.Contains(p.Bootstrap.Get(field).String(), flagPrefix) {
			return found, fmt.Errorf("an entry in %s sets an %s* flag after Latchkey's installer has run. Set it in the kubelet's extra arguments", field, flagPrefix)
		}
	}
	if p.Bootstrap.Get("agentConfig", "imageCredentialProviderConfigMap", "name").String() != "" {
		return found, fmt.Errorf("agentConfig.imageCredentialProviderConfigMap keeps the providers' folder in a ConfigMap, which a patch cannot read. Write the config to %s with files", rke2ProviderConfig)
	}
	for _, flag := range []struct {
		name string
		path *string
	}{{configFlag, &found.config}, {binDirFlag, &found.binDir}} {
		switch values := flagValues(p, flag.name); {
		case len(values) > 1:
			return found, fmt.Errorf("the kubelet flag %s has several values, and Latchkey cannot tell which counts. Keep one", flag.name)
		case len(values) == 1 && !literalPath.MatchString(values[0]):
			return found, fmt.Errorf("the kubelet flag %s is not a plain, absolute path, so Latchkey cannot tell where it leads. Write it out", flag.name)
		case len(values) == 1:
			*flag.path, found.set = values[0], append(found.set, flag.name)
		}
	}
	if rke2Config := onDrive(p, rke2ProviderConfig); p.Provider == topology.RKE2 && p.Bootstrap.HasFile(rke2Config) {
		found.config, found.binDir = cmp.Or(found.config, rke2Config), cmp.Or(found.binDir, onDrive(p, rke2ProviderBinDir))
	}
	return found, nil
}

// flagValues returns the different paths that the template gives a flag, in its field or in a script.
func flagValues(p *topology.Pool, flag string) (values []string) {
	if value, ok := p.Bootstrap.KubeletArg(flag); ok {
		values = append(values, onDrive(p, value))
	}
	for _, field := range scriptFields {
		script := p.Bootstrap.Get(field...)
		if !strings.Contains(script.String(), flag) {
			continue
		}
		script.EachString(func(text string) {
			for _, match := range flagInScript.FindAllStringSubmatch(commentLine.ReplaceAllString(text, ""), -1) {
				if strings.HasPrefix(match[0], flag) {
					values = append(values, onDrive(p, match[1]+match[2]+match[3]))
				}
			}
		})
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// onDrive spells a path as the installer takes it. CAPZ's Windows templates leave out the drive.
func onDrive(p *topology.Pool, name string) string {
	name = strings.TrimRight(strings.TrimSpace(name), `/\`)
	if p.OS != topology.Windows {
		return name
	}
	if name = strings.ReplaceAll(name, `\`, "/"); strings.HasPrefix(name, "/") {
		return "C:" + name
	}
	return name
}

// nodeLayout returns where the provider lives on the pool's nodes, which is beside the class's own if it has any.
func nodeLayout(p *topology.Pool) (*layout, error) {
	own := layoutOf(p.OS)
	// Most classes have none, which one search shows.
	if p.Bootstrap == nil || p.Provider == topology.Kubeadm && !strings.Contains(p.Bootstrap.Spec().String(), flagPrefix) {
		return own, nil
	}
	class, err := readClassProviders(p)
	paths := *own
	paths.providerConfig, paths.binDir, paths.set = cmp.Or(class.config, own.providerConfig), cmp.Or(class.binDir, own.binDir), class.set
	paths.shared = paths.providerConfig != own.providerConfig || paths.binDir != own.binDir
	return &paths, err
}

package windowsruntime

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
)

const (
	defaultSandboxImage = "registry.k8s.io/pause:3.10"
	defaultCNIBinDir    = "C:/opt/cni/bin"
	defaultCNIConfDir   = "C:/etc/cni/net.d"

	// These are containerd's own defaults. As a service it opens a log in the first before it creates either.
	rootDir  = "C:/ProgramData/containerd/root"
	stateDir = "C:/ProgramData/containerd/state"
)

// layout says where a range of containerd releases keeps the settings.
type layout struct {
	// since is the oldest release that reads this layout.
	since   string
	version int

	sandboxImage, binDir, confDir []string
	binDirIsList                  bool
}

// containerd 2.1 added bin_dirs, and 2.4 ignores bin_dir in a config of version 3.
var layouts = []layout{
	{
		since: "1.0", version: 2,
		sandboxImage: []string{"plugins", "io.containerd.grpc.v1.cri", "sandbox_image"},
		binDir:       []string{"plugins", "io.containerd.grpc.v1.cri", "cni", "bin_dir"},
		confDir:      []string{"plugins", "io.containerd.grpc.v1.cri", "cni", "conf_dir"},
	},
	{
		since: "2.0", version: 3,
		sandboxImage: []string{"plugins", "io.containerd.cri.v1.images", "pinned_images", "sandbox"},
		binDir:       []string{"plugins", "io.containerd.cri.v1.runtime", "cni", "bin_dir"},
		confDir:      []string{"plugins", "io.containerd.cri.v1.runtime", "cni", "conf_dir"},
	},
	{
		since: "2.1", version: 3, binDirIsList: true,
		sandboxImage: []string{"plugins", "io.containerd.cri.v1.images", "pinned_images", "sandbox"},
		binDir:       []string{"plugins", "io.containerd.cri.v1.runtime", "cni", "bin_dirs"},
		confDir:      []string{"plugins", "io.containerd.cri.v1.runtime", "cni", "conf_dir"},
	},
}

type setting struct {
	path  []string
	value any
}

// settings leaves out those that are empty.
func (l *layout) settings(sandboxImage, binDir, confDir string) []setting {
	var all []setting
	if sandboxImage != "" {
		all = append(all, setting{l.sandboxImage, sandboxImage})
	}
	if binDir != "" && l.binDirIsList {
		all = append(all, setting{l.binDir, []string{binDir}})
	} else if binDir != "" {
		all = append(all, setting{l.binDir, binDir})
	}
	if confDir != "" {
		all = append(all, setting{l.confDir, confDir})
	}
	return all
}

// addConfig adds a whole config for a node that has none. A node that has one keeps it, and gets
// only the settings that the user gave.
func addConfig(b *node.Bundle, c *v1alpha1.Containerd) error {
	sandboxImage := strings.TrimSpace(c.SandboxImage)
	binDir, confDir := cmp.Or(c.CNIBinDir, defaultCNIBinDir), cmp.Or(c.CNIConfDir, defaultCNIConfDir)
	for _, folder := range []string{rootDir, stateDir, binDir, confDir} {
		b.Add(folderRecord, folder)
	}
	for _, l := range layouts {
		whole := nested(l.settings(cmp.Or(sandboxImage, defaultSandboxImage), binDir, confDir)...)
		whole["version"] = l.version
		config, err := toml.Marshal(whole)
		if err != nil {
			return fmt.Errorf("encoding containerd's config: %w", err)
		}
		b.Add(configRecord, l.since, string(config))
		for _, s := range l.settings(sandboxImage, c.CNIBinDir, c.CNIConfDir) {
			// The encoder ends a document of one setting with its table's header and its line.
			document, err := toml.Marshal(nested(s))
			if err != nil {
				return fmt.Errorf("encoding containerd's config: %w", err)
			}
			lines := strings.Split(strings.TrimSpace(string(document)), "\n")
			key, value, _ := strings.Cut(lines[len(lines)-1], " = ")
			b.Add(settingRecord, l.since, strconv.Itoa(l.version), lines[len(lines)-2], key, value)
		}
	}
	return nil
}

func nested(settings ...setting) map[string]any {
	root := map[string]any{}
	for _, s := range settings {
		table, last := root, len(s.path)-1
		for _, name := range s.path[:last] {
			next, ok := table[name].(map[string]any)
			if !ok {
				next = map[string]any{}
				table[name] = next
			}
			table = next
		}
		table[s.path[last]] = s.value
	}
	return root
}

package realnode

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const (
	// SandboxImage is the sandbox image that the node's own config names, and that its store holds.
	SandboxImage = "registry.k8s.io/pause:3.10"
	// ContainerdConfigFile is where containerd reads its config.
	ContainerdConfigFile = "/etc/containerd/config.toml"
)

// The two settings that image-builder's configs lack let pods run where root may not lower an OOM
// score or load a profile.
const (
	configVersion2 = `version = 2
imports = ["/etc/containerd/conf.d/*.toml"]

[plugins]
  [plugins."io.containerd.grpc.v1.cri"]
    sandbox_image = "` + SandboxImage + `"
    restrict_oom_score_adj = true
    disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".registry]
    config_path = "/etc/containerd/certs.d"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
`
	configVersion3 = `version = 3
imports = ["/etc/containerd/conf.d/*.toml"]

[plugins]
  [plugins.'io.containerd.cri.v1.images'.pinned_images]
    sandbox = '` + SandboxImage + `'
  [plugins.'io.containerd.cri.v1.images'.registry]
    config_path = '/etc/containerd/certs.d'
  [plugins.'io.containerd.cri.v1.runtime']
    restrict_oom_score_adj = true
    disable_apparmor = true
  [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]
    runtime_type = 'io.containerd.runc.v2'
`
)

// Config returns the config that a node of this release line starts with: version 2 for containerd
// 1.7, which 2.x reads too, and version 3 for 2.x.
func (c Containerd) Config() string {
	if c == Containerd1 {
		return configVersion2
	}
	return configVersion3
}

// cniPlugin reports an address and connects nothing. Pods need no network here, since it is the node
// that pulls, but the kubelet starts none without one.
const cniPlugin = `#!/bin/sh
cat >/dev/null
case $CNI_COMMAND in
VERSION) echo '{"cniVersion":"0.3.1","supportedVersions":["0.3.1"]}' ;;
ADD) echo '{"cniVersion":"0.3.1","interfaces":[{"name":"'"$CNI_IFNAME"'"}],
  "ips":[{"version":"4","interface":0,"address":"198.51.100.2/24"}]}' ;;
esac
`

// programLinks maps paths on the node to the programs on the host.
func programLinks(t testing.TB, opts Options) map[string]string {
	t.Helper()
	links := map[string]string{}
	for _, program := range []string{"containerd", "containerd-shim-runc-v2", "ctr"} {
		links["/usr/local/bin/"+program] = string(opts.Containerd) + "/" + program
	}
	for _, program := range append([]string{"runc", "kubelet"}, opts.Programs...) {
		links["/usr/local/bin/"+path.Base(program)] = program
	}
	if opts.ACRProvider {
		links["/var/lib/kubelet/credential-provider/acr-credential-provider"] = "acr-credential-provider"
	}
	for link, program := range links {
		resolved, err := filepath.EvalSymlinks(programs.Path(t, program))
		if err != nil {
			t.Fatal(err)
		}
		links[link] = resolved
	}
	return links
}

// programFolders returns what the node must see for the links to work. A program may load libraries
// from elsewhere in the cache, or from the lib folder beside its own.
func programFolders(links map[string]string) []string {
	var folders []string
	if cache, err := filepath.EvalSymlinks(filepath.Join(programs.Root(), ".cache")); err == nil {
		folders = append(folders, cache)
	}
	for link, program := range links {
		if strings.HasPrefix(program, "/usr/local/bin/") {
			// The node has a folder of its own there, so the file is mounted into it.
			folders = append(folders, program)
			if link == program {
				delete(links, link)
			}
			continue
		}
		folders = append(folders, filepath.Dir(program))
		lib, err := filepath.EvalSymlinks(filepath.Join(filepath.Dir(program), "..", "lib"))
		if err == nil {
			folders = append(folders, lib)
		}
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}

func (n *Node) installImage(opts Options, links map[string]string) {
	n.t.Helper()
	if opts.ContainerdConfig == "" {
		opts.ContainerdConfig = opts.Containerd.Config()
	}
	machineID := make([]byte, 16)
	_, _ = rand.Read(machineID)
	for file, content := range map[string]string{
		"/etc/passwd":                        "root:x:0:0:root:/root:/bin/sh\n",
		"/etc/group":                         "root:x:0:\n",
		"/etc/os-release":                    "PRETTY_NAME=\"Latchkey test node\"\n",
		"/etc/machine-id":                    fmt.Sprintf("%x\n", machineID),
		"/etc/hostname":                      n.Name + "\n",
		"/etc/hosts":                         "127.0.0.1 localhost\n" + nodeIP + " " + n.Name + "\n",
		"/etc/nsswitch.conf":                 "hosts: files dns\n",
		"/etc/resolv.conf":                   "nameserver " + nodeIP + "\n",
		"/etc/ssl/certs/ca-certificates.crt": string(opts.TrustedCAs),
		"/etc/cni/net.d/10-test.conflist":    `{"cniVersion":"0.3.1","name":"test","plugins":[{"type":"unconnected"}]}`,
		ContainerdConfigFile:                 opts.ContainerdConfig,
	} {
		n.WriteFile(file, []byte(content), 0o644)
	}
	for _, plugin := range []string{"unconnected", "loopback"} {
		n.WriteFile("/opt/cni/bin/"+plugin, []byte(cniPlugin), 0o755)
	}
	for link, program := range links {
		if slices.Contains(opts.Programs, path.Base(link)) {
			// It may be a script that finds its files from $0, which a link would mislead.
			n.WriteFile(link, fmt.Appendf(nil, "#!/bin/sh\nexec '%s' \"$@\"\n", strings.ReplaceAll(program, "'", `'\''`)), 0o755)
			continue
		}
		n.must(n.root.MkdirAll(inRoot(path.Dir(link)), 0o755))
		n.must(n.root.Symlink(program, inRoot(link)))
	}
}

func (n *Node) importSandboxImage() {
	n.t.Helper()
	image, err := testregistry.PauseImage()
	n.must(err)
	tag, err := name.NewTag(SandboxImage)
	n.must(err)
	var archive bytes.Buffer
	n.must(tarball.Write(tag, image, &archive))
	n.WriteFile("/var/tmp/pause.tar", archive.Bytes(), 0o600)
	n.MustRun("ctr", "--namespace=k8s.io", "images", "import", "/var/tmp/pause.tar")
}

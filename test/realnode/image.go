package realnode

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"path/filepath"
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

// findPrograms returns the links that put the programs in their places, and what the node must see of the host.
func findPrograms(t testing.TB, opts Options) (links, mounts map[string]string) {
	t.Helper()
	places := map[string]string{"/usr/local/bin/runc": "runc", "/usr/bin/kubelet": "kubelet", "/usr/bin/kubeadm": "kubeadm"}
	for _, program := range []string{"containerd", "containerd-shim-runc-v2", "ctr"} {
		places[opts.containerdFolder()+"/"+program] = string(opts.Containerd) + "/" + program
	}
	if opts.ACRProvider {
		places["/var/lib/kubelet/credential-provider/acr-credential-provider"] = "acr-credential-provider"
	}
	cache := filepath.Join(programs.Root(), ".cache")
	links, mounts = map[string]string{}, map[string]string{cache: cache}
	for place, program := range places {
		// A program in the cache finds its libraries from where it lies.
		if found := programs.Path(t, program); strings.HasPrefix(found, cache) {
			links[place] = found
		} else {
			mounts[place] = found
		}
	}
	return links, mounts
}

func (o Options) containerdFolder() string {
	if o.Flatcar {
		return "/usr/bin"
	}
	return "/usr/local/bin"
}

func (n *Node) installImage(opts Options) {
	n.t.Helper()
	machineID := make([]byte, 16)
	_, _ = rand.Read(machineID)
	config := ContainerdConfigFile
	if opts.Flatcar {
		config = flatcarConfigFile
	}
	n.writeFiles(map[string]string{
		"/etc/machine-id":                    fmt.Sprintf("%x\n", machineID),
		"/etc/ssl/certs/ca-certificates.crt": string(opts.TrustedCAs),
		"/etc/cni/net.d/10-test.conflist":    `{"cniVersion":"0.3.1","name":"test","plugins":[{"type":"unconnected"}]}`,
		config:                               cmp.Or(opts.ContainerdConfig, opts.Containerd.Config()),
	})
	for _, plugin := range []string{"unconnected", "loopback"} {
		n.WriteFile("/opt/cni/bin/"+plugin, []byte(cniPlugin), 0o755)
	}
	n.installTools(opts.Tools)
	n.installUnits(opts)
	if !opts.NoSandboxImage {
		n.installSandboxImage()
	}
	n.writeFiles(opts.Files)
}

// installTools uses the folder that comes first on PATH.
func (n *Node) installTools(tools Tools) {
	n.t.Helper()
	if tools == BusyBox {
		n.MustRun("busybox", "--install", "-s", "/usr/local/sbin")
		return
	}
	n.link("/usr/local/sbin/awk", "/usr/bin/"+string(tools))
}

func (n *Node) installSandboxImage() {
	n.t.Helper()
	image, err := testregistry.PauseImage()
	n.must(err)
	tag, err := name.NewTag(SandboxImage)
	n.must(err)
	var archive bytes.Buffer
	n.must(tarball.Write(tag, image, &archive))
	n.WriteFile("/opt/pause.tar", archive.Bytes(), 0o600)
	n.WriteFile("/etc/systemd/system/sandbox-image.service", []byte(sandboxImageUnit), 0o644)
	n.enable("sandbox-image.service")
}

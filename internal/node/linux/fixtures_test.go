//go:build linux

package linux_test

import (
	"cmp"
	"encoding/base64"
	"os/exec"

	"github.com/pelletier/go-toml/v2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/wish"
)

// marker is part of every password here, and must be in no output.
const marker = "s3cr3t"

const (
	private = "registry.example.com:5000"
	pause   = private + "/pause:3.10"

	criV2 = `plugins."io.containerd.grpc.v1.cri"`
	criV3 = `plugins.'io.containerd.cri.v1.images'`
)

var emptyBundle = (&node.Bundle{Name: registry.PartName}).Encode()

func oneLogin(password string) wish.Wish {
	return wish.Wish{Logins: map[string]string{private: "ann:" + marker + password}}
}

func everything() wish.Wish {
	return wish.Wish{
		Logins: map[string]string{private: "ann:" + marker, "docker.io": "hub:" + marker, "mirror.example.com": "mia:" + marker},
		RegistryAuth: v1alpha1.RegistryAuth{
			SandboxImage: pause,
			Mirrors: []v1alpha1.Mirror{{Registry: "docker.io", Endpoints: []v1alpha1.MirrorEndpoint{
				{URL: "https://mirror.example.com/v2/hub", OverridePath: true},
			}}},
			CertificateAuthorities: []v1alpha1.CertificateAuthority{{Registry: private, Secret: &v1alpha1.CertificateSource{Name: "keys"}}},
		},
	}
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// loaded is what containerd makes of a node's config.
type loaded struct {
	Logins     map[string]string
	ConfigPath string
	Sandbox    string
	// Streams is a setting that stands for the rest of the node's config.
	Streams int
}

func (s *scratch) askContainerd(args ...string) []byte {
	s.t.Helper()
	out, err := exec.CommandContext(s.t.Context(), s.containerd, args...).Output()
	s.must(err)
	return out
}

func (s *scratch) load(config string) loaded {
	s.t.Helper()
	var dump struct {
		Plugins map[string]struct {
			Streams      int    `toml:"max_concurrent_downloads"`
			SandboxImage string `toml:"sandbox_image"`
			PinnedImages struct {
				Sandbox string
			} `toml:"pinned_images"`
			Registry struct {
				ConfigPath string `toml:"config_path"`
				Configs    map[string]struct {
					Auth *struct{ Username, Password, Auth string }
				}
			}
		}
	}
	s.must(toml.Unmarshal(s.askContainerd("--config", s.root+config, "config", "dump"), &dump))
	cri, ok := dump.Plugins["io.containerd.cri.v1.images"]
	if !ok {
		cri = dump.Plugins["io.containerd.grpc.v1.cri"]
	}
	l := loaded{
		Logins:     map[string]string{},
		ConfigPath: cri.Registry.ConfigPath,
		Sandbox:    cmp.Or(cri.SandboxImage, cri.PinnedImages.Sandbox),
		Streams:    cri.Streams,
	}
	for host, config := range cri.Registry.Configs {
		if config.Auth != nil {
			l.Logins[host] = config.Auth.Username + ":" + config.Auth.Password + config.Auth.Auth
		}
	}
	return l
}

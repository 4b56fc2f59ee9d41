//go:build linux

package linux_test

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/pelletier/go-toml/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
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

// wish is what a user asks for.
type wish struct {
	v1alpha1.RegistryAuth
	// logins holds "user:password" by key.
	logins   map[string]string
	provider topology.Provider
	// ca is a new one for each bundle, unless it is set.
	ca *testregistry.CA
}

func oneLogin(password string) wish {
	return wish{logins: map[string]string{private: "ann:" + marker + password}}
}

func everything() wish {
	return wish{
		logins: map[string]string{private: "ann:" + marker, "docker.io": "hub:" + marker, "mirror.example.com": "mia:" + marker},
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

// bundle takes the wish the whole way: Secret, bundle, derived Secret, and back out as cloud-init would.
func (w wish) bundle(t *testing.T) []byte {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	auths := map[string]map[string]string{}
	for key, login := range w.logins {
		auths[key] = map[string]string{"auth": encode(login)}
	}
	config, err := json.Marshal(map[string]any{"auths": auths})
	must(err)
	if w.ca == nil {
		w.ca, err = testregistry.NewCA()
		must(err)
	}
	reader := fake.NewClientBuilder().WithObjects(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "keys"},
		Data:       map[string][]byte{corev1.DockerConfigJsonKey: config, "ca.crt": w.ca.PEM()},
	}).Build()

	w.PullSecrets = []v1alpha1.PullSecret{{Name: "keys"}}
	pool := &topology.Pool{Kind: topology.MachineDeployment, Name: "a", OS: topology.Linux, Provider: cmp.Or(w.provider, topology.Kubeadm)}
	pool.Variables.RegistryAuth = &w.RegistryAuth
	part, _ := registry.Part(pool, nil)
	b, err := part.Build(t.Context(), source.NewSet(reader, "default"))
	must(err)
	unpacked, err := node.Unpack(part.Key(pool), node.Pack(part.Key(pool), b.Encode()))
	must(err)
	return unpacked
}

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

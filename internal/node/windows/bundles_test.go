package windows_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/windowsruntime"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	origin   = "registry.example.com"
	mirror   = "mirror.example.com:5000"
	password = secretMark + `:"\'$x%y%{{z}}#`
)

// settings are a registryAuth and its sources. Every login is ann's.
type settings struct {
	passwords map[string]string
	// mirrored has mirror as its mirror.
	mirrored     string
	ca           []byte
	sandboxImage string
	rke2         bool
}

func login(password string) settings { return settings{passwords: map[string]string{origin: password}} }

// oneSecret answers every request for a Secret with the same data.
type oneSecret struct {
	client.Reader
	data map[string][]byte
}

func (s oneSecret) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	secret := into.(*corev1.Secret)
	secret.Namespace, secret.Name, secret.Data = key.Namespace, key.Name, s.data
	return nil
}

func windowsPool(rke2 bool, v v1alpha1.Variables) *topology.Pool {
	p := &topology.Pool{Kind: topology.External, Name: "windows", OS: topology.Windows, Provider: topology.Kubeadm, Variables: v}
	if rke2 {
		p.Provider = topology.RKE2
	}
	return p
}

func registryBundle(t *testing.T, s settings) *node.Bundle {
	t.Helper()
	v := &v1alpha1.RegistryAuth{SandboxImage: s.sandboxImage}
	auths := map[string]map[string]string{}
	for key, password := range s.passwords {
		auths[key] = map[string]string{"username": "ann", "password": password}
		v.PullSecrets = []v1alpha1.PullSecret{{Name: "pull"}}
	}
	if s.mirrored != "" {
		v.Mirrors = []v1alpha1.Mirror{{Registry: s.mirrored, Endpoints: []v1alpha1.MirrorEndpoint{{URL: "https://" + mirror}}}}
	}
	if s.ca != nil {
		for _, host := range []string{origin, mirror} {
			v.CertificateAuthorities = append(v.CertificateAuthorities,
				v1alpha1.CertificateAuthority{Registry: host, Secret: &v1alpha1.CertificateSource{Name: "ca", Key: "ca.crt"}})
		}
	}
	file, err := json.Marshal(map[string]any{"auths": auths})
	must(t, err)
	part, _ := registry.Part(windowsPool(s.rke2, v1alpha1.Variables{RegistryAuth: v}))
	b, err := part.Build(t.Context(), source.NewSet(oneSecret{data: map[string][]byte{".dockerconfigjson": file, "ca.crt": s.ca}}, "default"))
	must(t, err)
	return b
}

func runtimeBundle(t *testing.T, v v1alpha1.WindowsRuntime) *node.Bundle {
	t.Helper()
	return runtimeBundleFor(t, false, v)
}

func runtimeBundleFor(t *testing.T, rke2 bool, v v1alpha1.WindowsRuntime) *node.Bundle {
	t.Helper()
	part, _ := windowsruntime.Part(windowsPool(rke2, v1alpha1.Variables{WindowsRuntime: &v}))
	b, err := part.Build(t.Context(), nil)
	must(t, err)
	return b
}

func prePull(t *testing.T, policy v1alpha1.PrePullFailurePolicy, images ...string) *node.Bundle {
	t.Helper()
	v := v1alpha1.WindowsRuntime{PrePullFailurePolicy: policy}
	for _, image := range images {
		v.PrePullImages = append(v.PrePullImages, v1alpha1.PrePullImage{Image: image})
	}
	return runtimeBundle(t, v)
}

// member is a file in an archive, or a symbolic link.
type member struct{ name, content, link string }

func archive(t *testing.T, members ...member) []byte {
	t.Helper()
	var out bytes.Buffer
	compressor, err := gzip.NewWriterLevel(&out, gzip.NoCompression)
	must(t, err)
	w := tar.NewWriter(compressor)
	for _, m := range members {
		header := &tar.Header{Name: m.name, Mode: 0o755, Size: int64(len(m.content)), Linkname: m.link}
		if m.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		must(t, w.WriteHeader(header))
		_, err := w.Write([]byte(m.content))
		must(t, err)
	}
	must(t, w.Close())
	must(t, compressor.Close())
	return out.Bytes()
}

func release(t *testing.T, program string) []byte {
	t.Helper()
	return archive(t, member{name: "bin/containerd.exe", content: program}, member{name: "bin/ctr.exe", content: "new ctr"})
}

// download is a file on a loopback server, at a signed URL.
type download struct {
	server, url, sha256 string
	requests            atomic.Int32
}

// serve answers the first requests with the given faults, and the rest with the content.
func serve(t *testing.T, content []byte, faults ...http.HandlerFunc) *download {
	t.Helper()
	d := &download{sha256: fmt.Sprintf("%x", sha256.Sum256(content))}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := int(d.requests.Add(1)); n <= len(faults) {
			faults[n-1](w, r)
			return
		}
		_, _ = w.Write(content)
	}))
	t.Cleanup(server.Close)
	d.server, d.url = server.URL, server.URL+"/release.tar.gz?sig="+secretMark
	return d
}

func (d *download) containerd() *v1alpha1.Containerd {
	return &v1alpha1.Containerd{URL: d.url, SHA256: d.sha256}
}

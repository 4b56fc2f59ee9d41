package registry

import (
	"bytes"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

const fullVariable = onePullSecret + `
sandboxImage: r.test:5000/pause:3
mirrors:
- registry: docker.io
  endpoints: [{url: "https://z.test/v2/hub", overridePath: true}, {url: "https://a.test"}]
- registry: quay.io
  fallback: false
  endpoints: [{url: "https://a.test/quay"}, {url: "https://z.test"}]
certificateAuthorities:
- {registry: z.test, secret: {name: ca}}
- {registry: "r.test:5000", secret: {name: ca}}
`

func fullBundle(t *testing.T, provider topology.Provider, os topology.OS, ca string) *node.Bundle {
	t.Helper()
	p := poolWith(t, fullVariable)
	p.Provider, p.OS = provider, os
	b, _ := bundleOf(t, p, pullSecret(t, "pull", "r.test:5000=ann docker.io=hub quay.io=quay z.test=token"), secretWith("ca", "ca.crt", ca))
	return b
}

func TestContainerdsFilesHoldTheMirrorsInOrder(t *testing.T) {
	b := fullBundle(t, topology.Kubeadm, topology.Linux, newCA(t))
	for name, want := range map[string]string{
		"docker.io/hosts.toml": `
[host]

[host.'https://z.test/v2/hub']
capabilities = ['pull', 'resolve']
ca = '/etc/latchkey/tls/z.test.crt'
override_path = true
latchkey = true

[host.'https://a.test']
capabilities = ['pull', 'resolve']
latchkey = true
`,
		"quay.io/hosts.toml": `server = 'https://z.test'
capabilities = ['pull', 'resolve']
ca = '/etc/latchkey/tls/z.test.crt'

[host]

[host.'https://a.test/quay/v2']
capabilities = ['pull', 'resolve']
override_path = true
latchkey = true

[host.'https://z.test']
capabilities = ['pull', 'resolve']
ca = '/etc/latchkey/tls/z.test.crt'
latchkey = true
`,
		"r.test_5000_/hosts.toml": "ca = '/etc/latchkey/tls/r.test_5000_.crt'\n\n[host]\n",
	} {
		_, got, _ := strings.Cut(string(b.Previews[name].Content), "\n")
		equal(t, name, want, got)
	}
}

func TestRegistriesYAMLHoldsEveryLoginMirrorAndAuthority(t *testing.T) {
	ca := newCA(t)
	files := map[string]string{}
	for _, r := range fullBundle(t, topology.RKE2, topology.Windows, ca).Records[1:] {
		files[r.Kind+" "+r.Fields[0]] = r.Fields[1]
	}
	equal(t, "the files", map[string]string{
		"file C:/etc/rancher/rke2/latchkey/r.test_5000_.crt":           ca,
		"file C:/etc/rancher/rke2/latchkey/z.test.crt":                 ca,
		"rke2-file C:/etc/rancher/rke2/config.yaml.d/60-latchkey.yaml": "pause-image: r.test:5000/pause:3\ndisable-default-registry-endpoint: true\n",
		"rke2-file C:/etc/rancher/rke2/registries.yaml": `mirrors:
  docker.io:
    endpoint:
      - https://z.test/v2/hub
      - https://a.test
      - https://registry-1.docker.io
  quay.io:
    endpoint:
      - https://a.test/quay/v2
      - https://z.test
configs:
  docker.io:
    auth:
      username: "hub"
      password: "s3cr3thub"
  r.test:5000:
    auth:
      username: "ann"
      password: "s3cr3tann"
    tls:
      ca_file: C:/etc/rancher/rke2/latchkey/r.test_5000_.crt
  registry-1.docker.io:
    auth:
      username: "hub"
      password: "s3cr3thub"
  z.test:
    auth:
      identity_token: "s3cr3t"
    tls:
      ca_file: C:/etc/rancher/rke2/latchkey/z.test.crt
`,
	}, files)
}

func TestALoginDoesNotTakeARegistryOutOfRKE2sMirrorForAll(t *testing.T) {
	k := keyringOf(t, poolWith(t, onePullSecret+"mirrors: [{registry: '*', endpoints: [{url: 'https://m.test'}]}]"), pullSecret(t, "pull", "r.test=a"))
	want := rke2Mirror{Endpoint: []string{"https://m.test"}}
	equal(t, "the mirrors", map[string]rke2Mirror{"*": want, "r.test": want}, k.rke2Registries(topology.Linux, asIs).Mirrors)
}

func TestPreviewsAreMaskedAndBundlesDoNotVary(t *testing.T) {
	ca := newCA(t)
	for provider, name := range map[topology.Provider]string{topology.Kubeadm: "config.toml", topology.RKE2: "registries.yaml"} {
		b := fullBundle(t, provider, topology.Linux, ca)
		for name, secret := range map[string]string{name: marker, "config.json": encode("ann:" + marker + "ann")} {
			preview := b.Previews[name]
			equal(t, name+" shows the secret", true, bytes.Contains(preview.Content, []byte(secret)))
			equal(t, name+" shows it when masked", false, bytes.Contains(preview.Masked, []byte(secret)))
			equal(t, name+" has a mask", true, bytes.Contains(preview.Masked, []byte(node.Mask)))
		}
		for range 10 {
			equal(t, "another build", b, fullBundle(t, provider, topology.Linux, ca))
		}
	}
}

func TestConfigJSONFollowsTheKubeletsRootDir(t *testing.T) {
	for _, tc := range []struct {
		os        topology.OS
		arg, want string
	}{
		{topology.Linux, "/data/kubelet/", "/data/kubelet/config.json"},
		{topology.Linux, "/data/{{ ds.meta_data.name }}", "/var/lib/kubelet/config.json"},
		{topology.Windows, `D:\\kubelet`, "D:/kubelet/config.json"},
		{topology.Windows, "/k", "C:/k/config.json"},
	} {
		template := topology.NewObject([]byte(`{"apiVersion":"bootstrap.cluster.x-k8s.io/v1beta1","kind":"KubeadmConfig",
			"spec":{"joinConfiguration":{"nodeRegistration":{"kubeletExtraArgs":{"root-dir":"` + tc.arg + `"}}}}}`))
		p := poolWith(t, onePullSecret)
		must(t, p.SetTemplates(template, template, func(*topology.Object) topology.Traits { return topology.Traits{OS: tc.os} }))
		b, _ := bundleOf(t, p, pullSecret(t, "pull", "r.test=a"))
		equal(t, "the path for "+tc.arg, tc.want, b.Records[0].Fields[0])
	}
}

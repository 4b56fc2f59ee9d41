package registry

import (
	"bytes"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/http/httpproxy"
	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

func secretOf(name string, data map[string]string) *corev1.Secret {
	secret := secretWith(name, "", "")
	secret.Data = map[string][]byte{}
	for key, value := range data {
		secret.Data[key] = []byte(value)
	}
	return secret
}

const throughProxy = "proxy: {http: ' HTTP://Proxy.test:3128/', noProxy: [.Corp.test, 10.9.0.0/16], secret: {name: proxy}}\n"

func TestGoReadsTheProxysVariablesAsTheyAreMeant(t *testing.T) {
	const password = marker + ` $x'"\@:/%é#`
	p := poolWith(t, throughProxy)
	p.Direct = []string{"", ".cluster.local", "api.test", "192.168.0.0/16"}
	b, _ := bundleOf(t, p, secretOf("proxy", map[string]string{"username": `corp\ann`, "password": password}))
	variables := map[string]string{}
	for line := range strings.Lines(string(b.Previews[node.ProxyFile].Content)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		variables[name] = value
		equal(t, name+" would need quotes", false, strings.ContainsAny(value, ` $'"\#`))
	}
	equal(t, "the masked file holds the password", false, bytes.Contains(b.Previews[node.ProxyFile].Masked, []byte(marker)))

	choose := (&httpproxy.Config{HTTPProxy: variables["http_proxy"], HTTPSProxy: variables["HTTPS_PROXY"], NoProxy: variables["NO_PROXY"]}).ProxyFunc()
	for host, direct := range map[string]bool{
		"registry.test": false, "a.corp.test": true, "10.9.1.1": true, "api.test:6443": true, "192.168.3.4": true, "a.b.svc.cluster.local": true,
	} {
		proxy, err := choose(&url.URL{Scheme: "https", Host: host})
		must(t, err)
		if equal(t, host+" is reached directly", direct, proxy == nil); proxy != nil {
			got, _ := proxy.User.Password()
			equal(t, "the proxy", []string{"proxy.test:3128", `corp\ann`, password}, []string{proxy.Host, proxy.User.Username(), got})
		}
	}
}

func TestEachSystemsServicesGetTheProxy(t *testing.T) {
	for _, tc := range []struct {
		os       topology.OS
		provider topology.Provider
		readers  []string
	}{
		{topology.Linux, topology.Kubeadm, []string{"containerd,kubelet", "containerd", "kubelet"}},
		{topology.Linux, topology.RKE2, []string{"rke2-server,rke2-agent", "rke2-server", "rke2-agent"}},
		{topology.Windows, topology.Kubeadm, []string{"containerd"}},
		{topology.Windows, topology.RKE2, []string{"rke2"}},
	} {
		p := poolWith(t, "proxy: {https: 'http://proxy.test'}")
		p.OS, p.Provider = tc.os, tc.provider
		b, _ := bundleOf(t, p)
		var readers []string
		for _, r := range b.Records {
			readers = append(readers, r.Fields[2])
		}
		equal(t, "the readers", tc.readers, readers)
	}
}

func TestAnUnusableLoginOrCertificateIsRefusedByName(t *testing.T) {
	const client = "clientCertificates: [{registry: r.test, secret: {name: proxy}}]"
	ca, err := testregistry.NewCA()
	must(t, err)
	certificate, _, err := ca.IssuePEM()
	must(t, err)
	_, otherKey, err := ca.IssuePEM()
	must(t, err)
	for _, tc := range []struct {
		variable, words string
		data            map[string]string
	}{
		{throughProxy, "has no key password", map[string]string{"username": "ann"}},
		{throughProxy, "ends in a newline", map[string]string{"username": "ann", "password": marker + "\n"}},
		{client, "has no key tls.key", map[string]string{"tls.crt": string(certificate)}},
		{client, "its own key", map[string]string{"tls.crt": string(certificate), "tls.key": string(otherKey)}},
	} {
		refused(t, CheckSources(t.Context(), poolWith(t, tc.variable).Variables.RegistryAuth, sourcesOf(secretOf("proxy", tc.data))), "Secret default/proxy", tc.words)
	}
}

const onlyForRKE2 = `
insecureRegistries: ["lab.test:5000"]
clientCertificates: [{registry: m.test, secret: {name: tls}}]
mirrors:
- {registry: quay.io, endpoints: [{url: "https://m.test"}], rewrite: {"^a/(.*)": "b/$1"}}
- {registry: registry.k8s.io}
`

func TestRKE2GetsRewritesItsEmbeddedRegistryAndTLSSettings(t *testing.T) {
	ca, err := testregistry.NewCA()
	must(t, err)
	certificate, key, err := ca.IssuePEM()
	must(t, err)
	p := poolWith(t, onlyForRKE2)
	p.Provider = topology.RKE2
	must(t, Check(&topology.Cluster{}, p))
	k := keyringOf(t, p, secretOf("tls", map[string]string{"tls.crt": "\ufeff" + string(certificate), "tls.key": strings.ReplaceAll(string(key), "\n", "\r\n")}))
	stored, ok := Decode(k.Encode())
	equal(t, "the stored settings open", true, ok)
	equal(t, "registries.yaml", `mirrors:
  lab.test:5000:
    endpoint:
      - https://lab.test:5000
      - http://lab.test:5000
  quay.io:
    endpoint:
      - https://m.test
    rewrite:
      ^a/(.*): b/$1
  registry.k8s.io: {}
configs:
  lab.test:5000:
    tls:
      insecure_skip_verify: true
  m.test:
    tls:
      cert_file: /etc/rancher/rke2/latchkey/m.test.pem
      key_file: /etc/rancher/rke2/latchkey/m.test.pem
`, string(stored.Bundle(p).Previews["registries.yaml"].Content))

	var asked []string
	for _, way := range stored.Ways("quay.io/a/app:1", true) {
		asked = append(asked, way.Host+" "+way.Rewritten("quay.io/a/app:1"))
	}
	equal(t, "what the registry check asks", []string{"m.test quay.io/b/app:1", "quay.io quay.io/a/app:1"}, asked)
}

func TestKubeadmRefusesRKE2sMirrorsByName(t *testing.T) {
	refused(t, Check(&topology.Cluster{}, poolWith(t, onlyForRKE2)), "mirrors[0].rewrite works only on RKE2")
	refused(t, Check(&topology.Cluster{}, poolWith(t, "mirrors: [{registry: docker.io}]")), "mirrors[0].endpoints is empty", "only RKE2")
}

func TestTheSystemsOwnPullsGetTheLoginThatCoversTheirRepository(t *testing.T) {
	const logins = "r.test=host r.test/k8s=path *.eu.test=glob"
	for _, tc := range []struct{ kind, spec, host, user string }{
		{"KubeadmControlPlane", `{"kubeadmConfigSpec":{"clusterConfiguration":{"imageRepository":"r.test/k8s"}}}`, "r.test", "path"},
		{"KubeadmControlPlane", `{"kubeadmConfigSpec":{"clusterConfiguration":{"imageRepository":"a.eu.test/k8s"}}}`, "a.eu.test", "glob"},
		{"KubeadmControlPlane", `{}`, "r.test", "host"},
		{"RKE2ControlPlane", `{"agentConfig":{"systemDefaultRegistry":"b.eu.test"}}`, "b.eu.test", "glob"},
	} {
		p := poolWith(t, onePullSecret)
		p.Kind = topology.ControlPlane
		must(t, p.SetTemplates(nil, topology.NewObject([]byte(`{"apiVersion":"controlplane.cluster.x-k8s.io/v1beta2","kind":"`+tc.kind+`","spec":`+tc.spec+`}`)), nil))
		_, onNode := bundleOf(t, p, pullSecret(t, "pull", logins))
		equal(t, "containerd's login for "+tc.spec, tc.user, onNode.containerd[tc.host].Username)
	}
}

func TestAUsersSpellingStandsBesideTheCanonicalOne(t *testing.T) {
	b, _ := bundleOf(t, poolWith(t, onePullSecret), secretWith("pull", corev1.DockerConfigJsonKey,
		`{"auths":{"registry.hub.docker.com":{"auth":"YTpi"},"https://Mixed.test/Team":{"auth":"YTpi"},"empty.test":{}}}`))
	for _, key := range []string{"docker.io", "registry.hub.docker.com", "mixed.test/Team", "Mixed.test/Team"} {
		equal(t, "config.json has "+key, true, bytes.Contains(b.Previews["config.json"].Content, []byte(`"`+key+`"`)))
	}
	equal(t, "a note names the empty entry", true, strings.Contains(strings.Join(b.Notes, " "), `"empty.test" in a pull Secret is empty`))
}

func TestAMirrorsLoginIsAHeaderOnlyWhereTheKubeletOffersNone(t *testing.T) {
	const mirrors = "mirrors: [{registry: '*', endpoints: [{url: 'https://m.test'}]}]\n"
	headers := func(variable string) map[string]bool {
		b, _ := bundleOf(t, poolWith(t, onePullSecret+variable), pullSecret(t, "pull", "m.test=mia"))
		found := map[string]bool{}
		for name, file := range b.Previews {
			if folder, ok := strings.CutSuffix(name, "/hosts.toml"); ok {
				found[folder] = bytes.Contains(file.Content, []byte("\nheader = {authorization = 'Basic "+encode("mia:"+marker+"mia")+"'}\n"))
				equal(t, "the masked file holds the login", false, bytes.Contains(file.Masked, []byte(encode("mia:"+marker+"mia"))))
			}
		}
		return found
	}
	equal(t, "the headers", map[string]bool{"_default": true, "m.test": false}, headers(mirrors))
	equal(t, "the headers beside a sandbox image there", map[string]bool{"_default": false}, headers(mirrors+"sandboxImage: m.test/pause:1"))
}

func TestACanaryProvesNothingAboutAProxyThatIsNotLoaded(t *testing.T) {
	secret := pullSecret(t, "pull", "r.test=a")
	before, after := keyringOf(t, poolWith(t, onePullSecret), secret), keyringOf(t, poolWith(t, onePullSecret+"proxy: {http: 'http://p.test'}"), secret)
	if questions, _ := after.Unloaded(before, "r.test/app:1"); len(questions) == 0 {
		t.Error("a pull that went the old way counts")
	}
}

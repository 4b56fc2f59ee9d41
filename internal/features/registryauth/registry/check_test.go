package registry

import (
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestAnUnusableSettingIsRefusedByItsPath(t *testing.T) {
	mirror := func(registry, endpoints string) string {
		return "mirrors: [{registry: '" + registry + "', endpoints: [" + endpoints + "]}]"
	}
	const good = "{url: 'https://m.test'}"
	for variable, words := range map[string]string{
		mirror("https://docker.io", good):                   "mirrors[0].registry is not a host",
		mirror("docker.io/library", good):                   "mirrors[0].registry is not a host",
		mirror("*.example.com", good):                       "mirrors[0].registry is not a host",
		mirror("..", good):                                  "mirrors[0].registry is not a host",
		mirror("dockerhub", good):                           "Docker Hub is docker.io",
		"mirrors: [{registry: docker.io, fallback: false}]": "endpoints is empty",
		"mirrors: [{registry: docker.io, rewrite: {'(': a}, endpoints: [" + good + "]}]": "not a regular expression",
		mirror("docker.io", "{url: m.test}"):                                             "endpoints[0].url is not a URL",
		mirror("docker.io", "{url: 'htps://m.test'}"):                                    "endpoints[0].url is not a URL",
		mirror("docker.io", "{url: 'https:/m.test'}"):                                    "no valid host",
		mirror("docker.io", "{url: 'https://m.test:0'}"):                                 "no valid host",
		mirror("docker.io", "{url: 'https://[::1]:5000'}"):                               "Use a DNS name",
		mirror("docker.io", good+", {url: 'https://a:"+marker+"@m.test'}"):               "endpoints[1].url holds a login",
		mirror("docker.io", "{url: 'https://m.test/?sig="+marker+"'}"):                   "has a query",
		mirror("docker.io", "{url: 'https://m.test/v2/hub'}"):                            "Set overridePath",
		mirror("docker.io", "{url: 'https://m.test/', overridePath: true}"):              "has no path",
		mirror("docker.io", good+", {url: 'https://m.test/v2/'}"):                        "repeats https://m.test",

		"mirrors: [{registry: docker.io, endpoints: [" + good + "]}, {registry: Index.docker.io, endpoints: [" + good + "]}]": `second entry for "docker.io"`,

		"certificateAuthorities: [{registry: '*', secret: {name: a}}]":                                       "certificateAuthorities[0].registry is not a host",
		"certificateAuthorities: [{registry: r.test}]":                                                       "exactly one of secret and configMap",
		"insecureRegistries: ['http://r.test']":                                                              "insecureRegistries[0] is not a host",
		"clientCertificates: [{registry: '*', secret: {name: a}}]":                                           "clientCertificates[0].registry is not a host",
		"clientCertificates: [{registry: r.test, secret: {name: a}}, {registry: R.test, secret: {name: b}}]": "second entry",
		"proxy: {}": "neither http nor https",
		"proxy: {https: 'http://a:" + marker + "@p.test'}":           "proxy.https holds a login",
		"proxy: {http: 'p.test:3128'}":                               "proxy.http is not a proxy's URL",
		"proxy: {http: 'http://p.test/path'}":                        "proxy.http is not a proxy's URL",
		"proxy: {http: 'http://p.test', noProxy: ['a.test,b.test']}": "noProxy[0] is not one host",
		"proxy: {http: 'http://p.test', noProxy: ['10.*']}":          "noProxy[0] is not one host",
		"proxy: {http: 'http://p.test', noProxy: [10.9.0.0/99]}":     "noProxy[0] is not one host",
		"sandboxImage: https://r.test/pause:3":                       "sandboxImage is not an image",
		"sandboxImage: r.test/pause":                                 "no tag or digest",
	} {
		t.Run(variable, func(t *testing.T) {
			p := poolWith(t, variable)
			refused(t, Check(&topology.Cluster{}, p), `MachineDeployment "a"`, words)
			err := CheckSources(t.Context(), p.Variables.RegistryAuth, sourcesOf())
			refused(t, err, words)
			equal(t, "the reason", v1alpha1.TopologyInvalidReason, problem.As(err).Reason)
		})
	}
}

func TestATemplateThatWouldClashIsRefusedByName(t *testing.T) {
	const noFallback = "{registry: docker.io, fallback: false, endpoints: [{url: 'https://m.test'}]}"
	for _, tc := range []struct{ name, kind, spec, managedBy, variable, words string }{
		{name: "a plain RKE2 template", kind: "RKE2ConfigTemplate", spec: "{}"},
		{name: "an empty privateRegistriesConfig", kind: "RKE2ConfigTemplate", spec: "{privateRegistriesConfig: {mirrors: {}}}"},
		{name: "kubeadm's own config.json, which is merged", kind: "KubeadmConfigTemplate", spec: "{files: [{path: /var/lib/kubelet/config.json}]}"},
		{
			name: "privateRegistriesConfig", kind: "RKE2ControlPlaneTemplate", words: "RKE2ControlPlaneTemplate t sets privateRegistriesConfig",
			spec: "{privateRegistriesConfig: {mirrors: {docker.io: {endpoint: [a]}}}}",
		},
		{
			name: "privateRegistriesConfig, with live delivery", kind: "RKE2ConfigTemplate", variable: "delivery: Live", words: "privateRegistriesConfig",
			spec: "{privateRegistriesConfig: {configs: {r.test: {authSecret: {name: a}}}}}",
		},
		{name: "privateRegistriesConfig, out of scope", kind: "RKE2ConfigTemplate", variable: "nodes: Windows", spec: "{privateRegistriesConfig: {configs: {r.test: {}}}}"},
		{name: "a file at our path", kind: "RKE2ConfigTemplate", spec: "{files: [{path: /etc/rancher//rke2/registries.yaml}]}", words: "already writes /etc/rancher/rke2/registries.yaml"},
		{
			name: "fallback that RKE2 cannot express", kind: "RKE2ConfigTemplate", spec: "{}", words: "the same fallback",
			variable: "mirrors: [" + noFallback + ", {registry: '*', endpoints: [{url: 'https://m.test'}]}]",
		},
		{name: "AKS", kind: "KubeadmConfigTemplate", spec: "{}", managedBy: "AKS", variable: "delivery: Live", words: "because AKS sets them up"},
		{name: "an unknown provider", kind: "TalosConfigTemplate", spec: "{}", variable: "delivery: Live", words: "TalosConfigTemplate t"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			raw, err := yaml.YAMLToJSON([]byte("{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: " + tc.kind +
				", metadata: {name: t}, spec: {template: {spec: " + tc.spec + "}}}"))
			must(t, err)
			p := poolWith(t, tc.variable)
			must(t, p.SetTemplates(topology.NewObject([]byte("{}")), topology.NewObject(raw), func(*topology.Object) topology.Traits {
				return topology.Traits{ManagedBy: tc.managedBy}
			}))
			if err := Check(&topology.Cluster{Version: "v1.28.0+rke2r1"}, p); tc.words == "" {
				must(t, err)
			} else {
				refused(t, err, tc.words)
			}
		})
	}
}

func TestAnRKE2WhoseWindowsAgentIgnoresLoginsIsRefused(t *testing.T) {
	for version, needed := range map[string]string{
		"v1.28.15+rke2r1": "v1.29.14",
		"v1.29.13+rke2r1": "v1.29.14", "v1.29.14+rke2r1": "",
		"v1.30.9+rke2r1": "v1.30.10", "v1.30.10+rke2r1": "",
		"v1.31.5+rke2r1": "v1.31.6", "v1.31.6-rc1+rke2r1": "",
		"v1.32.1+rke2r1": "v1.32.2", "v1.32.2+rke2r1": "",
		"v1.33.0+rke2r1": "",
	} {
		c := &topology.Cluster{
			Version:      version,
			Variables:    poolWith(t, onePullSecret).Variables,
			ControlPlane: topology.NewObject([]byte(`{"apiVersion":"controlplane.cluster.x-k8s.io/v1beta1","kind":"RKE2ControlPlane"}`)),
		}
		p := c.ExternalWindows()
		p.Version = "v1.28.0+rke2r1"
		if err := Check(c, p); needed == "" {
			must(t, err)
		} else {
			refused(t, err, "Windows nodes without a Machine", version, needed)
		}
	}
}

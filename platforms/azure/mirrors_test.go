package azure_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestWhichMirrorsTheIdentityServes(t *testing.T) {
	const acr, listed = "hosts: [a.azurecr.io], withoutLogin: [a.azurecr.io]", "registries: [a.azurecr.io, b.azurecr.io, c.azurecr.io]"
	for name, c := range map[string]struct{ fields, mirrors, served, note string }{
		"two registries":       {"", "{registry: docker.io, " + acr + "}, {registry: quay.io, " + acr + "}", "docker.io quay.io", ""},
		"a pull Secret has it": {"", "{registry: docker.io, hosts: [a.azurecr.io], fallback: true}", "", ""},
		"another kind of host": {"", "{registry: docker.io, hosts: [m.io], withoutLogin: [m.io]}", "", ""},
		"a fallback":           {"", "{registry: docker.io, fallback: true, " + acr + "}", "", "Set fallback: false"},
		"every registry":       {"", "{registry: '*', " + acr + "}", "", "only by name"},
		"a port":               {"", "{registry: 'r.io:5000', " + acr + "}", "", "with a port"},
		"a second host":        {"", "{registry: docker.io, hosts: [a.azurecr.io, m.io], withoutLogin: [a.azurecr.io]}", "", "its other endpoints"},
		"an endpoint on RKE2":  {"", "{registry: r.io, forcedFallback: true, " + acr + "}", "", "Remove that endpoint"},
		"two faults":           {"", "{registry: 'r.io:5000', fallback: true, " + acr + "}", "", "Leave out the port. Also, the registry itself"},
		"plain HTTP":           {"", "{registry: docker.io, unverified: true, " + acr + "}", "", "verified TLS"},
		"an ACR that is not listed": {
			"registries: [b.azurecr.io]", "{registry: docker.io, " + acr + "}", "", "List it in acrPull.registries",
		},
		"a prefix": {"", "{registry: r.io, " + acr + "}, {registry: r.io.cn, " + acr + "}", "r.io.cn", `confuse it with "r.io.cn"`},
		"one exemption among three": {
			listed, "{registry: '*', hosts: [m.io]}, {registry: b.azurecr.io, hosts: [b.azurecr.io]}", "", "token of acrPull for a.azurecr.io, c.azurecr.io,",
		},
		"an exemption, and no list": {"", "{registry: '*', hosts: [m.io]}, {registry: b.azurecr.io, hosts: [b.azurecr.io]}", "", "every ACR that has no mirror entry"},
		"all are exempt":            {"registries: [b.azurecr.io]", "{registry: '*', hosts: [m.io]}, {registry: b.azurecr.io, hosts: [b.azurecr.io]}", "", ""},
		"an ACR with a mirror":      {"", "{registry: b.azurecr.io, hosts: [m.io]}", "", "token of acrPull for b.azurecr.io,"},
	} {
		t.Run(name, func(t *testing.T) {
			var mirrors []topology.Mirror
			if err := yaml.Unmarshal([]byte("["+c.mirrors+"]"), &mirrors); err != nil {
				t.Fatal(err)
			}
			cluster := oneWorker(pullWith(c.fields), "Linux").read(t).Cluster
			served, notes := azure.Platform{}.Identity(cluster, cluster.Pool(topology.MachineDeployment, "a")).Mirrors(mirrors)
			if got := strings.Join(slices.Sorted(maps.Keys(served)), " "); got != c.served || (len(notes) == 0) != (c.note == "") || !strings.Contains(strings.Join(notes, " "), c.note) {
				t.Errorf("it serves %q, with the notes %q", got, notes)
			}
			served, notes = azure.Platform{}.Identity(cluster, cluster.Pool(topology.ControlPlane, topology.ControlPlaneName)).Mirrors(mirrors)
			if len(served) > 0 || c.served != "" && !strings.Contains(notes[0], "the control plane has no identity") {
				t.Errorf("on the control plane it serves %v, with the notes %q", served, notes)
			}
		})
	}
}

func TestOurProviderGoesWhereTheClassHasItsOwn(t *testing.T) {
	const flag = "image-credential-provider-"
	join := func(args string) string {
		return "{joinConfiguration: {nodeRegistration: {kubeletExtraArgs: " + args + "}}}"
	}
	for name, c := range map[string]struct {
		os              string
		bootstrap       template
		config, program string
		added           int
	}{
		"both flags": {
			"Linux", kubeadm(join("[{name: " + flag + "config, value: /own.yaml}, {name: " + flag + "bin-dir, value: /own/}]")), "/own.yaml", "/own/acr-by-latchkey", 0,
		},
		"CAPZ's Windows flags": {
			"Windows", bootstrap("KubeadmConfig", "v1beta1", join("{"+flag+"config: /var/lib/kubelet/own.yaml, "+flag+"bin-dir: /var/lib/kubelet/credential-provider}")),
			"C:/var/lib/kubelet/own.yaml", "C:/var/lib/kubelet/credential-provider/acr-by-latchkey.exe", 0,
		},
		"a folder alone": {"Linux", kubeadm(join("[{name: " + flag + "bin-dir, value: /own}]")), "/etc/latchkey/credential-provider.yaml", "/own/acr-by-latchkey", 1},
		"flags in a file": {
			"Linux", kubeadm(`{files: [{path: /etc/default/kubelet, content: "ARGS=\"--` + flag + `config=/x --` + flag + `bin-dir /y\"\nB=1"}]}`), "/x", "/y/acr-by-latchkey", 0,
		},
		"a comment, and a path in quotes": {
			"Linux", kubeadm(`{preKubeadmCommands: ["# was --` + flag + `config=/old", "echo --` + flag + `bin-dir='/y'"]}`), "/etc/latchkey/credential-provider.yaml", "/y/acr-by-latchkey", 1,
		},
		"the config that RKE2 finds by itself": {
			"Linux", bootstrap("RKE2Config", "v1beta1", "{files: [{path: /var/lib/rancher/credentialprovider/config.yaml}]}"),
			"/var/lib/rancher/credentialprovider/config.yaml", "/var/lib/rancher/credentialprovider/bin/acr-by-latchkey", 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := vmCluster(pull, worker(machine(c.os), c.bootstrap))
			key, b := build(t, cluster.read(t).Cluster)
			if last := b.Records[len(b.Records)-1]; last.Kind != node.ProviderRecord || last.Fields[0] != c.config || last.Fields[1] != c.program {
				t.Errorf("the last record is %q", last)
			}
			spec := c.bootstrap.spec
			if patched := cluster.patched(t)["a/bootstrap"]; patched != nil {
				spec = patched.Spec().String()
			}
			if added := strings.Count(spec, flag) - strings.Count(c.bootstrap.spec, flag); added != c.added {
				t.Errorf("%d flags were added: %s", added, spec)
			}
			// The controller sees the patched template, and must fill the key that the patch names.
			c.bootstrap.spec = spec
			if again, _ := build(t, vmCluster(pull, worker(machine(c.os), c.bootstrap)).read(t).Cluster); again != key {
				t.Errorf("the key is %s for the class's template, and %s for the patched one", key, again)
			}
		})
	}
}

func TestFieldsThatDoNothingOnAKSAreNamed(t *testing.T) {
	c := aksCluster(managed(""), acrPull(pullWith("registries: [a.azurecr.io], tenantID: 11111111-1111-1111-1111-111111111111")), nil).read(t).Cluster
	if got := strings.Join(azure.Platform{}.Warnings(c), " "); !strings.Contains(got, "registries does nothing") || !strings.Contains(got, "tenantID does nothing") {
		t.Errorf("the warnings are %q", got)
	}
}

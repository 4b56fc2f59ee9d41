//go:build linux

package linux_test

import (
	"os"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/wish"
)

const (
	providerProgram = "/var/lib/kubelet/credential-provider/acr-credential-provider"
	providerConfig  = "/etc/latchkey/credential-provider.yaml"
	hubHosts        = hostsDir + "/docker.io/hosts.toml"
	ownName         = "acr-credential-provider"
	mirrorsName     = "acr-by-latchkey-mirrors"
)

func withIdentity(mirrors ...v1alpha1.Mirror) wish.Wish {
	return wish.Wish{RegistryAuth: v1alpha1.RegistryAuth{Mirrors: mirrors}, ACRPull: &v1alpha1.ACRPull{IdentityID: wish.Identity}}
}

func newAzureNode(t *testing.T) *scratch {
	t.Helper()
	s := newPlainNode(t)
	s.write(providerProgram, "")
	s.must(os.Chmod(s.root+providerProgram, 0o755))
	return s
}

func TestAClassKeepsItsProvidersHoweverItWritesThem(t *testing.T) {
	t.Parallel()
	for name, content := range wish.ProviderConfigs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, w := newAzureNode(t), withIdentity(wish.ACRMirror("docker.io"))
			w.ClassProviders = "/class/config.yaml"
			s.write(w.ClassProviders, content)
			s.install(w.Bundle(t), w.ProviderBundle(t, false).Encode())
			s.equal("providers", []string{"acr-by-latchkey", mirrorsName, "own"}, wish.Providers(t, s.read(w.ClassProviders)))
			before := s.files()
			s.install(w.Bundle(t), w.ProviderBundle(t, false).Encode())
			s.equal("files after a second run", before, s.files())
			s.equal("the programs", true, s.has("/class/bin/acr-by-latchkey") && s.has("/class/bin/"+mirrorsName))
		})
	}

	s, w := newAzureNode(t), withIdentity()
	w.ClassProviders = "/class/configs"
	s.write("/class/configs/own.yaml", "the class's own")
	s.install(w.ProviderBundle(t, false).Encode())
	s.equal("providers in a folder", []string{"acr-by-latchkey"}, wish.Providers(t, s.read("/class/configs/00-latchkey.yaml")))
	w.ClassProviders = "/class/configs/own.yaml"
	s.refuse("has no list of providers", w.ProviderBundle(t, false).Encode())
}

func TestAMirrorAndItsMappingChangeTogetherOrNotAtAll(t *testing.T) {
	t.Parallel()
	const restart = "--live --restart-containerd"
	s, plain, mapped := newAzureNode(t), withIdentity(v1alpha1.Mirror{Registry: "docker.io", Endpoints: []v1alpha1.MirrorEndpoint{{URL: "https://old.example.com"}}}), withIdentity(wish.ACRMirror("docker.io"))
	s.install(plain.Bundle(t), plain.ProviderBundle(t, false).Encode())
	s.write("/etc/kubernetes/kubelet.conf", "")
	want := func(host string, providers ...string) {
		t.Helper()
		s.equal("providers", providers, wish.Providers(t, s.read(providerConfig)))
		if hosts := s.read(hubHosts); !strings.Contains(hosts, host) || strings.Count(hosts, "[host.") != 1 {
			t.Errorf("want only %s in:\n%s", host, hosts)
		}
	}
	provider, starts := mapped.ProviderBundle(t, true).Encode(), len(s.restarts())
	mapped.Logins = map[string]string{private: "ann:" + marker}
	for range 2 {
		s.expect(pending, "--live", mapped.Bundle(t), provider)
		want("old.example.com", ownName)
	}
	s.equal("the rest of the revision", "ann:"+marker, s.kubeletLogins()[private])
	s.equal("restarts", starts, len(s.restarts()))

	s.expect("latchkey: done", restart, mapped.Bundle(t), provider)
	want("contoso.azurecr.io", mirrorsName, ownName)
	s.equal("restarts", []string{"containerd", "kubelet"}, s.restarts()[starts:])
	s.expect("latchkey: done", restart, mapped.Bundle(t), provider)
	s.equal("restarts", starts+2, len(s.restarts()))

	plain.Logins = mapped.Logins
	s.expect(pending, "--live", plain.Bundle(t))
	want("contoso.azurecr.io", mirrorsName, ownName)
	s.expect("latchkey: done", restart, plain.Bundle(t))
	want("old.example.com", ownName)
}

func TestARunningNodeTakesTheProvidersFilesOnlyForItsOwnIdentity(t *testing.T) {
	t.Parallel()
	s, w := newAzureNode(t), withIdentity(wish.ACRMirror("docker.io"))
	s.expect(pending, "--live --restart-containerd", w.Bundle(t), w.ProviderBundle(t, true).Encode())
	s.equal("a node that was built without it has the mirror or the config", false, s.has(hubHosts) || s.has(providerConfig))

	s.install(w.Bundle(t), w.ProviderBundle(t, false).Encode())
	s.write("/etc/kubernetes/kubelet.conf", "")
	before := s.files()
	w.ACRPull = &v1alpha1.ACRPull{IdentityID: wish.Identity + "2", Registries: []string{"contoso.azurecr.io"}}
	s.expect("latchkey: done", "--live", w.ProviderBundle(t, true).Encode())
	s.equal("files after another identity's bundle", before, s.files())

	w.ACRPull.IdentityID = wish.Identity
	s.expect(pending, "--live", w.ProviderBundle(t, true).Encode())
	s.equal("the config still has every ACR", false, strings.Contains(s.read(providerConfig), "*.azurecr.io"))
	s.equal("providers", []string{mirrorsName, ownName}, wish.Providers(t, s.read(providerConfig)))
}

func TestAHeldMirrorLeavesTheLatestInPlace(t *testing.T) {
	t.Parallel()
	s, mapped := newAzureNode(t), withIdentity(wish.ACRMirror("docker.io"))
	s.install(mapped.Bundle(t), mapped.ProviderBundle(t, false).Encode())
	s.write("/etc/kubernetes/kubelet.conf", "")
	for _, url := range []string{"https://old.example.com", "https://new.example.com"} {
		s.expect("latchkey: done", "--live --restart-containerd", withIdentity(v1alpha1.Mirror{Registry: "docker.io", Endpoints: []v1alpha1.MirrorEndpoint{{URL: url}}}).Bundle(t))
	}
	latest := s.read(hubHosts)
	s.expect(pending, "--live", mapped.Bundle(t))
	s.equal("hosts.toml", latest, s.read(hubHosts))
}

func TestACacheOnTheNodeIsNotOfferedTheToken(t *testing.T) {
	t.Parallel()
	s, w := newAzureNode(t), withIdentity(wish.ACRMirror("docker.io"))
	s.write(hubHosts, "[host.'http://127.0.0.1:30020']\ncapabilities = ['pull']\n")
	s.install(w.Bundle(t), w.ProviderBundle(t, false).Encode())
	if hosts := s.read(hubHosts); strings.Contains(hosts, "30020") || !strings.Contains(hosts, "contoso") {
		t.Errorf("hosts.toml is:\n%s", hosts)
	}
}

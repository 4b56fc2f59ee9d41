package windows_test

import (
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/windowsruntime"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/wish"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	providerProgram = "C:/var/lib/kubelet/credential-provider/acr-credential-provider.exe"
	providerConfig  = node.WindowsDir + "/credential-provider.yaml"
	ownName         = "acr-credential-provider.exe"
	mirrorsName     = "acr-by-latchkey-mirrors.exe"
)

// fakeProvider answers a request with its second argument as the user.
const fakeProvider = `#!/bin/sh
grep -q '^{.*"image":"[a-z]' && [ -f "$1" ] || exit 1
echo '{"auth":{"*.azurecr.*":{"username":"","password":""},"host":{"username":"'"${2:-direct}"'","password":"` + secretMark + `"}}}'
`

func withIdentity(mirrors ...v1alpha1.Mirror) wish.Wish {
	return wish.Wish{RegistryAuth: v1alpha1.RegistryAuth{Mirrors: mirrors}, ACRPull: &v1alpha1.ACRPull{IdentityID: wish.Identity}, OS: topology.Windows}
}

func newAzureMachine(t *testing.T) *machine {
	t.Helper()
	m := newMachine(t, "2.1.4", imageConfig)
	m.write(providerProgram, fakeProvider)
	return m
}

func granted(t *testing.T, w wish.Wish) *node.Bundle {
	t.Helper()
	b, err := node.ParseBundle(w.Bundle(t))
	must(t, err)
	return b
}

func TestAClassKeepsItsProvidersHoweverItWritesThem(t *testing.T) {
	t.Parallel()
	m, w := newAzureMachine(t), withIdentity(wish.ACRMirror("docker.io"))
	w.ClassProviders = "/class/config.yaml"
	for name, content := range wish.ProviderConfigs {
		m.write(w.ClassProviders, content)
		m.bootstrap(granted(t, w), w.ProviderBundle(t, false))
		equal(t, name, []string{"acr-by-latchkey.exe", mirrorsName, "own"}, wish.Providers(t, m.read(w.ClassProviders)))
		m.wantRest(granted(t, w), w.ProviderBundle(t, false))
	}
	equal(t, "the program", fakeProvider, m.read("/class/bin/"+mirrorsName))
	m.write(w.ClassProviders, "something else")
	m.wantRefusal(w.ProviderBundle(t, false), "has no list of providers")
}

func TestAMirrorAndItsMappingChangeTogetherOrNotAtAll(t *testing.T) {
	t.Parallel()
	m, plain, mapped := newAzureMachine(t), withIdentity(), withIdentity(wish.ACRMirror("docker.io"))
	want := func(mirror bool, providers ...string) {
		t.Helper()
		equal(t, "providers", providers, wish.Providers(t, m.read(providerConfig)))
		equal(t, "the node has the mirror", mirror, m.has(hostsFolder+"/docker.io/hosts.toml"))
	}
	m.wantEnd(m.install("-Live -RestartContainerd", granted(t, mapped), mapped.ProviderBundle(t, true)), pending)
	equal(t, "a node that was built without the identity has the config", false, m.has(providerConfig))

	m.bootstrap(granted(t, plain), plain.ProviderBundle(t, false))
	for range 2 {
		m.wantEnd(m.install("-Live", granted(t, mapped), mapped.ProviderBundle(t, true)), pending)
		want(false, ownName)
	}
	m.wantEnd(m.install("-Live -RestartContainerd", granted(t, mapped), mapped.ProviderBundle(t, true)), done)
	m.wantRestart()
	want(true, mirrorsName, ownName)
	m.wantEnd(m.install("-Live -RestartContainerd", granted(t, mapped), mapped.ProviderBundle(t, true)), done)
	m.wantChanges()

	m.wantEnd(m.install("-Live", granted(t, plain)), pending)
	want(true, mirrorsName, ownName)
	m.wantEnd(m.install("-Live -RestartContainerd", granted(t, plain)), done)
	m.wantRestart()
	want(false, ownName)

	plain.ACRPull.Registries = []string{"contoso.azurecr.io"}
	m.wantEnd(m.install("-Live", granted(t, plain), plain.ProviderBundle(t, true)), pending)
	equal(t, "the config still has every ACR", false, strings.Contains(m.read(providerConfig), "*.azurecr.io"))
}

func TestTheSandboxImageAndPrePullsGetTheProvidersLogin(t *testing.T) {
	t.Parallel()
	m, w := newAzureMachine(t), withIdentity(wish.ACRMirror("docker.io"))
	w.SandboxImage = "pause:3"
	_, pool := w.Pool()
	pool.Variables.WindowsRuntime = &v1alpha1.WindowsRuntime{PrePullImages: []v1alpha1.PrePullImage{{Image: "contoso.azurecr.io/a:1"}, {Image: "b"}, {Image: origin + "/c:1"}}}
	part, _ := windowsruntime.Part(pool)
	runtime, err := part.Build(t.Context(), nil)
	must(t, err)
	m.write("C:/Program Files/containerd/ctr.exe", "#!/bin/sh\necho \"$@\" >'"+m.path("/labelled")+"'\n")

	m.bootstrap(granted(t, w), runtime, w.ProviderBundle(t, false))
	const mapped = " --registry-mirror=docker.io:contoso.azurecr.io:" + secretMark
	equal(t, "pulls", []string{"docker.io/library/pause:3" + mapped, "contoso.azurecr.io/a:1 direct:" + secretMark, "docker.io/library/b:latest" + mapped, origin + "/c:1 "}, m.cri.attempts())
	if got := m.read("/labelled"); !strings.HasSuffix(got, "images label docker.io/library/pause:3 io.cri-containerd.pinned=pinned\n") {
		t.Errorf("ctr got %s", got)
	}
}

func TestACacheOnTheNodeIsNotOfferedTheToken(t *testing.T) {
	t.Parallel()
	const file = hostsFolder + "/docker.io/hosts.toml"
	m, w := newAzureMachine(t), withIdentity(wish.ACRMirror("docker.io"))
	m.write(file, "[host.'http://127.0.0.1:30020']\ncapabilities = ['pull']\n")
	m.bootstrap(granted(t, w), w.ProviderBundle(t, false))
	if hosts := m.read(file); strings.Contains(hosts, "30020") || !strings.Contains(hosts, "contoso") {
		t.Errorf("hosts.toml is:\n%s", hosts)
	}
}

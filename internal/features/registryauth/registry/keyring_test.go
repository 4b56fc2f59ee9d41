package registry

import (
	"fmt"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestANodeChoosesAsTheKubeletDoes(t *testing.T) {
	secret := pullSecret(t, "pull", `r.example.com=host r.example.com/team=team r.example.com/ops/=ops r.example.com:5000=port
		*.example.com=glob app*.test=prefix path.test/only=only https://index.docker.io/v1/=old docker.io=hub docker.io/library=library`)
	p := poolWith(t, onePullSecret)
	k := keyringOf(t, p, secret)
	_, onNode := bundleOf(t, p, secret)
	for image, want := range map[string]string{
		"r.example.com/a:1":        "host",
		"r.example.com/team/a":     "team",
		"r.example.com/teams/a":    "team",
		"r.example.com/ops/a":      "ops",
		"r.example.com/opsx/a":     "host",
		"r.example.com:5000/team":  "port",
		"r.example.com:5001/a":     "",
		"other.example.com/a":      "glob",
		"other.example.com:5000/a": "",
		"a.b.example.com/a":        "",
		"example.com/a":            "",
		"app1.test/a":              "prefix",
		"path.test/only/a":         "only",
		"path.test/other":          "",
		"team/a":                   "hub",
		"index.docker.io/team/a":   "hub",
		"busybox":                  "library",
		"not an image":             "",
	} {
		got, ok := k.Lookup(image)
		equal(t, "the keyring's user for "+image, want, got.Username)
		equal(t, "a login was found for "+image, want != "", ok)
		got, _ = onNode.Lookup(image)
		equal(t, "the node's user for "+image, want, got.Username)
	}
}

func TestALaterSecretWinsOnTheNodesThatItIsFor(t *testing.T) {
	for _, tc := range []struct {
		kind topology.PoolKind
		os   topology.OS
		want string
	}{
		{topology.ControlPlane, topology.Linux, "all"},
		{topology.MachinePool, topology.Linux, "workers"},
		{topology.External, topology.Windows, "windows"},
	} {
		p := poolWith(t, "pullSecrets: [{name: a}, {name: b, nodes: Workers}, {name: c, nodes: Windows}]")
		p.Kind, p.OS = tc.kind, tc.os
		b, onNode := bundleOf(t, p,
			pullSecret(t, "a", "r.test=all first.test=first"), pullSecret(t, "b", "https://r.test/v1/=workers"), pullSecret(t, "c", "R.test=windows"))
		got, _ := onNode.Lookup("r.test/a")
		equal(t, "the user", tc.want, got.Username)
		got, _ = onNode.Lookup("first.test/a")
		equal(t, "the user that only the first Secret has", "first", got.Username)
		equal(t, "the path is a Windows one", tc.os == topology.Windows, b.Records[0].Fields[0] == "C:/var/lib/kubelet/config.json")
	}
}

func TestAPoolOutOfScopeGetsNothing(t *testing.T) {
	p := poolWith(t, onePullSecret+"nodes: Windows")
	_, ok := Part(p)
	equal(t, "the pool has a bundle", false, ok)
	equal(t, "the pull secret", "{\n  \"auths\": {}\n}\n", string(keyringOf(t, p).DockerConfig()))

	b, _ := bundleOf(t, poolWith(t, ""))
	equal(t, "the records of an empty variable", 0, len(b.Records))
}

const hubMirror = "mirrors: [{registry: docker.io, endpoints: [{url: 'https://m.test/v2/hub', overridePath: true}]}]\n"

func TestEachLoginGoesWhereItWorksOrGetsANote(t *testing.T) {
	for _, tc := range []struct {
		name, variable, logins string
		// kubelet and containerd list key=user, and notes a part of each note.
		kubelet, containerd string
		notes               []string
	}{
		{name: "a host goes to both", logins: "r.test=a docker.io=hub", kubelet: "r.test=a docker.io=hub", containerd: "r.test=a registry-1.docker.io=hub"},
		{
			name: "paths, globs and IPv6 go to the kubelet", logins: "r.test=a r.test/x=b p.test/x=c *.test=d [::1]:5000=e",
			kubelet: "r.test=a r.test/x=b p.test/x=c *.test=d [::1]:5000=e", containerd: "r.test=a p.test=d",
			notes: []string{`"*.test", "[::1]:5000", "p.test/x", "r.test/x" will serve pod images only`},
		},
		{
			name: "the sandbox image gets the login of its path", variable: "sandboxImage: r.test/infra/pause:3", logins: "r.test=a r.test/infra=b",
			kubelet: "r.test=a r.test/infra=b", containerd: "r.test=b", notes: []string{`"r.test" will serve pod images only`},
		},
		{name: "an identity token goes to containerd", logins: "r.test=token", containerd: "r.test=token"},
		{
			name: "a glob hides an identity token", logins: "r.test=token *.test=a", kubelet: "*.test=a", containerd: "r.test=token",
			notes: []string{`in place of "r.test"`, `"*.test" will serve pod images only`},
		},
		{
			name: "a mirrored registry is kept from the kubelet", variable: hubMirror, logins: "index.docker.io=hub m.test=m r.test=a",
			kubelet: "m.test=m r.test=a", containerd: "registry-1.docker.io=hub m.test=m r.test=a",
		},
		{
			name: "a mirror gets the login of its path", variable: hubMirror, logins: "m.test/hub=m m.test/other=o",
			kubelet: "m.test/hub=m m.test/other=o", containerd: "m.test=m", notes: []string{`"m.test/other" will serve pod images only`},
		},
		{
			name: "a glob that covers a mirrored registry is kept from the kubelet", variable: hubMirror, logins: "*.io=a",
			containerd: "registry-1.docker.io=a", notes: []string{`"*.io" only for the hosts`},
		},
		{
			name: "a mirrored registry has room for one path", variable: hubMirror, logins: "docker.io/a=a docker.io/b=b",
			containerd: "registry-1.docker.io=a", notes: []string{`do not use the login for "docker.io/b"`, `"docker.io/a" will serve the whole host`},
		},
		{
			name:     "a mirror for all registries takes all but its own and those that name themselves",
			variable: "mirrors: [{registry: '*', endpoints: [{url: 'https://m.test'}]}, {registry: own.test, endpoints: [{url: 'https://own.test'}]}]",
			logins:   "r.test=a m.test=m own.test=o", kubelet: "m.test=m own.test=o", containerd: "r.test=a m.test=m own.test=o",
		},
		{
			name:     "two mirrors on one host share a login",
			variable: "mirrors: [{registry: r.test, endpoints: [{url: 'http://m.test/v2/a', overridePath: true}, {url: 'https://m.test/v2/b', overridePath: true}]}]",
			logins:   "m.test/a=a m.test/b=b", kubelet: "m.test/a=a m.test/b=b", containerd: "m.test=a",
			notes: []string{`"http://m.test/v2/a" gets its password over plain HTTP`, `"m.test/b" will serve pod`, `"https://m.test/v2/b" will get another`},
		},
		{
			name: "two spellings of one host", logins: "r.test=a https://r.test/=b", kubelet: "r.test=a", containerd: "r.test=a",
			notes: []string{`several spellings of "r.test"`},
		},
		{
			name: "a CA for another port", variable: "certificateAuthorities: [{registry: r.test, secret: {name: ca}}]", logins: "r.test:5000=a",
			kubelet: "r.test:5000=a", containerd: "r.test:5000=a", notes: []string{`"r.test" may be misspelt`},
		},
		{
			name: "live delivery of what only containerd reads", variable: hubMirror + "delivery: Live", logins: "docker.io=hub r.test=a",
			kubelet: "r.test=a", containerd: "registry-1.docker.io=hub r.test=a", notes: []string{`"docker.io" reaches only containerd`},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			b, onNode := bundleOf(t, poolWith(t, onePullSecret+tc.variable), pullSecret(t, "pull", tc.logins), secretWith("ca", "ca.crt", newCA(t)))
			kubelet, containerd := map[string]string{}, map[string]string{}
			for _, e := range onNode.kubelet {
				kubelet[e.scope.String()] = userOf(e.login)
			}
			for host, login := range onNode.containerd {
				containerd[host] = userOf(login)
			}
			equal(t, "the kubelet's logins", usersByKey(tc.kubelet), kubelet)
			equal(t, "containerd's logins", usersByKey(tc.containerd), containerd)
			if len(b.Notes) != len(tc.notes) {
				t.Fatalf("the notes are %q, want %q", b.Notes, tc.notes)
			}
			for i, note := range b.Notes {
				if !strings.Contains(note, tc.notes[i]) || strings.Contains(note, marker) {
					t.Errorf("note %d is %q, want one with %q and no secret", i, note, tc.notes[i])
				}
			}
		})
	}
}

func usersByKey(words string) map[string]string {
	users := map[string]string{}
	for _, word := range strings.Fields(words) {
		key, user, _ := strings.Cut(word, "=")
		users[key] = user
	}
	return users
}

func TestTheIdentityServesAMirrorAndTheSandboxImageOnlyWithoutALogin(t *testing.T) {
	const mirror = "mirrors: [{registry: docker.io, fallback: false, endpoints: [{url: 'https://a.azurecr.io'}]}]\n"
	for _, c := range []struct {
		variable, logins string
		mirror, sandbox  bool
	}{
		{mirror + "sandboxImage: 'pause:1'", "docker.io=hub", true, true},
		{mirror + "sandboxImage: 'a.azurecr.io/pause:1'", "*.azurecr.io=ann", false, false},
		{"sandboxImage: 'a.azurecr.io/pause:1'", "b.azurecr.io=ann", false, true},
		{"sandboxImage: 'a.azurecr.io/pause:1'\nmirrors: [{registry: '*', endpoints: [{url: 'https://m.io'}]}]", "", false, false},
	} {
		p := poolWith(t, onePullSecret+c.variable)
		p.Variables.ACRPull = &v1alpha1.ACRPull{}
		p.Identity = azure.Platform{}.Identity(&topology.Cluster{Infrastructure: &topology.Object{}, ControlPlane: &topology.Object{}}, p)
		k, _ := Decode(keyringOf(t, p, pullSecret(t, "pull", c.logins+" other.io=x")).Encode())
		if k.ByIdentity("app:1") != c.mirror || k.identity.Sandbox != c.sandbox {
			t.Errorf("%s with %s: got %+v", c.variable, c.logins, k.identity)
		}
	}
}

func TestEndpointsComeInContainerdsOrderWithTheirOwnLogins(t *testing.T) {
	ca := newCA(t)
	k := keyringOf(t, poolWith(t, onePullSecret+`
mirrors:
- {registry: docker.io, endpoints: [{url: "https://z.test/v2/hub/", overridePath: true}, {url: "http://M.test:80/cache"}]}
- {registry: "*", fallback: false, endpoints: [{url: "https://z.test/"}]}
certificateAuthorities: [{registry: z.test, secret: {name: ca}}]`),
		pullSecret(t, "pull", "docker.io=hub z.test=z"), secretWith("ca", "ca.crt", ca))

	z := &Login{Username: "z", Password: marker + "z"}
	equal(t, "Docker Hub's", []Endpoint{
		{URL: "https://z.test/v2/hub", Host: "z.test", Login: z, CA: []byte(ca)},
		{URL: "http://m.test:80/cache/v2", Host: "m.test:80"},
		{URL: "https://registry-1.docker.io/v2", Host: "registry-1.docker.io", Login: &Login{Username: "hub", Password: marker + "hub"}},
	}, k.Endpoints("index.docker.io"))
	equal(t, "another registry's", []Endpoint{{URL: "https://z.test/v2", Host: "z.test", Login: z, CA: []byte(ca)}}, k.Endpoints("quay.io"))
	equal(t, "mirrored", []bool{true, false}, []bool{k.Mirrored("quay.io"), k.Mirrored("z.test")})
	equal(t, "a printed login", "the login of z", fmt.Sprintf("%+v", *z))
}

func TestANewSandboxImageIsUnloadedUntilSomeWayHasVouchedForIt(t *testing.T) {
	with := func(image string) *Keyring {
		return keyringOf(t, poolWith(t, `{sandboxImage: "`+image+`", mirrors: [{registry: a.example.com, endpoints: [{url: "https://b.example.com"}]}]}`))
	}
	before, now := with("a.example.com/pause:1"), with("a.example.com/pause:2")
	questions := now.UnloadedSandbox(before, nil)
	equal(t, "questions, for the mirror and its fallback", 2, len(questions))
	equal(t, "questions once the fallback has it", 0, len(now.UnloadedSandbox(before, questions[1:])))
	equal(t, "questions about the image that containerd has", 0, len(now.UnloadedSandbox(now, nil)))
}

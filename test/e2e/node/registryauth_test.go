package node_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const privateSandboxImage = "infra.example.com/pause:3.10"

const everyRegistrySetting = `
pullSecrets: [{name: pull-secret}]
sandboxImage: ` + privateSandboxImage + `
mirrors:
- registry: origin.example.com
  endpoints: [{url: "https://mirror.example.com/v2/origin", overridePath: true}]
- registry: docker.io
  endpoints: [{url: "https://down.example.com"}, {url: "https://hub.example.com:8443"}]
  fallback: false
certificateAuthorities:
- {registry: "internal.example.com:5000", secret: {name: private-ca}}
- {registry: "hub.example.com:8443", secret: {name: private-ca}}
`

// optedOut is a pool whose bootstrap data has nothing of Latchkey's.
var optedOut = sandbox.Pool{Name: "plain", Replicas: 1, Overrides: sandbox.Variables{"registryAuth": "enabled: false"}}

// registries is a network with a registry for each way to pull that everyRegistrySetting sets up.
type registries struct {
	*site
	// byUser holds each registry under the name of the one user that it knows.
	byUser map[string]*testregistry.Registry
	// failures holds each image with what the kubelet says about it on a node without the settings.
	failures map[string]string
}

func newRegistries(t *testing.T, auth testregistry.Auth) *registries {
	t.Helper()
	r := &registries{site: newSharedSite(t), byUser: map[string]*testregistry.Registry{}}
	privateCA, err := testregistry.NewCA()
	must(t, err)
	logins := map[string]login{}
	add := func(user, host string, opts testregistry.Options, images ...string) {
		opts.Auth = auth
		r.byUser[user] = r.addRegistry(t, host, opts, images...)
		logins[host] = grant(r.byUser[user], user)
	}
	add("infra", "infra.example.com", testregistry.Options{})
	add("private", "private.example.com", testregistry.Options{}, "team/app:1")
	add("internal", "internal.example.com:5000", testregistry.Options{CA: privateCA}, "team/tool:1")
	add("origin", "origin.example.com", testregistry.Options{}, "only-at-origin:1")
	add("mirror", "mirror.example.com", testregistry.Options{APIRoot: "/v2/origin"}, "only-at-mirror:1")
	add("hub", "hub.example.com:8443", testregistry.Options{CA: privateCA}, "library/base:1")
	must(t, r.byUser["infra"].PushPause("pause:3.10"))
	r.failures = map[string]string{
		"private.example.com/team/app:1":        "authorization failed",
		"internal.example.com:5000/team/tool:1": "certificate signed by unknown authority",
		"origin.example.com/only-at-mirror:1":   "authorization failed",
		"origin.example.com/only-at-origin:1":   "authorization failed",
		"base:1":                                "no such host",
	}
	if auth == testregistry.Token {
		add("token", "token.example.com", testregistry.Options{}, "by-token:1")
		logins["token.example.com"] = login{IdentityToken: logins["token.example.com"].Password}
		r.failures["token.example.com/by-token:1"] = "authorization failed"
	}

	r.putLogins(t, logins)
	must(t, r.PutSecret(t.Context(), "private-ca", map[string]string{"ca.crt": string(privateCA.PEM())}))
	r.create(t, sandbox.Spec{
		Pools:     []sandbox.Pool{sandbox.Linux(1), optedOut},
		Variables: sandbox.Variables{"registryAuth": everyRegistrySetting},
	})
	return r
}

// wantAllPulls starts a node that has no sandbox image, so the first pull also needs the private one.
func (r *registries) wantAllPulls(t *testing.T, machine *sandbox.Node, image realnode.Options) *realnode.Node {
	t.Helper()
	image.NoSandboxImage = true
	n := r.bootCopy(t, machine, image)
	for name := range r.failures {
		wantPull(t, n, name)
	}
	if images := n.MustRun("ctr", "--namespace=k8s.io", "images", "list", "--quiet"); !strings.Contains(images, privateSandboxImage) {
		t.Errorf("the node lacks %s. It has:\n%s", privateSandboxImage, images)
	}
	for user, registry := range r.byUser {
		for _, request := range registry.Requests() {
			if request.User != "" && request.User != user {
				t.Errorf("%s was sent the login of %q", request.Host, request.User)
			}
		}
	}
	return n
}

func TestANodeSetUpByItsBootstrapDataPullsFromEveryKindOfRegistry(t *testing.T) {
	t.Parallel()
	for _, auth := range []testregistry.Auth{testregistry.Basic, testregistry.Token} {
		t.Run(string(auth), func(t *testing.T) {
			t.Parallel()
			r := newRegistries(t, auth)
			with, without := r.nextMachine(t, "linux"), r.nextMachine(t, optedOut.Name)
			realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
				t.Run("with the installer", func(t *testing.T) {
					r.wantAllPulls(t, with, realnode.Options{Containerd: containerd})
				})
				t.Run("no image without it", func(t *testing.T) {
					n := r.bootCopy(t, without, realnode.Options{Containerd: containerd})
					for image, cause := range r.failures {
						wantNoPull(t, n, image, cause)
					}
				})
				t.Run("no sandbox without it", func(t *testing.T) {
					config := strings.ReplaceAll(containerd.Config(), realnode.SandboxImage, privateSandboxImage)
					n := r.bootCopy(t, without, realnode.Options{Containerd: containerd, ContainerdConfig: config, NoSandboxImage: true})
					err := n.Pull("private.example.com/team/app:1")
					for _, want := range []string{"the sandbox did not start", privateSandboxImage, "authorization failed"} {
						if err == nil || !strings.Contains(err.Error(), want) {
							t.Errorf("got %v, want a failure with %q", err, want)
						}
					}
				})
			})
		})
	}
}

func TestTheInstallerAddsToTheConfigsThatNodeImagesHave(t *testing.T) {
	t.Parallel()
	r := newRegistries(t, testregistry.Token)
	machine := r.nextMachine(t, "linux")
	const staleLogin = `
[plugins."io.containerd.grpc.v1.cri".registry.configs."infra.example.com".auth]
  username = "infra"
  password = "stale"
`
	for name, image := range map[string]realnode.Options{
		"the default of 1.7":    {Containerd: realnode.Containerd1, ContainerdConfig: defaultConfig(t, realnode.Containerd1)},
		"the default of 2.x":    {Containerd: realnode.Containerd2, ContainerdConfig: defaultConfig(t, realnode.Containerd2)},
		"version 2 under 2.x":   {Containerd: realnode.Containerd2, ContainerdConfig: realnode.Containerd1.Config()},
		"a stale login by hand": {Containerd: realnode.Containerd1, ContainerdConfig: realnode.Containerd1.Config() + staleLogin},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := r.wantAllPulls(t, machine, image)

			before := n.MainPID("containerd")
			n.MustRun("sh", "/etc/latchkey/install.sh", "/etc/latchkey/registry.bundle")
			if n.MainPID("containerd") != before {
				t.Error("a second run restarted containerd")
			}
		})
	}
}

// defaultConfig is what "containerd config default" prints, but for the settings that a test node needs.
func defaultConfig(t *testing.T, containerd realnode.Containerd) string {
	t.Helper()
	config, err := exec.CommandContext(t.Context(), programs.Path(t, string(containerd)+"/containerd"), "config", "default").Output()
	must(t, err)
	return strings.NewReplacer(
		"restrict_oom_score_adj = false", "restrict_oom_score_adj = true",
		"disable_apparmor = false", "disable_apparmor = true",
	).Replace(string(config))
}

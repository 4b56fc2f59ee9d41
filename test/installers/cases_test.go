//go:build linux

package installers_test

import (
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/wish"
)

const (
	private = "registry.example.com:5000"
	pause   = private + "/pause:3.10"

	oldNames = `plugins."io.containerd.grpc.v1.cri"`
	newNames = `plugins.'io.containerd.cri.v1.images'`

	plainConfig = "version = VERSION\n\n# The image's own.\n[CRI]\n  max_concurrent_downloads = 7\n"
	importing   = "version = VERSION\nimports = [\n  'conf.d/*.toml',\n]\n"
)

// everything has three logins, a mirror for Docker Hub, a CA and a sandbox image.
func everything() wish.Wish {
	return wish.Wish{
		Logins: map[string]string{private: "ann:" + marker, "docker.io": "hub:" + marker, "mirror.example.com": "mia:" + marker},
		RegistryAuth: v1alpha1.RegistryAuth{
			SandboxImage:           pause,
			Mirrors:                []v1alpha1.Mirror{mirrorOf("docker.io", "mirror.example.com", true)},
			CertificateAuthorities: []v1alpha1.CertificateAuthority{{Registry: private, Secret: &v1alpha1.CertificateSource{Name: wish.Secret}}},
		},
	}
}

func mirrorOf(registry, host string, fallback bool) v1alpha1.Mirror {
	return v1alpha1.Mirror{Registry: registry, Fallback: &fallback, Endpoints: []v1alpha1.MirrorEndpoint{{URL: "https://" + host}}}
}

func mirrors(list ...v1alpha1.Mirror) wish.Wish {
	return wish.Wish{RegistryAuth: v1alpha1.RegistryAuth{Mirrors: list}}
}

// A dialect is a release line of containerd with a version of its config.
type dialect struct {
	line         realnode.Containerd
	version, cri string
}

var dialects = []dialect{
	{realnode.Containerd1, "2", oldNames}, {realnode.Containerd2, "2", oldNames}, {realnode.Containerd2, "3", newNames}, {realnode.Containerd2, "4", newNames},
}

func (d dialect) String() string { return string(d.line) + " version " + d.version }

func (d dialect) fill(config string) string {
	return strings.NewReplacer("VERSION", d.version, "CRI", d.cri, "OLD", oldNames, "NEW", newNames).Replace(config)
}

// A configCase is a node's config, and the files in conf.d that it may import. Unless it is refused, containerd must
// load what the wish asks for and all else as before, and an empty wish must bring back every byte.
type configCase struct {
	name, config string
	imports      map[string]string
	// only names the dialects by their index. The default is containerd 1.7, and 2.x with version 3.
	only []int
	// wish defaults to everything.
	wish *wish.Wish
	// refusal has words of the installers' message.
	refusal string
	// noPull marks a config with which no node could pull.
	noPull bool
}

var (
	allDialects = []int{0, 1, 2, 3}
	version2    = []int{0, 1}
)

var configCases = []configCase{
	{name: "a plain config", config: plainConfig, only: allDialects},
	{name: "no file"},
	{name: "what containerd config default prints", config: "DEFAULT"},
	{name: "no version and no plugins", config: "[debug]\nlevel = 'info'\n"},
	{name: "a comment after the version, and no last newline", config: "version = VERSION # the newest"},
	{name: "CRLF and a BOM", config: "\ufeff" + strings.ReplaceAll(plainConfig+"[CRI.registry]\nconfig_path = ''\n", "\n", "\r\n")},
	{name: "its own config_path", config: plainConfig + "[ CRI . \"registry\" ] # spaced\n\tconfig_path = \"DIR/own hosts:/etc/docker/certs.d\" # two\n"},
	{name: "other pinned images", only: []int{2}, config: "version = 3\n[NEW.pinned_images]\nsandbox = 'a/b:1'\nother = 'a/c:1'\n"},
	{name: "logins added by hand", config: plainConfig + `[CRI.registry.configs."` + private + `".auth]
  auth = "b2xkOm9sZA=="
  password = """
[not a table]
old"""
[CRI.registry.configs.'other.example.com'.auth]
  username = "bob"
  password = "# not [a] comment"
[CRI.registry.auths."https://mirror.example.com"]
  username = "old"
`},
	{name: "a login by hand with the same user name", config: plainConfig + "[CRI.registry.configs.'" + private + "'.auth]\nusername = 'ann'\npassword = 'own'\n"},
	{name: "logins in inline tables and dotted keys", config: plainConfig + `[CRI.registry.configs]
  "` + private + `" = { auth = { username = "old", password = "}" } }
[CRI.registry.configs."mirror.example.com"]
  auth.username = "old"
  auth.password = "old"
`},
	{name: "empty inline tables", config: plainConfig + "[CRI.registry]\nconfigs = {}\nmirrors = {}\n"},
	{name: "dotted keys below a header", config: plainConfig + "registry.config_path = ''\nregistry.headers.a = ['b']\n"},
	{name: "dotted keys at the top", only: version2, config: "version = 2\nOLD.registry.config_path = 'DIR/certs.d'\n"},
	{name: "old mirror tables that the bundle makes needless", config: plainConfig + `[CRI.registry.mirrors]
[CRI.registry.mirrors."docker.io"]
  endpoint = [
    "https://old.example.com", # ]
  ]
[CRI.registry.configs."` + private + `".tls]
  insecure_skip_verify = true
`},
	{
		name: "the stock mirror, after a list with comments", wish: new(mirrors(mirrorOf("quay.io", "mirror.example.com", true))),
		config: "version = VERSION\ndisabled_plugins = [ # none yet: [\n  # \"it's off\",\n]\n[CRI.registry.mirrors.'docker.io']\nendpoint = [\n  'https://registry-1.docker.io',\n]\n",
	},
	{
		name: "old mirrors, beside logins alone", wish: &wish.Wish{Logins: map[string]string{private: "ann:" + marker}},
		config: plainConfig + "[CRI.registry.mirrors.'quay.io']\nendpoint = ['https://q']\n",
	},
	{name: "values that look like tables", noPull: true, config: plainConfig + `[CRI.registry.headers]
  X-Note = ["""
[CRI.registry]
config_path = "/wrong"
""", "a\"]"]
  X-Path = ['C:\']
`},
	{name: "new table names in a version 2 file", only: version2, config: "version = 2\n[NEW.registry]\nconfig_path = 'DIR/hosts'\n[NEW.registry.headers]\nX-Site = ['a']\n"},
	{name: "old and new table names in a version 3 file", only: []int{2}, config: bothNames},
	{name: "the same with a mirror alone", only: []int{2}, config: bothNames, wish: new(mirrors(mirrorOf("docker.io", "mirror.example.com", true)))},

	{name: "an import with a CRI section", config: importing, imports: map[string]string{"gpu.toml": plainConfig}, only: allDialects},
	{name: "an import that has our host's login", config: importing, imports: map[string]string{
		"a.toml": plainConfig + "[CRI.registry.configs.'" + private + "'.auth]\nusername = 'old'\npassword = 'old'\n",
	}},
	{name: "a drop-in that sets the sandbox image", config: importing, only: version2, imports: map[string]string{
		"a.toml": "version = 2\n[OLD]\nsandbox_image = 'site.example.com/pause:3.9'\n",
	}},
	{name: "a drop-in with no version line", config: importing, only: version2, imports: map[string]string{
		"a.toml": "[OLD.containerd.runtimes.x]\nruntime_type = 'io.containerd.runc.v2'\n[OLD.containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\n",
	}},
	{name: "an import of an import", config: importing, imports: map[string]string{
		"a.toml": "version = VERSION\nimports = ['DIR/conf.d/more/b.toml']\n", "more/b.toml": plainConfig + "[CRI.registry]\nconfig_path = ''\n",
	}},
	{name: "a config that imports itself, as a dump by 1.7 does", config: "imports = ['DIR/config.toml']\n" + plainConfig},

	{name: "version 1", config: "[plugins.cri]\nsandbox_image = 'a'\n", refusal: "is not of config version 2, 3 or 4"},
	{name: "a version from the future", config: "version = 9\n", refusal: "is not of config version 2, 3 or 4"},
	{name: "a broken file", config: plainConfig + "password = " + marker + "\n", refusal: "near line 6, also without Latchkey's settings"},
	{name: "an old mirror for another registry", config: plainConfig + "[CRI.registry.mirrors.'quay.io']\nendpoint = ['https://q']\n", refusal: "for quay.io in the old form"},
	{name: "old TLS settings for another registry", config: plainConfig + "[CRI.registry.configs.'quay.io'.tls]\nca_file = '/ca'\n", refusal: "for quay.io in the old form"},
	{name: "the registry in an inline table", config: plainConfig + "registry = { headers = { a = ['b'] } }\n", refusal: "registry.* in an inline table"},
}

const bothNames = `version = 3
[NEW.registry.configs."other.example.com".auth]
username = "o"
password = "keep"
[OLD.registry.configs."other.example.com".auth]
username = "o"
password = "keep"
`

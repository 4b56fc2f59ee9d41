//go:build linux

package linux_test

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// dialect is a release line of containerd with a version of its config.
type dialect struct{ containerd, version, cri string }

var dialects = []dialect{{containerd1, "2", criV2}, {containerd2, "2", criV2}, {containerd2, "3", criV3}, {containerd2, "4", criV3}}

func (d dialect) String() string { return d.containerd + " with version " + d.version }

func (d dialect) fill(config string) string {
	return strings.NewReplacer("VERSION", d.version, "CRI", d.cri).Replace(config)
}

const plainConfig = "version = VERSION\n\n# The image's own.\n[CRI]\n  max_concurrent_downloads = 7\n"

func everythingLoaded(s *scratch, streams int) loaded {
	return loaded{
		Logins:     map[string]string{private: "ann:" + marker, "registry-1.docker.io": "hub:" + marker, "mirror.example.com": "mia:" + marker},
		ConfigPath: s.root + hostsDir,
		Sandbox:    pause,
		Streams:    streams,
	}
}

var nodeConfigs = []struct {
	name, config string
	// kept are the node's own logins that must survive, and configPath its own folders.
	kept       map[string]string
	configPath string
}{
	{name: "a plain config", config: plainConfig},
	{name: "CRLF and a BOM", config: "\ufeff" + strings.ReplaceAll(plainConfig+"[CRI.registry]\nconfig_path = ''\n", "\n", "\r\n")},
	{
		name:       "its own config_path",
		config:     plainConfig + "[ CRI . \"registry\" ] # spaced\n\tconfig_path = \"/opt/hosts:/etc/docker/certs.d\" # two\n",
		configPath: "/opt/hosts:/etc/docker/certs.d",
	},
	{
		name: "logins added by hand",
		config: plainConfig + `[CRI.registry.configs."` + private + `".auth]
  auth = "b2xkOm9sZA=="
[CRI.registry.configs.'other.example.com'.auth]
  username = "bob"
  password = "# not [a] comment"
[CRI.registry.auths."https://mirror.example.com"]
  username = "old"
`,
		kept: map[string]string{"other.example.com": "bob:# not [a] comment"},
	},
	{
		name: "logins in inline tables and dotted keys",
		config: plainConfig + `[CRI.registry.configs]
  "` + private + `" = { auth = { username = "old", password = "}" } }
[CRI.registry.configs."mirror.example.com"]
  auth.username = "old"
  auth.password = "old"
`,
	},
	{name: "empty inline tables", config: plainConfig + "[CRI.registry]\nconfigs = {}\nmirrors = {}\n"},
	{
		name: "old mirror tables that the bundle makes needless",
		config: plainConfig + `[CRI.registry.mirrors]
[CRI.registry.mirrors."docker.io"]
  endpoint = [
    "https://old.example.com", # ]
  ]
[CRI.registry.configs."` + private + `".tls]
  insecure_skip_verify = true
`,
	},
	{
		name: "values that look like tables",
		config: plainConfig + `[CRI.registry.headers]
  X-Note = ["""
[CRI.registry]
config_path = "/wrong"
""", "a\"]"]
  X-Path = ['C:\']
`,
	},
}

func TestTheNodesOwnConfigIsKeptAndComesBack(t *testing.T) {
	t.Parallel()
	bundle := everything().bundle(t)
	for _, d := range dialects {
		for _, tc := range nodeConfigs {
			t.Run(d.String()+"/"+tc.name, func(t *testing.T) {
				t.Parallel()
				s := newScratch(t, d.containerd)
				s.write(configFile, d.fill(tc.config))
				s.install(bundle)

				want := everythingLoaded(s, 7)
				want.ConfigPath = cmp.Or(tc.configPath, want.ConfigPath)
				maps.Copy(want.Logins, tc.kept)
				s.equal("what containerd loads", want, s.load(configFile))
				folder, _, _ := strings.Cut(cmp.Or(tc.configPath, hostsDir), ":")
				if !s.has(folder+"/docker.io/hosts.toml") || !s.has(folder+"/registry.example.com_5000_/hosts.toml") {
					t.Errorf("%s lacks a hosts.toml", folder)
				}
				if config := s.read(configFile); strings.Contains(tc.config, "\r") && strings.Count(config, "\r\n") != strings.Count(config, "\n") {
					t.Error("the line endings are mixed")
				}

				s.install(emptyBundle)
				s.equal("the config after removal", strings.TrimPrefix(d.fill(tc.config), "\ufeff"), s.read(configFile))
				if left, _ := os.ReadDir(s.root + folder); len(left) > 0 || s.has(loginsFile) {
					t.Errorf("removal left config.json, or %v", left)
				}
			})
		}
	}
}

func TestTheDefaultConfigAndNoneAtAllBothWork(t *testing.T) {
	t.Parallel()
	bundle := everything().bundle(t)
	for _, containerd := range []string{containerd1, containerd2} {
		t.Run(containerd+"/containerd config default", func(t *testing.T) {
			t.Parallel()
			s := newScratch(t, containerd)
			original := string(s.askContainerd("config", "default"))
			s.write(configFile, original)
			s.install(bundle)
			s.equal("what containerd loads", everythingLoaded(s, 3), s.load(configFile))
			s.install(emptyBundle)
			s.equal("the config after removal", original, s.read(configFile))
		})
		t.Run(containerd+"/no config", func(t *testing.T) {
			t.Parallel()
			s := newScratch(t, containerd)
			s.install(bundle)
			s.equal("what containerd loads", everythingLoaded(s, 3), s.load(configFile))
			s.install(emptyBundle)
			s.equal("a config is left", false, s.has(configFile))
		})
	}
}

func TestAConfigThatCannotTakeTheSettingsIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	bundle := everything().bundle(t)
	for _, d := range []dialect{dialects[0], dialects[2]} {
		for _, tc := range []struct{ name, config, words string }{
			{"version 1", "[plugins.cri]\nsandbox_image = 'a'\n", "version 1"},
			{"a version from the future", "version = 9\n", "version 2, 3 or 4"},
			{"a broken file", plainConfig + "password = " + marker + "\n", "containerd refuses"},
			{"an old mirror for another registry", plainConfig + "[CRI.registry.mirrors.'quay.io']\nendpoint = ['https://q']\n", `"quay.io" in the old form`},
			{"old TLS settings for another registry", plainConfig + "[CRI.registry.configs.'quay.io'.tls]\nca_file = '/ca'\n", "registryAuth.certificateAuthorities"},
		} {
			t.Run(d.String()+"/"+tc.name, func(t *testing.T) {
				t.Parallel()
				s := newScratch(t, d.containerd)
				s.write(configFile, d.fill(tc.config))
				s.refuse(tc.words, bundle)
				s.equal("restarts", 0, len(s.restarts()))
			})
		}
	}
}

func TestLoginsAloneLeaveOldMirrorsAtWork(t *testing.T) {
	t.Parallel()
	s := newScratch(t, containerd1)
	config := dialects[0].fill(plainConfig + "[CRI.registry.mirrors.'quay.io']\nendpoint = ['https://q']\n")
	s.write(configFile, config)
	s.install(oneLogin("").bundle(t))
	if got := s.read(configFile); !strings.HasPrefix(got, config) || strings.Contains(got, "config_path") {
		t.Errorf("the config became:\n%s", got)
	}
}

func TestEditsByHandSurviveAnUpdate(t *testing.T) {
	t.Parallel()
	s := newScratch(t, containerd1)
	s.write(configFile, "version = 2\n")
	s.install(everything().bundle(t))
	s.write(configFile, strings.Replace(s.read(configFile), "sandbox_image", "max_concurrent_downloads = 9\nsandbox_image", 1))
	s.install(oneLogin("2").bundle(t))
	got := s.load(configFile)
	s.equal("logins", map[string]string{private: "ann:" + marker + "2"}, got.Logins)
	s.equal("the key that was added below our header", 9, got.Streams)
}

func TestImportsDoNotHideTheSettings(t *testing.T) {
	t.Parallel()
	bundle := everything().bundle(t)
	const dropIn = "/etc/containerd/conf.d/gpu.toml"
	start := func(t *testing.T, d dialect, extra string) *scratch {
		t.Helper()
		s := newScratch(t, d.containerd)
		s.write(configFile, d.fill("version = VERSION\nimports = [\n  'conf.d/*.toml',\n]\n"))
		s.write(dropIn, d.fill(plainConfig+extra))
		return s
	}
	for _, d := range dialects {
		t.Run(d.String(), func(t *testing.T) {
			t.Parallel()
			s := start(t, d, "")
			s.install(bundle)
			s.equal("what containerd loads", everythingLoaded(s, 7), s.load(configFile))
			s.install(emptyBundle)
			s.equal("the import after removal", d.fill(plainConfig), s.read(dropIn))
		})
	}
	t.Run("a config that imports itself, as a dump by 1.7 does", func(t *testing.T) {
		t.Parallel()
		s := newScratch(t, containerd1)
		s.write(configFile, `imports = ["`+s.root+configFile+"\"]\n"+dialects[0].fill(plainConfig))
		s.install(bundle)
		s.equal("what containerd loads", everythingLoaded(s, 7), s.load(configFile))
	})
	t.Run("an import that overrides a login is named", func(t *testing.T) {
		t.Parallel()
		s := start(t, dialects[2], "[CRI.registry.configs.'"+private+"'.auth]\npassword = 'old"+marker+"'\n")
		s.refuse("overrides plugins.io.containerd.cri.v1.images.registry.configs."+private+".auth.password", bundle)
	})
}

func TestAConfigInReadOnlyUsrIsCopied(t *testing.T) {
	t.Parallel()
	const (
		vendor = "/usr/share/containerd/config.toml"
		copied = "/etc/containerd/latchkey.toml"
		dropIn = "/etc/systemd/system/containerd.service.d/zz-latchkey.conf"
	)
	unit := func(config string) string {
		return "ExecStart={ path=/usr/bin/containerd ; argv[]=/usr/bin/containerd --config " + config + " -l info ; ignore_errors=no }\n" +
			"Environment=A=b CONTAINERD_CONFIG=" + vendor + "\n"
	}
	for _, word := range []string{vendor, "${CONTAINERD_CONFIG}"} {
		t.Run(word, func(t *testing.T) {
			t.Parallel()
			s := newScratch(t, containerd1)
			s.write(vendor, dialects[0].fill(plainConfig))
			s.setState("unit", unit(word))
			bundle := everything().bundle(t)
			s.install(bundle)
			s.equal("what containerd loads", everythingLoaded(s, 7), s.load(copied))
			s.equal("the vendor's file", dialects[0].fill(plainConfig), s.read(vendor))
			s.equal("the drop-in", "[Service]\nExecStart=\nExecStart=/usr/bin/containerd --config "+s.root+copied+" -l info\n", s.read(dropIn))
			s.must(os.Remove(filepath.Join(s.outside, "reloaded")))

			s.setState("unit", unit(s.root+copied))
			s.install(bundle)
			s.equal("restarts", 1, len(s.restarts()))
			s.install(emptyBundle)
			s.equal("the copy or the drop-in is left", false, s.has(copied) || s.has(dropIn))
			s.equal("restarts", 2, len(s.restarts()))
		})
	}
}

func TestALinkedConfigStaysALink(t *testing.T) {
	t.Parallel()
	s := newScratch(t, containerd2)
	s.write("/etc/containerd/real.toml", dialects[2].fill(plainConfig))
	s.must(os.Symlink("real.toml", s.root+configFile))
	s.install(oneLogin("").bundle(t))
	s.equal("logins", oneLogin("").logins, s.load("/etc/containerd/real.toml").Logins)
}

package windows_test

import (
	"cmp"
	"maps"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const (
	importPath = "C:/Program Files/containerd/conf.d/10-cri.toml"
	tableV2    = `plugins."io.containerd.grpc.v1.cri"`
	tableV3    = `plugins.'io.containerd.cri.v1.images'`
)

// nodeConfig is a config that a node might have. Real containerd runs with each too.
type nodeConfig struct {
	name, main, imported string
	// only is the one major version of containerd that can start with it.
	only string
	// cri is criV2 unless set.
	cri string
	// hosts is hostsFolder unless set. ROOT stands for the scratch root in a config.
	hosts string
	// keeps are settings of the main file that must survive.
	keeps map[string]string
}

var nodeConfigs = []nodeConfig{
	{name: "no file"},
	{name: "the usual image", main: imageConfig, keeps: map[string]string{criV2 + "cni|bin_dir": "C:/image/cni/bin"}},
	{name: "a BOM and CRLF", main: "\ufeff" + strings.ReplaceAll(imageConfig, "\n", "\r\n"), keeps: map[string]string{"version": "2"}},
	{name: "no version and no plugins", main: "[debug]\nlevel = 'info'\n", keeps: map[string]string{"debug|level": "info"}},
	{name: "version 3", only: "2", cri: criV3, main: "version = 3\n[" + tableV3 + ".pinned_images]\nsandbox = 'a/b:1'\nother = 'a/c:1'\n",
		keeps: map[string]string{criV3 + "pinned_images|other": "a/c:1"}},
	{name: "version 4", only: "2", cri: criV3, main: "version = 4 # the newest\n"},
	{name: "a login added by hand", main: `version = 2
[ plugins . 'io.containerd.grpc.v1.cri' . registry.configs."registry.example.com" . auth ] # by hand
  username = "old"
  password = """
[not a table]
old"""
[` + tableV2 + `.registry.configs."other.example.com".auth]
  password = 'kept # still'
[` + tableV2 + `.registry.auths."https://registry.example.com"]
  username = "older"
  password = "older"
`, keeps: map[string]string{criV2 + "registry|configs|other.example.com|auth|password": "kept # still", criV2 + "registry|auths": "<nil>"}},
	{name: "a login in an inline table", main: "version = 2\n[" + tableV2 + ".registry.configs]\n" + `"registry.example.com" = { auth = { username = "old", password = "}" } }` + "\n"},
	{name: "dotted keys", main: "version = 2\n[" + tableV2 + "]\nregistry.config_path = ''\nsandbox_image = 'a/b:1'\n"},
	{name: "empty tables and the stock mirror", main: `version = 2
disabled_plugins = [ # none yet: [
  # "it's off",
]
[` + tableV2 + `.registry]
  config_path = ""
  configs = {}
[` + tableV2 + `.registry.mirrors]
[` + tableV2 + `.registry.mirrors."docker.io"]
  endpoint = [
    "https://registry-1.docker.io",
  ]
`},
	{name: "its own config_path", hosts: "C:/own hosts", main: "version = 2\n[" + tableV2 + ".registry]\nconfig_path = 'ROOT/own hosts'\n"},
	{name: "an import with a CRI section", main: "version = 2\nimports = ['conf.d/*.toml']\n", imported: `version = 2
[` + tableV2 + `]
  sandbox_image = "a/b:1"
[` + tableV2 + `.registry.configs."registry.example.com".auth]
  username = "old"
  password = "old"
`},
}

func (c *nodeConfig) place(m *machine) {
	if c.main != "" {
		m.write(configPath, strings.ReplaceAll(c.main, "ROOT", m.root))
	}
	if c.imported != "" {
		m.write(importPath, c.imported)
	}
}

func (c *nodeConfig) check(t *testing.T, version string, ca *testregistry.CA) {
	m, b := newMachine(t, version, ""), registryBundle(t, everything(ca))
	c.place(m)
	before := m.files()
	m.bootstrap(b)

	file, cri, sandbox := configPath, cmp.Or(c.cri, criV2), "sandbox_image"
	if c.imported != "" && version[0] == '1' {
		file = importPath
	}
	if cri == criV3 {
		sandbox = "pinned_images|sandbox"
	}
	hosts := cmp.Or(c.hosts, hostsFolder)
	want := map[string]string{cri + originAuth + "password": password, cri + originAuth + "username": "ann", cri + sandbox: origin + "/pause:1"}
	maps.Copy(want, c.keeps)
	for key, value := range want {
		equal(t, key, value, m.setting(file, key))
	}
	equal(t, "config_path", slashes(m.path(hosts)), slashes(m.setting(file, cri+"registry|config_path")))
	if text := m.read(file); strings.Contains(c.main, "\r\n") && strings.Count(text, "\n") != strings.Count(text, "\r\n") {
		t.Errorf("the line endings are mixed: %q", text)
	}
	m.wantPrivate(file, hosts+"/mirror.example.com_5000_/hosts.toml")
	m.wantRest(b)

	m.bootstrap(&node.Bundle{Name: "registry"})
	for name, content := range before {
		before[name] = strings.TrimPrefix(content, "\ufeff")
	}
	equal(t, "files after an empty bundle", before, m.files())
}

func slashes(path string) string { return strings.ReplaceAll(path, `\`, "/") }

func TestSettingsAreAddedToANodesOwnConfigAndLeaveNoTrace(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	for _, c := range nodeConfigs {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.check(t, "2.1.4", ca)
			if c.imported != "" {
				c.check(t, "1.7.30", ca)
			}
		})
	}
}

func TestAConfigThatCannotTakeTheSettingsIsLeftAlone(t *testing.T) {
	t.Parallel()
	b := registryBundle(t, everything(newCA(t)))
	for name, tc := range map[string]struct{ config, want string }{
		"version 1":      {"[plugins.cri]\nsandbox_image = 'a'\n", "is not of config version 2, 3 or 4"},
		"version 5":      {"version = 5\n", "is not of config version 2, 3 or 4"},
		"not TOML":       {"version = 2\npassword = " + secretMark + "\n", "near line 2, so nothing was changed"},
		"an old mirror":  {"version = 2\n[" + tableV2 + ".registry.mirrors.'quay.io']\nendpoint = ['https://a']\n", "for quay.io in the old form"},
		"an old TLS key": {"version = 2\n[" + tableV2 + ".registry.configs.'quay.io'.tls]\nca_file = 'a'\n", "for quay.io in the old form"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newMachine(t, "1.7.30", tc.config).wantRefusal(b, "config.toml", tc.want)
		})
	}
}

func TestLoginsAreRefusedOnANodeWithoutContainerd(t *testing.T) {
	t.Parallel()
	bareMachine(t).wantRefusal(registryBundle(t, login(password)), "containerd is not installed", "windowsRuntime.containerd")
}

func TestTheServicesCommandLineAndConfigSayWhereThingsAre(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{`--config "C:\my runtime\c.toml"`, `"--config=C:\my runtime\c.toml"`, `-c "C:/my runtime/c.toml"`} {
		m := bareMachine(t)
		m.write("C:/my runtime/containerd.exe", standIn(t, "1.7.30"))
		m.write("C:/my runtime/c.toml", "version = 2\n[grpc]\naddress = '"+m.address+"'")
		m.startServices("")
		m.services["containerd"].PathName = `C:\my runtime\containerd.exe --run-service ` + flag

		m.bootstrap(registryBundle(t, login(password)))
		equal(t, "the password", password, m.setting("C:/my runtime/c.toml", criV2+originAuth+"password"))
		m.wantRestart()
	}
}

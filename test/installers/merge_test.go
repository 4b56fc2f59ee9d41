//go:build linux

package installers_test

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/wish"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	hostsFile = "certs.d/o.test/hosts.toml"
	// ourTable is what mirrorWithLogin asks for, but for its header.
	ourTable = "[host.'https://m.test']\ncapabilities = ['pull', 'resolve']\nlatchkey = true\n"
	ourLogin = "header.authorization = 'Basic bWlhOnMzY3IzdA=='\n"
)

func mirrorWithLogin(registry, host string) wish.Wish {
	w := mirrors(mirrorOf(registry, host, true))
	w.Logins = map[string]string{host: "mia:" + marker}
	return w
}

func tables(t *testing.T, text string) (parsed map[string]any) {
	t.Helper()
	must(t, toml.Unmarshal([]byte(text), &parsed))
	return parsed
}

func (s *scratch) link(name, target string) {
	s.t.Helper()
	must(s.t, os.MkdirAll(filepath.Dir(s.dir+"/"+name), 0o755))
	must(s.t, os.Symlink(target, s.dir+"/"+name))
}

func TestEachHostsFileOfTheNodesOwnIsMergedOrRefusedAndKept(t *testing.T) {
	t.Parallel()
	const own, unmerged = "[host.'https://own.test']\nskip_verify = true\n", `Write each mirror in it as a [host."URL"] table`
	for _, c := range []struct {
		name, own string
		// link is the place of the node's file, if hosts.toml is a link to it.
		link string
		// wish defaults to a mirror with a login.
		wish          *wish.Wish
		want, refusal string
	}{
		{name: "a mirror", own: own, want: ourTable + ourLogin + own},
		{name: "a link", own: own, link: "../shared.toml", want: ourTable + ourLogin + own},
		{
			name: "beside an insecure registry", wish: &wish.Wish{RegistryAuth: v1alpha1.RegistryAuth{InsecureRegistries: []string{"o.test"}}},
			own:  "client = [['/c.crt', '/c.key']]\n" + own,
			want: "server = 'http://o.test'\nskip_verify = true\nclient = [['/c.crt', '/c.key']]\n" + own,
		},
		{
			name: "headers in a table", own: "[host.'https://m.test']\n[host.'https://m.test'.header]\nX-Site = 'a'\nAuthorization = 'old'\n",
			want: ourTable + ourLogin + "header.X-Site = 'a'\n",
		},
		{
			name: "headers inline", own: "[host.'https://m.test']\nheader = { \"Authorization\" = ['old'], X-Site = ['a', 'b'] }\n",
			want: ourTable + ourLogin + "header.X-Site = ['a', 'b']\n",
		},
		{
			name: "an insecure registry's own server", wish: &wish.Wish{RegistryAuth: v1alpha1.RegistryAuth{InsecureRegistries: []string{"o.test"}}},
			own: "server = 'https://o.test:8443'\n", want: "server = 'https://o.test:8443'\nskip_verify = true\n[host]\n",
		},
		{name: "our mirror with a slash", own: "[host.'https://m.test/']\nca = '/ca'\nheader.authorization = 'old'\n", want: ourTable + ourLogin + "ca = '/ca'\n"},
		{name: "our mirror with /v2", own: "[host.'https://m.test/v2']\nca = '/ca'\noverride_path = true\n", want: ourTable + ourLogin + "ca = '/ca'\n"},
		{name: "a login by hand", own: "[host.'https://m.test']\nheader = { authorization = 'old' }\n", want: ourTable + ourLogin},
		{
			name: "headers for the only mirror", wish: new(mirrors(mirrorOf("o.test", "m.test", false))),
			own:  own + "[host.'https://m.test']\n[host.'https://m.test'.header]\nX-Site = 'a'\n",
			want: "server = 'https://m.test'\ncapabilities = ['pull', 'resolve']\n" + ourTable + "header.X-Site = 'a'\n",
		},
		{name: "a table that Latchkey once wrote", own: "[host.'https://old.test']\nlatchkey = true\n", want: ourTable + ourLogin},
		{name: "a dotted key", own: "host.'https://own.test'.skip_verify = true\n", refusal: unmerged},
		{name: "an inline table", own: "[host]\n'https://own.test' = { skip_verify = true }\n", refusal: unmerged},
		{name: "a broken file", own: "server = https://a\n", refusal: "the node's own hosts.toml in DIR/certs.d/o.test is not valid TOML"},
	} {
		for _, system := range systems {
			t.Run(c.name+"/"+string(system), func(t *testing.T) {
				t.Parallel()
				s := newScratch(t, system, realnode.Containerd2)
				s.write(filepath.Join("certs.d/o.test", cmp.Or(c.link, "hosts.toml")), c.own)
				if c.link != "" {
					s.link(hostsFile, c.link)
				}
				before, w := s.files(), cmp.Or(c.wish, new(mirrorWithLogin("o.test", "m.test")))
				if c.refusal != "" {
					if output := strings.ReplaceAll(s.run(s.bundle(*w)), s.dir, "DIR"); !strings.Contains(output, c.refusal) {
						t.Error(output)
					}
					equal(t, "the files", before, s.files())
					return
				}
				for range 2 {
					s.install(*w)
					equal(t, "hosts.toml", tables(t, c.want), tables(t, s.read(hostsFile)))
				}
				s.install(wish.Wish{})
				equal(t, "hosts.toml after an empty bundle", c.own, s.read(hostsFile))
			})
		}
	}
}

func TestOurOwnFileIsNotTakenForTheNodesThroughALink(t *testing.T) {
	t.Parallel()
	for _, system := range systems {
		s := newScratch(t, system, realnode.Containerd2)
		s.write("config.toml", "version = 3\n["+newNames+".registry]\nconfig_path = 'DIR/certs.d:DIR/docker'\n")
		s.write("certs.d/p.test/hosts.toml", "skip_verify = true\n")
		s.link("docker", "certs.d")
		s.link("certs.d/q.test", "p.test")
		before := s.files()

		s.install(mirrorWithLogin("o.test", "old.test"))
		s.install(mirrorWithLogin("o.test", "m.test"))
		equal(t, "hosts.toml", tables(t, ourTable+ourLogin), tables(t, s.read(hostsFile)))
		s.install(mirrorWithLogin("*", "old.test"))
		s.install(mirrorWithLogin("*", "m.test"))
		equal(t, "the linked host's file", tables(t, "skip_verify = true\n"+ourTable+ourLogin), tables(t, s.read("certs.d/q.test/hosts.toml")))
		s.install(wish.Wish{})
		equal(t, "the files after an empty bundle on "+string(system), before, s.files())
	}
}

func TestSpegelsBackupKeepsNoOldMirrorAndNoPassword(t *testing.T) {
	t.Parallel()
	const backup, spegel = "certs.d/_backup/o.test/hosts.toml", "[host.'http://127.0.0.1:30020']\n"
	s := newScratch(t, topology.Linux, realnode.Containerd2)
	s.install(mirrorWithLogin("o.test", "old.test"))
	folder, err := os.Stat(s.dir + "/certs.d")
	must(t, err)
	equal(t, "the mode of the hosts folder", fs.FileMode(0o700), folder.Mode().Perm())

	ours := s.read(hostsFile)
	s.write(backup, ours)
	_, kept, _ := strings.Cut(ours, "[host]\n")
	s.write(hostsFile, spegel+kept)
	s.install(mirrorWithLogin("o.test", "m.test"))
	equal(t, "hosts.toml", tables(t, spegel+ourTable+ourLogin), tables(t, s.read(hostsFile)))
	equal(t, "the backup", tables(t, ourTable+ourLogin), tables(t, s.read(backup)))

	s.install(wish.Wish{})
	equal(t, "the files after an empty bundle", map[string]string{}, s.files())
}

func TestADropInWithSomeOfOurValuesIsStillTheSites(t *testing.T) {
	t.Parallel()
	onScratch(t, 3, func(t *testing.T, s *scratch, d dialect) {
		s.write("config.toml", d.fill(importing))
		s.install(everything())
		site := d.fill("version = VERSION\n[CRI.registry]\nconfig_path = 'DIR/certs.d'\n[CRI.registry.configs.'" + private + "'.auth]\nusername = 'ann'\npassword = 'own'\n")
		s.write("conf.d/site.toml", site)
		s.install(everything())
		equal(t, "the password in use", marker, s.mustView()["registry|configs|"+private+"|auth|password"])
		s.install(wish.Wish{})
		equal(t, "the drop-in after an empty bundle", site, s.read("conf.d/site.toml"))
	})
}

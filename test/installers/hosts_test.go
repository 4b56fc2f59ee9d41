//go:build linux

package installers_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/test/wish"
	"github.com/capi-latchkey/latchkey/topology"
)

// trusting adds the private CA for those hosts.
func trusting(w wish.Wish, hosts ...string) wish.Wish {
	for _, host := range hosts {
		w.CertificateAuthorities = append(w.CertificateAuthorities, v1alpha1.CertificateAuthority{Registry: host, Secret: &v1alpha1.CertificateSource{Name: wish.Secret}})
	}
	return w
}

const snapshot = `find . -type f -not -name '*.exe' -exec cksum {} + | sort`

// The cases share a node, since each start and each run under Wine takes seconds. They have hosts of their own.
func TestMirrorsLiveBesideTheNodesOwnHostsFiles(t *testing.T) {
	t.Parallel()
	onNodes(t, func(t *testing.T, n *testNode) {
		plugin := newNames
		if n.line == realnode.Containerd1 {
			plugin = oldNames
		}
		config := strings.Replace(n.line.Config(), "'/etc/containerd/certs.d'", "'DIR/certs.d:DIR/docker'", 1)
		if config = strings.Replace(config, `"/etc/containerd/certs.d"`, "'DIR/certs.d:DIR/docker'", 1); n.os == topology.Windows {
			config = n.line.WindowsConfig() + "[" + plugin + ".registry]\nconfig_path = 'DIR/certs.d;DIR/docker'\n"
		}
		n.write("config.toml", config)
		mirror := n.servePublic("mirror.test", testregistry.Options{})
		closed, hidden := n.servePublic("closed.test", testregistry.Options{}), n.servePublic("hidden.test", testregistry.Options{})
		byFile := n.servePublic("byfile.test", testregistry.Options{ClientCA: n.ca})
		byDocker, ownMirror := n.servePublic("bydocker.test", testregistry.Options{}), n.servePublic("own-mirror.test", testregistry.Options{})
		certificate, key, err := n.ca.IssuePEM()
		must(t, err)
		for name, content := range map[string]string{
			"certs.d/byfile.test/ca.crt": string(n.ca.PEM()), "certs.d/byfile.test/node.cert": string(certificate), "certs.d/byfile.test/node.key": string(key),
			"docker/bydocker.test/ca.crt":     string(n.ca.PEM()),
			"certs.d/hidden.test/hosts.toml":  "server = \"https://hidden.test\"\nskip_verify = true\n",
			"certs.d/own.test/hosts.toml":     "[host.\"https://own-mirror.test\"]\n  ca = [\"../byfile.test/ca.crt\"]",
			"certs.d/closed.test/hosts.toml":  "[host.\"https://own-mirror.test\"]\n  skip_verify = true\n",
			"certs.d/unrelated.test/note.txt": "",
		} {
			n.write(name, content)
		}
		before := n.shell(snapshot)

		// With two folders and no login, containerd 2 would find no hosts.toml at all.
		w := trusting(mirrors(
			mirrorOf("closed.test", "mirror.test", false), mirrorOf("*", "mirror.test", false),
			mirrorOf("byfile.test", "down.test", true), mirrorOf("bydocker.test", "down.test", true), mirrorOf("own.test", "down.test", true),
		), "mirror.test")
		n.install(w)
		n.wantPull("closed.test/app:1", mirror, closed, ownMirror)
		t.Log("The node's own hosts.toml does not hide the mirror for all registries.")
		n.wantPull("hidden.test/app:1", mirror, hidden)
		t.Log("With its mirror down, a pull goes the way that worked before.")
		n.wantPull("byfile.test/app:1", byFile)
		n.wantPull("bydocker.test/app:1", byDocker)
		n.wantPull("own.test/app:1", ownMirror)

		t.Log("Spegel puts itself in front, and keeps only the tables of each hosts.toml.")
		cache := n.serve("127.0.0.1", testregistry.Options{PlainHTTP: true})
		n.route("127.0.0.1:30020", cache.Addr())
		var file struct {
			Host map[string]map[string]any `toml:"host"`
		}
		must(t, toml.Unmarshal([]byte(n.shell("cat certs.d/closed.test/hosts.toml; rm -r certs.d/_*")), &file))
		tables, err := toml.Marshal(file)
		must(t, err)
		n.write("certs.d/closed.test/hosts.toml", "[host.'http://127.0.0.1:30020']\ncapabilities = ['pull', 'resolve']\n"+strings.Replace(string(tables), "[host]\n", "", 1))
		n.wantPull("closed.test/other:1", mirror, closed)

		t.Log("A live run mends the rest, and leaves Spegel in front.")
		if output := n.run(n.bundle(w), true); !strings.HasSuffix(output, "done") || !strings.Contains(output, "_default/hosts.toml") {
			t.Error(output)
		}
		asked := len(cache.Requests())
		n.wantNoPull("closed.test/absent:1", "")
		equal(t, "Spegel and the origin were asked", []bool{true, false}, []bool{len(cache.Requests()) > asked, len(closed.Requests()) > 0})
		equal(t, "a further live run", "latchkey: done", n.run(n.bundle(w), true))

		n.run(n.bundle(wish.Wish{}), true)
		equal(t, "the files after an empty bundle", before, n.shell(snapshot))
	})
}

func TestAMirrorsPasswordChangesWithoutARestart(t *testing.T) {
	t.Parallel()
	onNodes(t, func(t *testing.T, n *testNode) {
		// containerd 1.7 does not send the header to a token service.
		auth, want := testregistry.Token, "latchkey: done"
		if n.line == realnode.Containerd1 {
			auth, want = testregistry.Basic, "latchkey: done, restart pending"
		}
		mirror := n.serve("mirror.test", testregistry.Options{Auth: auth})
		n.route("mirror.test", mirror.Addr())
		w := trusting(mirrors(mirrorOf("*", "mirror.test", false)), "mirror.test")
		w.Logins = map[string]string{"mirror.test": "mia:" + marker + "1"}
		mirror.AddLogin("mia", marker+"1")
		n.install(w)
		n.wantPull("origin.test/app:1", mirror)

		mirror.Revoke("mia", marker+"1")
		mirror.AddLogin("mia", marker+"2")
		n.wantNoPull("origin.test/other:1", "")
		w.Logins["mirror.test"] = "mia:" + marker + "2"
		if output := n.run(n.bundle(w), true); !strings.HasSuffix(output, want) {
			t.Errorf("want %q: %s", want, output)
		}
		n.wantPull("origin.test/other:1", mirror)
		n.wantPull("mirror.test/app:1", mirror)
	})
}

// One Linux node goes through all the configs. TestEachConfig shows that containerd sees the same on Windows.
func TestContainerdStartsAndPullsWithWhatWasAddedToEachConfig(t *testing.T) {
	t.Parallel()
	realnode.ForEachContainerd(t, func(t *testing.T, line realnode.Containerd) {
		n := startNode(t, topology.Linux, line)
		origin, mirror := n.serve(private, testregistry.Options{Auth: testregistry.Token}), n.serve("mirror.example.com", testregistry.Options{})
		origin.AddLogin("ann", marker)
		mirror.AddLogin("mia", marker)
		must(t, mirror.Push("library/app:1"))
		n.route(private, origin.Addr())
		n.route("mirror.example.com", mirror.Addr())
		bundle := n.bundle(trusting(everything(), "mirror.example.com"))
		for _, c := range configCases {
			for _, d := range c.dialects() {
				if d.line != line || c.refusal != "" || c.wish != nil || c.noPull {
					continue
				}
				t.Log(c.name, d)
				n.shell(`find . $STATE -mindepth 1 -not -name install.ps1 -delete`)
				for name, content := range c.files(t, d) {
					n.write(name, content)
				}
				if output := n.run(bundle, false); !isDone(output) {
					t.Fatal(output)
				}
				// Without the kubelet's file, a pull can only have used containerd's own login.
				n.shell("rm /var/lib/kubelet/config.json")
				n.wantPull(private+"/app:1", origin)
				n.wantPull("docker.io/library/app:1", mirror)
			}
		}
	})
}

func TestAFullDiskLeavesAllOrNothing(t *testing.T) {
	t.Parallel()
	for system, stride := range map[topology.OS]int{topology.Linux: 1, topology.Windows: 3} {
		t.Run(string(system), func(t *testing.T) {
			t.Parallel()
			n := startNode(t, system, realnode.Containerd2)
			// One small file system holds containerd's folder and the installer's.
			n.shell(`mkdir /small; mount -t tmpfs -o size=200m small /small; cp -a . /small/containerd; cp -a $STATE /small/state
				mount --bind /small/containerd "$PWD"; mount --bind /small/state $STATE`)
			old, next := n.bundle(login("old")), n.bundle(everything())
			n.run(old, true)
			const everyFile = `cd /small; find . -type f -not -name '*.exe' -not -name 'install.log' -not -name '*.loaded' -not -name filler -exec cksum {} + | sort`
			before := n.shell(everyFile)
			for pages := 0; ; pages += stride {
				n.shell(fmt.Sprintf(`rm -f /small/filler; fallocate -l $((($(stat -f -c %%a /small) - %d) * 4096)) /small/filler`, pages))
				output := n.run(next, true)
				if isDone(output) {
					if pages == 0 {
						t.Error("the disk was not full")
					}
					break
				}
				if last := output[strings.LastIndex(output, "latchkey: "):]; !strings.Contains(last, "error: the disk") || strings.Contains(last, "could not be put back") {
					t.Errorf("with %d free pages: %s", pages, output)
				}
				equal(t, fmt.Sprint("the files after a run with ", pages, " free pages"), before, n.shell(everyFile))
			}
			n.shell("rm /small/filler")
			if output := n.run(next, true); strings.Contains(output, "wrote") {
				t.Errorf("the run that said done was not whole: %s", output)
			}
		})
	}
}

//go:build linux

package linux_test

import (
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

// Several servers hold each image, so the one that serves it shows the order.
func TestRealContainerdFollowsTheMirrors(t *testing.T) {
	t.Parallel()
	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		n := realnode.Start(t, realnode.Options{Containerd: containerd})
		ca, err := testregistry.NewCA()
		must(err)
		servers := map[string]*testregistry.Registry{}
		serve := func(host, root string, repositories ...string) {
			server, err := testregistry.Start(testregistry.Options{CA: ca, APIRoot: root, Names: []string{host}})
			must(err)
			t.Cleanup(server.Close)
			server.MakePublic(repositories...)
			for _, repository := range repositories {
				must(server.Push(repository + ":1"))
			}
			n.Route(host, server.Addr())
			servers[host] = server
		}
		serve("z.test", "/v2/hub", "one")
		serve("a.test", "/cache/v2", "one", "two", "four", "five")
		serve("open.test", "", "one", "two", "three")
		serve("closed.test", "", "three", "four")
		serve("other.test", "", "five", "six")

		w := oneLogin("")
		w.CA = ca
		must(yaml.UnmarshalStrict([]byte(`
mirrors:
- {registry: open.test, endpoints: [{url: "https://z.test/v2/hub", overridePath: true}, {url: "https://a.test/cache"}]}
- {registry: closed.test, fallback: false, endpoints: [{url: "https://a.test/cache"}]}
- {registry: "*", endpoints: [{url: "https://a.test/cache"}]}
certificateAuthorities:
- {registry: z.test, secret: {name: keys}}
- {registry: a.test, secret: {name: keys}}
- {registry: open.test, secret: {name: keys}}
- {registry: closed.test, secret: {name: keys}}
- {registry: other.test, secret: {name: keys}}
`), &w.RegistryAuth))
		n.WriteFile("/etc/latchkey/install.sh", node.Installer(topology.Linux), 0o700)
		n.WriteFile("/etc/latchkey/registry.bundle", w.Bundle(t), 0o600)
		n.MustRun("sh", "/etc/latchkey/install.sh", "/etc/latchkey/registry.bundle")

		for _, tc := range []struct{ registry, repository, servedBy string }{
			{"open.test", "one", "z.test"},
			{"open.test", "two", "a.test"},
			{"open.test", "three", "open.test"},
			{"closed.test", "four", "a.test"},
			{"closed.test", "three", ""},
			{"other.test", "five", "a.test"},
			{"other.test", "six", "other.test"},
			{"unnamed.test", "two", "a.test"},
		} {
			image := tc.registry + "/" + tc.repository + ":1"
			result := n.Run("ctr", "content", "fetch", "--hosts-dir", hostsDir, image)
			if (result.ExitCode == 0) != (tc.servedBy != "") {
				t.Errorf("fetching %s: %v", image, result)
			}
			for _, host := range []string{tc.registry, tc.servedBy} {
				if server := servers[host]; server != nil && (len(server.Pulls(tc.repository)) > 0) != (host == tc.servedBy) {
					t.Errorf("%s had %d pulls of %s, which %q should serve", host, len(server.Pulls(tc.repository)), image, tc.servedBy)
				}
			}
		}
	})
}

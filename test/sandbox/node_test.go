package sandbox

import (
	"fmt"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAKeyMatchesARepositoryAsInTheKubelet(t *testing.T) {
	for _, c := range []struct {
		key, repository string
		want            bool
	}{
		{"https://r.test/v2/", "r.test/app", true},
		{"https://index.docker.io/v1/", "docker.io/library/pause", true},
		{"r.test", "r.test:5000/app", false},
		{"*.test", "r.test/app", true},
		{"*.test", "eu.r.test/app", false},
		{"r.*", "r.test:5000/app", false},
		{"r.test/team", "r.test/team-b/app", true},
		{"r.test/team", "r.test/other", false},
	} {
		if got := keyMatches(c.key, c.repository); got != c.want {
			t.Errorf("keyMatches(%q, %q) = %t", c.key, c.repository, got)
		}
	}
}

// bootWith boots a node from a cloud-config that installs these records.
func bootWith(w *Workload, os topology.OS, records ...node.Record) (*Node, error) {
	bundle := node.Pack("x.gz.b64", (&node.Bundle{Name: "registry", Records: records}).Encode())
	return w.boot(NodeSpec{Name: "n", OS: os, BootstrapData: fmt.Appendf(nil, `#cloud-config
write_files:
- {path: /etc/latchkey/install.sh, content: script}
- {path: /etc/latchkey/registry.bundle, encoding: gzip+base64, content: %s}
runcmd: ["sh /etc/latchkey/install.sh /etc/latchkey/registry.bundle || exit 1"]
`, bundle)})
}

func TestANodePullsWithWhatItsBootstrapDataGaveItAndNothingElse(t *testing.T) {
	s := &Sandbox{hosts: map[string]*testregistry.Registry{}}
	start := func(host string, options testregistry.Options) *testregistry.Registry {
		r, err := testregistry.Start(options)
		must(t, err)
		t.Cleanup(r.Close)
		must(t, r.Push("app:1"))
		must(t, r.Push("windows:1", testregistry.Windows(WindowsBuild+".1")))
		r.AddLogin("user", host)
		s.AddHost(host, r)
		return r
	}
	s.Registry = start("basic.test", testregistry.Options{})
	start("token.test", testregistry.Options{Auth: testregistry.Token, CA: s.Registry.CA()})
	private := start("private.test", testregistry.Options{})

	kubelet := func(host, password string) node.Record {
		return node.Record{Kind: node.KubeletLoginsRecord, Fields: []string{"/var/lib/kubelet/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, encode64([]byte("user:"+password)))}}
	}
	containerd := func(host string) node.Record {
		return node.Record{Kind: node.ContainerdLoginRecord, Fields: []string{node.ConfigVersion3, host, fmt.Sprintf("[table]\nusername = 'user'\npassword = %q", host)}}
	}
	file := func(name, content string) node.Record {
		return node.Record{Kind: node.ContainerdHostsRecord, Fields: []string{name, content}}
	}
	mirror := file("origin.test/hosts.toml", "[host.'https://token.test']")

	for name, c := range map[string]struct {
		image, want string
		records     []node.Record
	}{
		"the kubelet's login":            {"basic.test/app:1", "", []node.Record{kubelet("basic.test", "basic.test")}},
		"containerd's login for a token": {"token.test/app:1", "", []node.Record{containerd("token.test")}},
		"no login":                       {"basic.test/app:1", "no basic auth credentials", nil},
		"the kubelet's wrong login hides containerd's right one": {
			"basic.test/app:1", "401 Unauthorized", []node.Record{kubelet("basic.test", "wrong"), containerd("basic.test")},
		},
		"a missing image":  {"basic.test/none:1", "code = NotFound", []node.Record{containerd("basic.test")}},
		"another platform": {"basic.test/windows:1", "no match for platform", []node.Record{containerd("basic.test")}},
		"an unknown host":  {"elsewhere.test/app:1", "no such host", nil},
		"an unknown CA":    {"private.test/app:1", "x509", []node.Record{containerd("private.test")}},
		"a mirror's login": {"origin.test/app:1", "", []node.Record{mirror, containerd("token.test")}},
		"the origin's login goes to the mirror too": {
			"origin.test/app:1", "401 Unauthorized", []node.Record{mirror, containerd("token.test"), kubelet("origin.test", "origin")},
		},
		"a private CA": {"private.test/app:1", "", []node.Record{
			containerd("private.test"), file("private.test/hosts.toml", "ca = 'ca.crt'"), file("private.test/ca.crt", string(private.CA().PEM())),
		}},
	} {
		n, err := bootWith(&Workload{sandbox: s}, topology.Linux, c.records...)
		must(t, err)
		if _, err := n.Pull(t.Context(), c.image); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestANodeDoesNotBootWithTheInstallerOfAnotherSystem(t *testing.T) {
	if _, err := bootWith(&Workload{}, topology.Windows); err == nil || !strings.Contains(err.Error(), "does not run on windows") {
		t.Errorf("got %v", err)
	}
}

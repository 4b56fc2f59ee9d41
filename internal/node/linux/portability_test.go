//go:build linux

package linux_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/wish"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestShellcheckFindsNothing(t *testing.T) {
	t.Parallel()
	// SC2016 takes the $0 of the awk programs for a shell variable that was quoted by mistake.
	cmd := exec.CommandContext(t.Context(), programs.Path(t, "shellcheck"), "--shell=sh", "--exclude=SC2016", "-")
	cmd.Stdin = bytes.NewReader(node.Installer(topology.Linux))
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestTheInstallerLeavesRoomInUserData(t *testing.T) {
	if size := len(node.Pack("install.sh.gz.b64", node.Join(topology.Linux, false))); size > 17<<10 {
		t.Errorf("the packed installer has %d bytes", size)
	}
}

func TestTheInstallerForIgnitionUnpacksItself(t *testing.T) {
	t.Parallel()
	s := newPlainNode(t)
	s.installer = node.SelfUnpacking(node.Join(topology.Linux, false))
	if size := len(s.installer); size > 17<<10 {
		t.Errorf("the installer has %d bytes", size)
	}
	wrapped, err := base64.StdEncoding.AppendDecode(nil, node.Pack("registry.b64", everything().Bundle(t)))
	s.must(err)
	s.expect(pending, "--live", wrapped)
	s.refuse("is damaged", wrapped[:len(wrapped)/2])
	s.equal("what containerd loads", everythingLoaded(s), s.load(configFile))
	s.refuse("not a Latchkey bundle", nil)

	s.installer = bytes.Replace(s.installer, []byte("H4sI"), []byte("AAAA"), 1)
	s.refuse("cannot unpack itself", emptyBundle)
}

// The other tests use the machine's sh and awk. This one adds each further kind that is installed.
func TestOtherShellsAndAwksGiveTheSameFiles(t *testing.T) {
	t.Parallel()
	bundle := everything().Bundle(t)
	install := func(s *scratch) map[string]string {
		s.write(configFile, dialects[2].fill("\ufeff"+plainConfig+`  registry.config_path = '/hosts'
  registry.headers.X-Note = ["""
[CRI.registry]
""", "a\"]", 'C:\']
[CRI.registry.configs."`+private+`".auth]
  auth = "b2xkOm9sZA=="
[CRI.registry.mirrors."docker.io"]
  endpoint = [
    "https://old.example.com", # ]
  ]`))
		s.write("/hosts/docker.io/hosts.toml", "ca = 'own.pem'\n[host.'http://127.0.0.1:30020']\n[host.'https://own.example.com']\nclient = [['a', '']]")
		s.write("/hosts/"+private+"/own.crt", "")
		s.write(loginsFile, `{"auths":{"docker.io":{"auth":"YTpi"},"quay.io":{"auth":"YTpi","email":"\"é"},"x.io":{"auth":"YWI="}}}`)
		s.install(bundle)
		s.install(bundle)
		files := s.files()
		for name := range files {
			if strings.HasPrefix(name, "/etc/latchkey/placed/") {
				delete(files, name)
				continue
			}
			files[name] = strings.ReplaceAll(files[name], s.root, "")
		}
		return files
	}
	want := install(newScratch(t, containerd2))

	for _, name := range []string{"dash", "bash", "busybox", "mawk", "gawk"} {
		program, err := programs.Find(name)
		if err != nil {
			t.Logf("%s is not installed", name)
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScratch(t, containerd2)
			if strings.HasSuffix(name, "awk") {
				s.path = s.tools(map[string]string{"awk": program})
			} else {
				s.shell = filepath.Join(s.outside, "sh")
				s.must(os.Symlink(program, s.shell))
			}
			if name == "busybox" {
				s.path = s.tools(appletsOf(s, program))
			}
			s.equal("files", want, install(s))
		})
	}
}

func appletsOf(s *scratch, busybox string) map[string]string {
	out, err := exec.CommandContext(s.t.Context(), busybox, "--list").Output()
	s.must(err)
	applets := map[string]string{}
	for _, name := range strings.Fields(string(out)) {
		applets[name] = busybox
	}
	return applets
}

// awkward are the pieces that some layer between the Secret and its consumer treats as syntax.
var awkward = []string{
	`"`, `'`, `"""`, `'''`, `\`, `\\`, `\n`, `\u0041`, "$", "$(id)", "${a}", "`", "%", "%s", "%PATH%", "{{", "}}", "{%", "{#",
	":", ": ", "#", " # latchkey:added", "#latchkey:off ", "\n@key", "\n[a]", "[", "]", "=", "|", "&", "*", "<", "-", " ", "\t", "\n", "\r\n",
	"é", "日本", "\u0085", "\u00a0", "\u2028", "\ufeff", "\ufffd", "🔑", "null", "yes", "0o7", "a",
}

func arbitraryLogins(seed uint64) map[string]string {
	random := rand.New(rand.NewPCG(seed, 0))
	logins := map[string]string{}
	for i, piece := range awkward {
		password := piece
		for range random.IntN(8) {
			password += awkward[random.IntN(len(awkward))]
		}
		// A password that ends in a newline is refused, and a user name has neither colons nor newlines.
		if strings.HasSuffix(password, "\n") {
			password += "."
		}
		user := strings.NewReplacer(":", "c", "\n", "n", "\r", "r").Replace(awkward[random.IntN(len(awkward))])
		logins[fmt.Sprintf("r%d.example.com", i)] = user + ":" + password
	}
	return logins
}

func TestAnyPasswordReachesItsConsumerUnchanged(t *testing.T) {
	t.Parallel()
	for seed, d := range dialects {
		logins := arbitraryLogins(uint64(seed))
		t.Run(d.String(), func(t *testing.T) {
			t.Parallel()
			s := newScratch(t, d.containerd)
			s.write(configFile, d.fill(plainConfig))
			s.install(wish.Wish{Logins: logins}.Bundle(t))
			s.equal("containerd's logins", logins, s.load(configFile).Logins)
			s.equal("the kubelet's logins", logins, s.kubeletLogins())
			s.install(emptyBundle)
			s.equal("the config after removal", d.fill(plainConfig), s.read(configFile))
		})
	}
	t.Run("RKE2", func(t *testing.T) {
		t.Parallel()
		s, logins := newScratch(t, ""), arbitraryLogins(9)
		s.install(wish.Wish{Logins: logins, Provider: topology.RKE2}.Bundle(t))
		var file struct {
			Configs map[string]struct {
				Auth struct{ Username, Password string }
			}
		}
		// Like RKE2, and unlike the encoder, this reads YAML 1.1.
		s.must(yaml.Unmarshal([]byte(s.read("/etc/rancher/rke2/registries.yaml")), &file))
		got := map[string]string{}
		for host, config := range file.Configs {
			got[host] = config.Auth.Username + ":" + config.Auth.Password
		}
		s.equal("RKE2's logins", logins, got)
	})
}

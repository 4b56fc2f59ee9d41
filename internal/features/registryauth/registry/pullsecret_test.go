package registry

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

const annsFile = `{"auths":{"registry.example.com":{"auth":"YW5uOnB3"}}}`

var ann = Login{Username: "ann", Password: "pw"}

func withKey(key string) string { return strings.Replace(annsFile, "registry.example.com", key, 1) }

func withEntry(entry string) string { return `{"auths":{"registry.example.com":` + entry + `}}` }

func withAuth(login string) string { return withEntry(`{"auth":"` + encode(login) + `"}`) }

func inUTF16(text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		out = binary.LittleEndian.AppendUint16(out, unit)
	}
	return string(out)
}

const keyFile = "{\n  \"private_key\": \"a\\nb\"\n}\n"

// An empty key means .dockerconfigjson, an empty image registry.example.com/a:1, and an empty login ann's.
var acceptedSecrets = []struct {
	name, key, file, image string
	want                   Login
}{
	{name: "auth only", file: annsFile},
	{name: "username and password only, with an email", file: withEntry(`{"username":"ann","password":"pw","email":"ann@example.com"}`)},
	{
		name: "a robot name and a password with colons, quotes and template marks",
		file: withEntry(`{"auth":"cm9ib3QkY2krcHVsbDphOmIiY1xke3tlfX0lRiU="}`),
		want: Login{Username: "robot$ci+pull", Password: `a:b"c\d{{e}}%F%`},
	},
	{name: "a key with a scheme, a port and a trailing slash", file: withKey("https://registry.example.com:5000/"), image: "registry.example.com:5000/a:1"},
	{name: "Docker Hub under its old address", file: withKey("https://index.docker.io/v1/"), image: "docker.io/team/a:1"},
	{name: "Docker Hub under its API's address, for a short name", file: withKey("registry-1.docker.io"), image: "busybox"},
	{
		name:  "two logins for one host; the longer path wins",
		file:  `{"auths":{"registry.example.com":{"auth":"YW5uOnB3"},"registry.example.com/team":{"auth":"dGVhbTpvdGhlcg=="}}}`,
		image: "registry.example.com/team/a:1", want: Login{Username: "team", Password: "other"},
	},
	{name: "auth without its base64 padding", file: withEntry(`{"auth":"YW5uOnB3ZA"}`), want: Login{Username: "ann", Password: "pwd"}},
	{name: "auth that base64 wrapped", file: withEntry(`{"auth":"YW5u\nOnB3\n"}`)},
	{name: "auth overrides username and password", file: withEntry(`{"auth":"YW5uOnB3","username":"bob","password":"old"}`)},
	{name: "the old format, with no auths wrapper", key: ".dockercfg", file: `{"registry.example.com":{"auth":"YW5uOnB3"}}`},
	{name: "the new format under the old key", key: ".dockercfg", file: annsFile},
	{name: "an Opaque Secret with config.json", key: "config.json", file: annsFile},
	{name: "saved on Windows, with a BOM and CRLF", file: "\ufeff{\r\n\t\"auths\": {\"registry.example.com\": {\"auth\": \"YW5uOnB3\"}}\r\n}\r\n"},
	{name: "redirected by Windows PowerShell, in UTF-16", file: inUTF16(annsFile + "\r\n")},
	{name: "other letter case and stray spaces", file: `{"Auths":{" HTTPS://Registry.Example.com/v2 ":{"Auth":" YW5uOnB3 "}}}`},
	{name: "a spelling of Docker Hub that images also use", file: withKey("registry.hub.docker.com"), image: "registry.hub.docker.com/team/a:1"},
	{name: "one empty entry beside a good one", file: `{"auths":{"open.example.com":{"username":"","password":"","auth":""},` + annsFile[10:]},
	{name: "a glob", file: withKey("*.example.com")},
	{name: "an IPv6 address", file: withKey("[fd00::1]:5000"), image: "[fd00::1]:5000/a"},
	{name: "a repository called v2", file: withKey("registry.example.com/v2/v2/a"), image: "registry.example.com/v2/a"},
	{name: "a helper for other registries", file: `{"credHelpers":{"gcr.io":"gcloud"},` + annsFile[1:]},
	{name: "an identity token", file: withEntry(`{"auth":"` + encode("0000:") + `","identitytoken":"tok"}`), want: Login{IdentityToken: "tok"}},
	{name: "a password beside an identity token", file: withEntry(`{"auth":"YW5uOnB3","identitytoken":"tok"}`)},
	{name: "spaces around a password", file: withAuth("ann: pw "), want: Login{Username: "ann", Password: " pw "}},
	{name: "a JSON key file as the password", file: withAuth("_json_key:" + keyFile), want: Login{Username: "_json_key", Password: keyFile}},
}

func TestANodeUsesTheLoginOfAnyOrdinarySecret(t *testing.T) {
	for _, tc := range acceptedSecrets {
		t.Run(tc.name, func(t *testing.T) {
			secret := secretWith("pull", cmp.Or(tc.key, corev1.DockerConfigJsonKey), tc.file)
			image, want := cmp.Or(tc.image, "registry.example.com/a:1"), cmp.Or(tc.want, ann)
			p := poolWith(t, onePullSecret)
			got, _ := keyringOf(t, p, secret).Lookup(image)
			equal(t, "the keyring's login", want, got)
			for _, p.Provider = range []topology.Provider{topology.Kubeadm, topology.RKE2} {
				_, onNode := bundleOf(t, p, secret)
				got, _ = onNode.Lookup(image)
				equal(t, "the login on a node of "+string(p.Provider), want, got)
			}
		})
	}
}

func manyLogins(prefix string, n int) string {
	var words strings.Builder
	for i := range n {
		fmt.Fprintf(&words, `,"%s%d.example.com":{"auth":"YW5uOnB3"}`, prefix, i)
	}
	return `{"auths":{` + words.String()[1:] + `}}`
}

var refusedSecrets = []struct {
	name, file string
	words      []string
}{
	{"copied from a desktop whose logins are in a credential helper", `{"auths":{"registry.example.com":{}},"credsStore":"desktop"}`, []string{"registry.example.com", "helper"}},
	{"auth made with echo, so the password ends in a newline", withEntry(`{"auth":"YW5uOnB3Cg=="}`), []string{"registry.example.com", "newline"}},
	{"the whole file was base64-encoded once too often", "eyJhdXRocyI6e319", []string{"base64"}},
	{"only a credential helper", `{"credsStore":"desktop"}`, []string{"helper"}},
	{"no login", `{"auths":{}}`, []string{"no login"}},
	{"null", `null`, []string{"no login"}},
	{"nothing", " \n", []string{"empty"}},
	{"broken JSON", withEntry(`{"password":` + marker + `}`), []string{"not valid JSON", "byte 46"}},
	{"a list", `["` + marker + `"]`, []string{"not a JSON object"}},
	{"auths is a list", `{"auths":["` + marker + `"]}`, []string{`"auths"`}},
	{"a number for a password", withEntry(`{"username":"ann","password":123}`), []string{"registry.example.com", "strings"}},
	{"a login with no registry", `{"username":"ann","password":"` + marker + `"}`, []string{"not an object"}},
	{"auth in plain text", withEntry(`{"auth":"ann:` + marker + `"}`), []string{"not base64"}},
	{"auth without a colon", withAuth(marker), []string{"username:password"}},
	{"no password", withEntry(`{"username":"ann"}`), []string{"no password"}},
	{"no user name", withAuth(":" + marker), []string{"no user name"}},
	{"a colon in the user name", withEntry(`{"username":"a:b","password":"` + marker + `"}`), []string{"colon"}},
	{"a password that ends in CRLF", withAuth("ann:" + marker + "\r\n"), []string{"newline"}},
	{"a password that is not text", withAuth("ann:" + marker + "\xff"), []string{"UTF-8"}},
	{"a file in Latin-1", withEntry("{\"username\":\"ann\",\"password\":\"\xe9" + marker + "\"}"), []string{"UTF-8"}},
	{"a control character", withAuth("ann:\x1b" + marker), []string{"control character"}},
	{"a bearer token", withEntry(`{"registrytoken":"` + marker + `"}`), []string{"registrytoken"}},
	{"a login in the key", withKey("https://ann:" + marker + "@registry.example.com"), []string{"holds an @"}},
	{"a key that is no host", withKey("registry example.com"), []string{`"registry example.com" is not a registry`}},
	{"a port out of range", withKey("registry.example.com:70000"), []string{"is not a registry"}},
	{"too many logins", manyLogins("r", maxLogins+1), []string{"201 logins", "limit is 200"}},
	{"too many bytes", strings.Repeat("[", maxPullSecretSize+1), []string{"262145 bytes", "limit is 262144"}},
}

func TestAnUnusableSecretIsRefusedByName(t *testing.T) {
	for _, tc := range refusedSecrets {
		t.Run(tc.name, func(t *testing.T) {
			v := poolWith(t, onePullSecret).Variables.RegistryAuth
			err := CheckSources(t.Context(), v, sourcesOf(secretWith("pull", corev1.DockerConfigJsonKey, tc.file)))
			refused(t, err, append(tc.words, "Secret default/pull, key .dockerconfigjson")...)
			equal(t, "the reason", v1alpha1.SourceInvalidReason, problem.As(err).Reason)
		})
	}
}

func TestAMissingSecretOrKeyIsNamed(t *testing.T) {
	v := poolWith(t, "pullSecrets: [{name: pull, nodes: Windows}]").Variables.RegistryAuth
	refused(t, CheckSources(t.Context(), v, sourcesOf()), "default/pull does not exist")
	refused(t, CheckSources(t.Context(), v, sourcesOf(secretWith("pull", "dockerconfigjson", annsFile))), "its keys: dockerconfigjson")
}

func TestTheLimitOnLoginsHoldsAcrossSecrets(t *testing.T) {
	v := poolWith(t, "pullSecrets: [{name: a}, {name: b}]").Variables.RegistryAuth
	a := secretWith("a", "config.json", manyLogins("a", maxLogins))
	must(t, CheckSources(t.Context(), v, sourcesOf(a, secretWith("b", "config.json", manyLogins("a", 1)))))
	refused(t, CheckSources(t.Context(), v, sourcesOf(a, secretWith("b", "config.json", annsFile))), "default/b", "201 logins")
}

// Whatever the parser accepts must come back the same from the files that a node gets.
func FuzzPullSecret(f *testing.F) {
	for _, tc := range acceptedSecrets {
		f.Add([]byte(tc.file))
	}
	for _, tc := range refusedSecrets {
		if len(tc.file) < 1000 {
			f.Add([]byte(tc.file))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := parseDockerConfig(data)
		if err != nil {
			return
		}
		k, p := &Keyring{entries: entries}, poolWith(t, "")
		for _, p.Provider = range []topology.Provider{topology.Kubeadm, topology.RKE2} {
			onNode, err := FromBundle(k.Bundle(p))
			must(t, err)
			for _, e := range k.kubeletEntries() {
				got, _ := firstCovering(onNode.kubelet, e.scope)
				want, _ := firstCovering(k.kubeletEntries(), e.scope)
				equal(t, "the kubelet's login", want.login, got.login)
			}
			for host, e := range k.containerdTable() {
				equal(t, "containerd's login", e.login, onNode.containerd[apiHost(host)])
			}
		}
	})
}

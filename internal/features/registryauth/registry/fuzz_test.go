package registry

import (
	"net/url"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

// A revision is named after its encoding, so settings that were stored must encode and render the same again.
func FuzzStoredSettings(f *testing.F) {
	f.Add([]byte(`{"logins":[{"host":"*.example.com","path":"/a","username":"ann","password":"p","spellings":["x.example.com"]}],"sandboxImage":"example.com/pause:1"}`))
	f.Add([]byte(`{"mirrors":[{"registry":"docker.io","endpoints":[["https","m.test","/v2"]],"only":true,"rewrite":{"^a":"b"}}],"cas":{"m.test":"YQ=="}}`))
	f.Add([]byte(`{"clients":{"m.test":"YQ=="},"insecure":["lab.test:5000"],"proxy":{"https":"http://p.test","username":"ann","password":"p"}}`))
	f.Add([]byte(`{"mirrors":[{"registry":"","endpoints":[],"only":true}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		k, ok := Decode(data)
		if !ok {
			return
		}
		again, ok := Decode(k.Encode())
		if !ok {
			t.Fatalf("%s does not decode", k.Encode())
		}
		equal(t, "the encoding", string(k.Encode()), string(again.Encode()))
		third, _ := Decode(again.Encode())
		for _, provider := range []topology.Provider{topology.Kubeadm, topology.RKE2} {
			p := &topology.Pool{OS: topology.Linux, Provider: provider}
			equal(t, "the bundle", string(again.Bundle(p).Encode()), string(third.Bundle(p).Encode()))
		}
	})
}

// A proxy that is accepted gives a file of three variables with nothing to quote, from which a URL parser gets the login back.
func FuzzProxy(f *testing.F) {
	f.Add("http://proxy.example.com:3128/", ".corp.example.com", "ann", "p@ss w$rd'\n")
	f.Add(" HTTPS://[::1]:3128", "10.0.0.0/8", `corp\ann`, "%41+")
	f.Add("http://proxy.example.com/path", "a,b", "ann", "")
	f.Fuzz(func(t *testing.T, address, direct, user, password string) {
		const marker = "marker-password"
		_, err := parseProxy(&v1alpha1.Proxy{HTTP: strings.Replace(address, "//", "//ann:"+marker+"@", 1)})
		if strings.Contains(address, "//") && (err == nil || strings.Contains(err.Error(), marker)) {
			t.Errorf("a URL with a login gives %v", err)
		}

		p, err := parseProxy(&v1alpha1.Proxy{HTTP: address, NoProxy: []string{direct}})
		if err != nil || user == "" {
			return
		}
		p.Username, p.Password = user, password
		file := string(p.variables(&topology.Pool{OS: topology.Windows}, func(secret string) string { return secret }))
		lines := strings.Split(strings.TrimSuffix(file, "\n"), "\n")
		if len(lines) != 3 || strings.ContainsAny(file, " \t\r\"'\\$`#;") {
			t.Fatalf("the file is %q", file)
		}
		u, err := url.Parse(strings.TrimPrefix(lines[1], "HTTPS_PROXY="))
		must(t, err)
		equal(t, "the login", url.UserPassword(user, password).String(), u.User.String())
		equal(t, "the address", p.HTTPS, u.Scheme+"://"+u.Host)
		if !strings.HasSuffix(lines[2], ","+p.NoProxy) {
			t.Errorf("%s lacks %s", lines[2], p.NoProxy)
		}
	})
}

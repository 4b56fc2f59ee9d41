//go:build linux

package installers_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/test/wish"
)

func TestANodeOnAClosedNetworkPullsThroughItsProxyAndWithItsCertificate(t *testing.T) {
	t.Parallel()
	onNodes(t, func(t *testing.T, n *testNode) {
		const password = marker + ` $x'"\@:/%é#`
		proxy := testregistry.StartProxy()
		t.Cleanup(proxy.Close)
		proxy.SetLogin("ann", password)
		n.route("proxy.test:3128", proxy.Addr())
		outside := n.serve("outside.test", testregistry.Options{})
		outside.MakePublic("app", "other")
		proxy.Route("outside.test:443", outside.Addr())
		mutual := n.servePublic("mutual.corp.test", testregistry.Options{ClientCA: n.ca})
		unverified := n.servePublic("lab.corp.test:5000", testregistry.Options{})
		plain := n.servePublic("plain.corp.test:5000", testregistry.Options{PlainHTTP: true})

		w := trusting(wish.Wish{}, "outside.test", "mutual.corp.test")
		n.install(w)
		n.wantNoPull("outside.test/app:1", "no such host")
		n.wantNoPull("mutual.corp.test/app:1", "")
		n.wantNoPull("lab.corp.test:5000/app:1", "x509")
		n.wantNoPull("plain.corp.test:5000/app:1", "HTTP response")

		certificate, key, err := n.ca.IssuePEM()
		must(t, err)
		secret := v1alpha1.SecretReference{Name: wish.Secret}
		w.Keys = map[string][]byte{"username": []byte("ann"), "password": []byte(password), "tls.crt": certificate, "tls.key": key}
		w.Proxy = &v1alpha1.Proxy{HTTP: "http://proxy.test:3128", NoProxy: []string{".corp.test"}, Secret: &secret}
		w.ClientCertificates = []v1alpha1.ClientCertificate{{Registry: "mutual.corp.test", Secret: secret}}
		w.InsecureRegistries = []string{"lab.corp.test:5000", "plain.corp.test:5000"}
		if output := n.run(n.bundle(w), true); !strings.HasSuffix(output, "restart pending") {
			t.Errorf("a new proxy needs a restart: %s", output)
		}
		n.install(w)
		n.wantPull("outside.test/app:1", outside)
		n.wantPull("mutual.corp.test/app:1", mutual)
		n.wantPull("lab.corp.test:5000/app:1", unverified)
		n.wantPull("plain.corp.test:5000/app:1", plain)
		equal(t, "what the proxy was asked for", []string{"outside.test:443"}, proxy.Asked())

		if n.windows != nil {
			const acl = `powershell.exe -NoProfile -Command "(Get-Acl HKLM:\SYSTEM\CurrentControlSet\Services\kubelet).Sddl"`
			if got := strings.TrimSpace(n.windows.Run(acl).Stdout); !strings.HasSuffix(got, "(A;CI;KA;;;SY)(A;CI;KA;;;BA)") || strings.Count(got, "(") != 2 {
				t.Errorf("others may read the password in the kubelet's key: %s", got)
			}
		} else if shown := n.shell("systemctl show containerd kubelet"); strings.Contains(shown, marker) || strings.Count(shown, node.ProxyFile) != 2 {
			t.Error("want both units to name the file of variables, and to show no password")
		}

		t.Log("The installer's own downloads go through it too.")
		const program = "#!/bin/sh\n"
		downloads := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(program)) }))
		t.Cleanup(downloads.Close)
		proxy.Route("downloads.test", downloads.Listener.Addr().String())
		acr := &node.Bundle{Name: "acr"}
		acr.Add(node.ProgramRecord, n.dir+"/provider", "http://downloads.test/provider", fmt.Sprintf("%x", sha256.Sum256([]byte(program))), "")
		n.run(acr.Encode(), true)
		equal(t, "the download", program, n.shell("cat provider"))

		n.install(trusting(wish.Wish{}, "outside.test"))
		n.wantNoPull("outside.test/other:1", "no such host")
	})
}

package openstack

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	occm "k8s.io/cloud-provider-openstack/pkg/openstack"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

var awkwardText = []string{
	"a", "0", " ", "\t", "\n", `"`, "'", `\`, `\n`, "\\\n", "#", ";", "=", "[Global]", "$", "%s", "{{", ": ", "*", "&", "!", "~", "null",
	"é", "日本", "😀", "\u0085", "\u2028", "\ufeff", "\ufffd", "\x01", "\x7f", "\r", "\x00",
}

func TestAnyValueComesThroughGcfgUnchangedOrIsRefusedByName(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 1))
	carried, refused := 0, 0
	for range 3000 {
		var value string
		for range 1 + random.IntN(10) {
			value += awkwardText[random.IntN(len(awkwardText))]
		}
		// Go's ASCII quoting uses only escapes that YAML has too.
		c, err := readCloud([]byte(cloudsWith(fmt.Sprintf("user_id: u1, password: %+q", value))), "prod", "")
		if strings.ContainsAny(value, "\r\x00") {
			if refused++; err == nil || !strings.Contains(err.Error(), "auth.password") {
				t.Fatalf("%q: got %v, want a refusal that names auth.password", value, err)
			}
			continue
		}
		must(t, err)
		carried++
		if c.password != value {
			t.Fatalf("read %q as %q", value, c.password)
		}
		wantRoundTrips(t, c)

		className := strings.NewReplacer("\n", "x", "\t", "x").Replace(value)
		text := v1alpha1.ConfigText(value)
		d := derivation{account: &account{cloud: c}, settings: &v1alpha1.CloudConfig{
			LoadBalancer:        &v1alpha1.LoadBalancer{},
			LoadBalancerClasses: []v1alpha1.LoadBalancerClass{{Name: className, FloatingSubnet: text}},
			Networking:          &v1alpha1.Networking{PublicNetworkNames: []v1alpha1.ConfigText{text, text}},
		}}
		got, err := occm.ReadConfig(bytes.NewReader(d.cloudConf("")))
		must(t, err)
		if class := got.LoadBalancerClass[className]; class == nil || class.FloatingSubnet != value ||
			!cmp.Equal(got.Networking.PublicNetworkName, []string{value, value}) {
			t.Fatalf("%q came back as %+v and %q", value, class, got.Networking.PublicNetworkName)
		}
	}
	if carried < 1000 || refused < 100 {
		t.Errorf("only %d values were carried and %d refused", carried, refused)
	}
}

// wantRoundTrips checks the two files that a cloud is written to.
func wantRoundTrips(t *testing.T, c *cloud) {
	t.Helper()
	d := derivation{account: &account{cloud: c}, settings: withDefaults(&v1alpha1.CloudConfig{}, &networks{})}
	conf, err := occm.ReadConfig(bytes.NewReader(d.cloudConf("")))
	must(t, err)
	g := conf.Global
	got := &cloud{name: c.name, authURL: g.AuthURL, region: g.Region, endpointType: string(g.EndpointType), insecure: g.TLSInsecure == "true", login: login{
		user: reference{g.UserID, g.Username}, userDomain: reference{g.UserDomainID, g.UserDomainName}, password: g.Password,
		project: reference{g.TenantID, g.TenantName}, projectDomain: reference{g.TenantDomainID, g.TenantDomainName}, trustID: g.TrustID,
		credential: reference{g.ApplicationCredentialID, g.ApplicationCredentialName}, credentialSecret: g.ApplicationCredentialSecret,
	}}
	internals := cmp.Options{cmp.AllowUnexported(cloud{}, login{}, reference{}), cmpopts.IgnoreFields(cloud{}, "notes")}
	if diff := cmp.Diff(c, got, internals); diff != "" {
		t.Fatalf("through cloud.conf:\n%s", diff)
	}

	text, err := c.cloudsYAML(c.name, "")
	must(t, err)
	got, err = readCloud(text, c.name, "")
	must(t, err)
	if diff := cmp.Diff(c, got, internals); diff != "" {
		t.Fatalf("through clouds.yaml:\n%s", diff)
	}
}

func FuzzReadCloud(f *testing.F) {
	f.Add([]byte(cloudsWith(credential, "verify: no", "regions: [north]", "interface: internalURL")))
	f.Add([]byte(cloudsWith(`username: ann, password: 'a#b;c"d\e', project_name: web, domain_name: corp`)))
	f.Add([]byte(cloudsWith("<<: [{user_id: &id u1}, {trust_id: *id}], password: !!binary cHc=")))
	for _, test := range refusedFiles {
		if len(test.clouds) <= maxValue {
			f.Add([]byte(test.clouds))
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if c, err := readCloud(text, "prod", ""); err == nil {
			wantRoundTrips(t, c)
			if len(c.tokenRequest()) == 0 {
				t.Error("the login makes no request")
			}
		}
	})
}

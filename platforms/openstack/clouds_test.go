package openstack

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	cpo "k8s.io/cloud-provider-openstack/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

func TestBothConsumersReadTheIntendedLogin(t *testing.T) {
	byCredential := cpo.AuthOpts{ApplicationCredentialID: "77ab", ApplicationCredentialSecret: "s3cret"}
	with := func(edit func(*cpo.AuthOpts)) cpo.AuthOpts {
		want := byCredential
		edit(&want)
		return want
	}
	const ann = "username: ann, password: pw, "
	tests := []struct {
		name, clouds, ca string
		want             cpo.AuthOpts
	}{
		{
			name: "a password with comment marks, a quote and a backslash",
			clouds: `clouds:
  prod:
    auth:
      auth_url: https://keystone.example.com:5000/v3
      username: ann
      password: 'a#b;c"d\e'
      project_id: 5f1c
      user_domain_name: Default
    region_name: RegionOne
`,
			want: cpo.AuthOpts{
				AuthURL: "https://keystone.example.com:5000/v3", Username: "ann", Password: `a#b;c"d\e`,
				TenantID: "5f1c", UserDomainName: "Default", Region: "RegionOne",
			},
		},
		{
			name:   "values that look like numbers and booleans",
			clouds: cloudsWith("username: no, password: 0123, project_id: 1e5, user_domain_id: default"),
			want:   cpo.AuthOpts{Username: "no", Password: "0123", TenantID: "1e5", UserDomainID: "default"},
		},
		{
			name:   "values that look like a date, a float and a truth",
			clouds: cloudsWith("user_id: 2001-01-01, password: 1.50, project_id: True"),
			want:   cpo.AuthOpts{UserID: "2001-01-01", Password: "1.50", TenantID: "True"},
		},
		{
			name:   "user and project in different domains",
			clouds: cloudsWith(ann + "user_domain_name: ldap, project_name: web, project_domain_name: Default"),
			want:   cpo.AuthOpts{Username: "ann", Password: "pw", UserDomainName: "ldap", TenantName: "web", TenantDomainName: "Default"},
		},
		{
			name:   "an application credential with a project left beside it",
			clouds: cloudsWith(credential+", project_id: 5f1c", "auth_type: v3applicationcredential", "interface: internalURL"),
			want:   with(func(o *cpo.AuthOpts) { o.EndpointType = "internal" }),
		},
		{
			name:   "a workstation's CA path, and the CA itself in the Secret",
			clouds: cloudsWith(credential, "cacert: /home/ann/ca.pem"), ca: newCA(t),
			want: with(func(o *cpo.AuthOpts) { o.CAFile = "/etc/config/ca.crt" }),
		},
		{
			name:   "paths to this machine's files are neither opened nor passed on",
			clouds: cloudsWith(credential, "cacert: testdata/absent", "cert: testdata/absent", "key: testdata/absent", "verify: testdata/absent"),
			want:   byCredential,
		},
		{
			name:   "a blank cacert key, and no TLS check",
			clouds: cloudsWith(credential, "verify: false"), ca: "\n",
			want: with(func(o *cpo.AuthOpts) { o.TLSInsecure = "true" }),
		},
		{"verify in an older spelling", cloudsWith(credential, `verify: "No"`), "", with(func(o *cpo.AuthOpts) { o.TLSInsecure = "true" })},
		{"endpoint_type before interface", cloudsWith(credential, "endpoint_type: Admin", "interface: public"), "", with(func(o *cpo.AuthOpts) { o.EndpointType = "admin" })},
		{"a list of one region", cloudsWith(credential, "regions: [{name: north}]"), "", with(func(o *cpo.AuthOpts) { o.Region = "north" })},
		{"a list of several regions chooses none", cloudsWith(credential, "regions: [north, south]"), "", byCredential},
		{"a password beside a credential stays behind", cloudsWith(ann + "user_domain_name: Default, " + credential), "", byCredential},
		{"a BOM and CRLF", "\ufeff" + strings.ReplaceAll(cloudsWith(credential), "\n", "\r\n"), "", byCredential},
		{"another cloud's faults do not matter", cloudsWith(credential) + "  broken: [1]\n", "", byCredential},
		{
			name:   "auth_type chooses the password where there are both",
			clouds: cloudsWith("user_id: u1, password: pw, "+credential, "auth_type: password"),
			want:   cpo.AuthOpts{UserID: "u1", Password: "pw"},
		},
		{
			name:   "IDs win over names and take no domain",
			clouds: cloudsWith(ann + "user_id: u1, user_domain_name: Default, project_id: 5f1c, project_name: web, project_domain_id: default"),
			want:   cpo.AuthOpts{UserID: "u1", Password: "pw", TenantID: "5f1c"},
		},
		{
			name:   "domain_name serves user and project",
			clouds: cloudsWith(ann + "tenant_name: web, domain_name: corp"),
			want:   cpo.AuthOpts{Username: "ann", Password: "pw", UserDomainName: "corp", TenantName: "web", TenantDomainName: "corp"},
		},
		{
			name:   "default_domain is an ID, and fills only gaps",
			clouds: cloudsWith(ann + "project_name: web, user_domain_name: ldap, default_domain: default"),
			want:   cpo.AuthOpts{Username: "ann", Password: "pw", UserDomainName: "ldap", TenantName: "web", TenantDomainID: "default"},
		},
		{
			name:   "the user's domain serves a project that has none",
			clouds: cloudsWith(ann + "project_name: web, user_domain_id: d1, user_domain_name: corp"),
			want:   cpo.AuthOpts{Username: "ann", Password: "pw", UserDomainID: "d1", TenantName: "web", TenantDomainID: "d1"},
		},
		{
			name:   "dashes, capitals and stray spaces, but not in the password",
			clouds: cloudsWith(`User-ID: " u1 ", password: " pw ", tenant-id: 5f1c`),
			want:   cpo.AuthOpts{UserID: "u1", Password: " pw ", TenantID: "5f1c"},
		},
		{
			name: "anchors and merges",
			clouds: "base: &base {auth_url: " + `"` + keystoneURL + `", user_id: u1, password: old}` +
				"\nclouds:\n  prod:\n    auth: {password: new, <<: [*base]}\n",
			want: cpo.AuthOpts{UserID: "u1", Password: "new"},
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			config, err := deriveFrom(t, "{}", test.clouds, test.ca)
			must(t, err)
			got, _ := readBack(t, cloudConfOf(config))
			if test.want.AuthURL == "" {
				test.want.AuthURL = keystoneURL
			}
			if diff := cmp.Diff(test.want, got.Global); diff != "" {
				t.Error(diff)
			}
			wantOnlyKnownKeys(t, cloudConfOf(config))
			if _, delivered := config.Secrets[0].Data["ca.crt"]; delivered != (test.want.CAFile != "") {
				t.Errorf("ca.crt is delivered: %t, but ca-file is %q", delivered, test.want.CAFile)
			}
		})
	}
}

func aliasBomb(first, next string) string {
	text := "a0: &a0 " + first + "\n"
	for i := 1; i < 60; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d "+next+"\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	return text + "clouds: {prod: {auth: *a59}}\n"
}

var refusedFiles = []struct {
	name, clouds string
	words        []string
}{
	{"straight from Horizon, with no password", cloudsWith("username: ann, project_id: 5f1c, user_domain_name: Default"), []string{"password", "Horizon"}},
	{"no auth block", "clouds:\n  prod:\n    region_name: RegionOne\n", []string{"no auth block"}},
	{"the cloud has another name", strings.Replace(cloudsWith(credential), "prod", "openstack", 1), []string{`"prod"`, `"openstack"`}},
	{"an empty file", "", []string{`"clouds"`}},
	{"a cloud.conf in its place", "[Global]\npassword = s3cret\n", []string{"clouds.yaml"}},
	{"broken YAML", "clouds:\n  prod:\n    password: s3cret: x\n", []string{"not valid YAML near line 3"}},
	{"a bare password that starts with a star", cloudsWith("user_id: u1, password: *s3cret"), []string{"not valid YAML", "quotes"}},
	{"a bare password that starts with an exclamation mark", cloudsWith("user_id: u1, password: !s3cret x"), []string{"auth.password is not text"}},
	{"a bare password in braces", cloudsWith("user_id: u1, password: {s3cret}"), []string{"auth.password is not text"}},
	{"a carriage return in a password", cloudsWith(`user_id: u1, password: "s3cret\r"`), []string{"auth.password", "carriage return"}},
	{"a password that is not UTF-8", cloudsWith("user_id: u1, password: !!binary /w=="), []string{"auth.password", "UTF-8"}},
	{"a value past the limit", cloudsWith("user_id: u1, password: " + strings.Repeat("s3cret", 700)), []string{"auth.password", "4096"}},
	{"a file past the limit", cloudsWith(credential) + strings.Repeat("#", maxCloudsYAML), []string{"262144"}},
	{"a token", cloudsWith("token: s3cret"), []string{"token", "expire"}},
	{"a federated login", cloudsWith("user_id: u1, password: s3cret", "auth_type: v3oidcpassword"), []string{"auth_type"}},
	{"a credential with no secret", cloudsWith("application_credential_id: 77ab"), []string{"application_credential_secret"}},
	{"a credential's name with no user", cloudsWith("application_credential_name: k8s, application_credential_secret: s3cret"), []string{"username"}},
	{"a password where auth_type promises a credential", cloudsWith("user_id: u1, password: s3cret", "auth_type: v3applicationcredential"), []string{"application_credential_id"}},
	{"a user's name with no domain", cloudsWith("username: ann, password: s3cret, project_id: 5f1c"), []string{"user_domain_name"}},
	{"a project's name with no domain", cloudsWith("user_id: u1, password: s3cret, project_name: web"), []string{"project_domain_name"}},
	{"system scope", cloudsWith("user_id: u1, password: s3cret, system_scope: all"), []string{"system_scope"}},
	{"an unknown interface", cloudsWith(credential, "interface: s3cret"), []string{"interface"}},
	{"no address", "clouds: {prod: {auth: {" + credential + "}}}", []string{"auth_url is missing"}},
	{"a login in the address", strings.Replace(cloudsWith(credential), "//", "//ann:s3cret@", 1), []string{"auth_url"}},
	{"a file as the address", strings.Replace(cloudsWith(credential), "https", "file", 1), []string{"auth_url"}},
	{"Keystone v2.0", strings.Replace(cloudsWith(credential), "/v3", "/v2.0", 1), []string{"v2.0"}},
	// Expanding either bomb would take 9^59 steps, so that these cases end at all shows that nothing does.
	{"an alias bomb", aliasBomb("[x]", "[%s]"), []string{"aliases expand too far"}},
	{"a bomb of merges", aliasBomb("{x: y}", "{<<: [%s]}"), []string{"aliases expand too far"}},
	{"a mapping that merges itself", "clouds: &all {<<: *all}", []string{"aliases expand too far"}},
}

func TestABadFileIsRefusedWithItsCauseAndWithoutItsSecrets(t *testing.T) {
	for _, test := range refusedFiles {
		t.Run(test.name, func(t *testing.T) {
			_, err := deriveFrom(t, "{}", test.clouds, "")
			wantProblem(t, err, v1alpha1.SourceInvalidReason, append([]string{"Secret team/clouds, key clouds.yaml"}, test.words...)...)
		})
	}
}

func TestOnlyTheCertificatesOfCacertAreDelivered(t *testing.T) {
	first, second := newCA(t), newCA(t)
	const key = "-----BEGIN PRIVATE KEY-----\nczNjcmV0\n-----END PRIVATE KEY-----\n"
	for name, test := range map[string]struct{ in, want string }{
		"a chain stays in order":          {first + second, first + second},
		"a BOM, CRLF and indentation go":  {"\ufeff" + strings.ReplaceAll(first, "\n", "\r\n  "), first},
		"a private key stays behind":      {key + first + "a comment\n", first},
		"a damaged certificate stays out": {strings.ReplaceAll(key, "PRIVATE KEY", "CERTIFICATE") + first, first},
	} {
		t.Run(name, func(t *testing.T) {
			config, err := deriveFrom(t, "{}", cloudsWith(credential), test.in)
			must(t, err)
			if diff := cmp.Diff(test.want, string(config.Secrets[0].Data["ca.crt"])); diff != "" {
				t.Error(diff)
			}
		})
	}
	for in, word := range map[string]string{"/home/ann/s3cret.pem": "no PEM certificate", strings.Repeat(first, 1000): "the limit"} {
		_, err := deriveFrom(t, "{}", cloudsWith(credential), in)
		wantProblem(t, err, v1alpha1.SourceInvalidReason, "key cacert", word)
	}
}

package openstack

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	cpo "k8s.io/cloud-provider-openstack/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/test/testkeystone"
)

var loopbackAllowed = netguard.Dialer{AllowLocal: true}

// logins has each kind of login, and the "auth" object that Keystone must get for it.
var logins = []struct{ name, auth, request string }{
	{
		"a user and a project by name, in different domains",
		"username: ann, password: s3cret, user_domain_name: ldap, project_name: web, project_domain_name: Default",
		"{identity: {methods: [password], password: {user: {name: ann, password: s3cret, domain: {name: ldap}}}}, scope: {project: {name: web, domain: {name: Default}}}}",
	},
	{
		"both domains by one ID",
		"username: ann, password: s3cret, domain_id: d1, project_name: web",
		"{identity: {methods: [password], password: {user: {name: ann, password: s3cret, domain: {id: d1}}}}, scope: {project: {name: web, domain: {id: d1}}}}",
	},
	{
		"Horizon's download, with the password added",
		"username: ann, password: s3cret, user_domain_name: Default, project_id: 5f1c, project_name: web",
		"{identity: {methods: [password], password: {user: {name: ann, password: s3cret, domain: {name: Default}}}}, scope: {project: {id: 5f1c}}}",
	},
	{
		"a user by ID, with a name and a domain beside it",
		"user_id: u1, username: ann, password: s3cret, user_domain_name: Default, project_name: web",
		"{identity: {methods: [password], password: {user: {id: u1, password: s3cret}}}, scope: {project: {name: web, domain: {name: Default}}}}",
	},
	{
		"a user in their default project",
		"username: ann, password: s3cret, domain_name: corp",
		"{identity: {methods: [password], password: {user: {name: ann, password: s3cret, domain: {name: corp}}}}}",
	},
	{
		"a trust",
		"user_id: u1, password: s3cret, trust_id: t1, project_id: 5f1c",
		"{identity: {methods: [password], password: {user: {id: u1, password: s3cret}}}, scope: {'OS-TRUST:trust': {id: t1}}}",
	},
	{
		"an application credential by ID, with a user and a project beside it",
		credential + ", username: ann, project_id: 5f1c",
		"{identity: {methods: [application_credential], application_credential: {id: 77ab, secret: s3cret}}}",
	},
	{
		"an application credential by name",
		"application_credential_name: k8s, application_credential_secret: s3cret, username: ann, user_domain_name: ldap, project_name: web",
		"{identity: {methods: [application_credential], application_credential: {name: k8s, secret: s3cret, user: {name: ann, domain: {name: ldap}}}}}",
	},
}

// realCloud holds what the logins name, under the IDs that Keystone has given it.
type realCloud struct {
	*testkeystone.Keystone
	real func(string) string
}

func startKeystone(t *testing.T) realCloud {
	t.Helper()
	k := testkeystone.Start(t)
	ann := k.AddUser("ann", "s3cret")
	ids := []string{"u1", ann.ID, "d1", k.DomainID, "5f1c", k.ProjectID, "t1", k.AddUser("bob", "other").Trust(ann), "77ab", ann.AddCredential("k8s", "s3cret", nil).ID}
	for i := 1; i < len(ids); i += 2 {
		ids[i] = strconv.Quote(ids[i])
	}
	ldap := testkeystone.Start(t)
	stranger := ldap.AddUser("ann", "s3cret")
	stranger.AddCredential("k8s", "s3cret", nil)
	k.Grant(stranger)
	return realCloud{k, strings.NewReplacer(append(ids, "Default", k.DomainName, "corp", k.DomainName, "ldap", ldap.DomainName)...).Replace}
}

func cloudsAt(address, auth string, beside ...string) string {
	return strings.Replace(cloudsWith(auth, beside...), keystoneURL, address, 1)
}

func TestTheCloudControllersClientLogsInWithTheFileAsOurCheckDoes(t *testing.T) {
	k := startKeystone(t)
	for _, test := range logins {
		t.Run(test.name, func(t *testing.T) {
			earlier, mount := len(k.Requests()), t.TempDir()
			config, err := deriveFrom(t, "secrets: [{mountPath: '"+mount+"'}]", cloudsAt(k.URL, k.real(test.auth)), string(k.CA))
			must(t, err)
			for key, content := range config.Secrets[0].Data {
				must(t, os.WriteFile(filepath.Join(mount, key), content, 0o600))
			}
			parsed, _ := readBack(t, cloudConfOf(config))
			_, err = cpo.NewOpenStackClient(&parsed.Global, "test")
			must(t, err)
			if verdict := config.Login.Try(t.Context(), loopbackAllowed); verdict != platform.Accepted {
				t.Errorf("our check says %s", verdict)
			}

			var want any
			must(t, json.Unmarshal(toJSON(t, "auth: "+k.real(test.request)), &want))
			requests := k.Requests()[earlier:]
			if len(requests) != 2 {
				t.Fatalf("Keystone got %d requests", len(requests))
			}
			for i, who := range []string{"the cloud controller", "our check"} {
				var got any
				must(t, json.Unmarshal(requests[i], &got))
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("the request of %s:\n%s", who, diff)
				}
			}

			manila := manilaOptionsOf(t, cloudsAt(k.URL, k.real(test.auth)), string(k.CA))
			_, err = cpo.NewOpenStackClient(manila, "test")
			must(t, err)

			parsed.Global.CAFile = ""
			if _, err := cpo.NewOpenStackClient(&parsed.Global, "test"); err == nil {
				t.Error("the login works without the private CA")
			}
		})
	}
}

func TestOnlyADefiniteRefusalCounts(t *testing.T) {
	k := startKeystone(t)
	answering := func(status int, body string, header ...string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if len(header) > 0 {
				w.Header().Set(header[0], header[1])
			}
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		}))
		t.Cleanup(server.Close)
		return cloudsAt(server.URL, credential)
	}
	tests := []struct {
		name, clouds string
		ca           []byte
		want         platform.Answer
	}{
		{"a wrong password", cloudsAt(k.URL, k.real("user_id: u1, password: wrong")), k.CA, platform.Refused},
		{"an unknown application credential", cloudsAt(k.URL, credential), k.CA, platform.Refused},
		{"an unknown name", cloudsAt(k.URL, k.real("user_id: u1, application_credential_name: none, application_credential_secret: s3cret")), k.CA, platform.Refused},
		{"an address with no version", cloudsAt(strings.TrimSuffix(k.URL, "v3"), k.real(credential)), k.CA, platform.Accepted},
		{"no TLS check", cloudsAt(k.URL+"/", k.real(credential), "verify: false"), nil, platform.Accepted},
		{"an untrusted certificate", cloudsAt(k.URL, credential), nil, platform.Unanswered},
		{"a gateway that wants its own login", answering(401, "", "WWW-Authenticate", `Basic realm="edge"`), nil, platform.Unanswered},
		{"a firewall", answering(403, ""), nil, platform.Unanswered},
		{"another path", answering(404, "Not Found"), nil, platform.Unanswered},
		{"an outage", answering(503, ""), nil, platform.Failing},
		{"a rate limit", answering(429, ""), nil, platform.Failing},
		{"a web page", answering(200, "<html>"), nil, platform.Unanswered},
		{"a redirect is not followed", answering(307, "", "Location", k.URL+"/auth/tokens"), k.CA, platform.Unanswered},
		{"a header past the limit", answering(201, "", "X-Subject-Token", strings.Repeat("x", 2*maxAnswer)), nil, platform.Unanswered},
		{"a body is read only up to the limit", answering(404, strings.Repeat(" ", maxAnswer)+"application credential"), nil, platform.Unanswered},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			config, err := deriveFrom(t, "{}", test.clouds, string(test.ca))
			must(t, err)
			if got := config.Login.Try(t.Context(), loopbackAllowed); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestAKeystoneOnLoopbackIsNotDialedByDefault(t *testing.T) {
	k := startKeystone(t)
	config, err := deriveFrom(t, "{}", cloudsAt(k.URL, credential), string(k.CA))
	must(t, err)
	if got := config.Login.Try(t.Context(), netguard.Dialer{}); got != platform.Unanswered || len(k.Requests()) > 0 {
		t.Errorf("got %s after %d requests", got, len(k.Requests()))
	}
}

func TestAHangingKeystoneIsLeftWhenTimeIsUp(t *testing.T) {
	ctx, timeUp := context.WithCancel(t.Context())
	defer timeUp()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		timeUp()
		<-r.Context().Done()
	}))
	defer server.Close()
	config, err := deriveFrom(t, "{}", cloudsAt(server.URL, credential), "")
	must(t, err)
	if got := config.Login.Try(ctx, loopbackAllowed); got != platform.Unanswered {
		t.Errorf("got %s", got)
	}
}

func TestALoginsDigestChangesOnlyWithWhatKeystoneWouldSee(t *testing.T) {
	digest := func(variable, clouds, retry string) [32]byte {
		secret := cloudsSecret("clouds", clouds, "")
		secret.Annotations = map[string]string{v1alpha1.RetryLoginAnnotation: retry}
		config, err := Platform{}.CloudConfig(t.Context(), liveCluster(t, variable, ownIdentity, "{ready: true}"), readerOf(secret))
		must(t, err)
		return config.Login.Digest
	}
	base := digest("{}", cloudsWith(credential), "")
	if digest("loadBalancer: {internal: true}", cloudsWith(credential, "region_name: south", "# a comment"), "") != base {
		t.Error("a setting, a region or a comment would have the login tried again")
	}
	if digest("{}", cloudsWith(credential+"2"), "") == base || digest("{}", cloudsWith(credential), "1") == base {
		t.Error("a new secret or the retry annotation would not have the login tried again")
	}
}

package node_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const (
	identities    = "/subscriptions/11111111-1111-1111-1111-111111111111/resourcegroups/Images/providers/Microsoft.ManagedIdentity/userAssignedIdentities/"
	pullIdentity  = identities + "Puller"
	otherIdentity = identities + "Stranger"

	// acrUser is the user name under which ACR takes a refresh token.
	acrUser = "00000000-0000-0000-0000-000000000000"
)

func accessTokenOf(identity string) string { return "access token of " + identity }

type acrStandIn struct {
	*testregistry.Registry
	refreshToken string
}

// addACR starts a stand-in for ACR that exchanges the access token of pullIdentity, and no other, for a login.
func (s *site) addACR(t *testing.T, hosts ...string) acrStandIn {
	t.Helper()
	acr := s.addRegistry(t, hosts[0], testregistry.Options{Auth: testregistry.Token, Names: hosts}, "base:1")
	acr.RefuseAnonymousTokens()
	for _, host := range hosts {
		s.routes[host] = acr.Addr()
	}
	refreshToken := sandbox.Marker("refresh-token")
	acr.AddLogin(acrUser, refreshToken)
	acr.Handle("POST /oauth2/exchange", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.PostFormValue("access_token") != accessTokenOf(pullIdentity) {
			http.Error(w, "unknown identity", http.StatusUnauthorized)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]string{"refresh_token": refreshToken})
	}))
	return acrStandIn{acr, refreshToken}
}

// tokenService stands in for Azure on one machine: it gives tokens for the identities attached to it.
type tokenService struct {
	machine *sandbox.Node
	mu      sync.Mutex
	asked   []string
}

func (ts *tokenService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	identity := r.FormValue("mi_res_id")
	ts.mu.Lock()
	ts.asked = append(ts.asked, identity)
	ts.mu.Unlock()
	if !slices.ContainsFunc(ts.machine.Identities, func(id string) bool { return strings.TrimPrefix(id, "azure://") == identity }) {
		http.Error(w, `{"error":"invalid_request","error_description":"Identity not found"}`, http.StatusBadRequest)
		return
	}
	_ = json.NewEncoder(w).Encode(map[string]string{
		"access_token": accessTokenOf(identity),
		"expires_on":   strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10),
		"resource":     r.FormValue("resource"),
		"token_type":   "Bearer",
	})
}

func (ts *tokenService) wantAskedOnlyFor(t *testing.T, identity string) {
	t.Helper()
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if got := slices.Compact(slices.Clone(ts.asked)); !slices.Equal(got, []string{identity}) {
		t.Errorf("%s asked for tokens of %q, want only %q", ts.machine.Name, got, identity)
	}
}

func (s *site) bootOnAzure(t *testing.T, pool string, containerd realnode.Containerd) (*realnode.Node, *tokenService) {
	t.Helper()
	tokens := &tokenService{machine: s.nextMachine(t, pool)}
	server := httptest.NewServer(tokens)
	t.Cleanup(server.Close)
	s.routes[realnode.IdentityAddress] = server.Listener.Addr().String()
	return s.boot(t, tokens.machine, realnode.Options{Containerd: containerd, ACRProvider: true}), tokens
}

func TestOnlyTheConfiguredIdentityPullsFromACRAndPassesTheGate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	acr := s.addACR(t, "contoso.azurecr.io")
	s.create(t, sandbox.Spec{
		Pools: []sandbox.Pool{
			sandbox.Linux(2),
			{Name: "other", Replicas: 2, Overrides: sandbox.Variables{"acrPull": v1alpha1.ACRPull{IdentityID: otherIdentity}}},
		},
		Variables: sandbox.Variables{
			"acrPull":   v1alpha1.ACRPull{IdentityID: "azure://" + pullIdentity},
			"pullCheck": "images: [{image: contoso.azurecr.io/base:1, nodes: Workers}]",
		},
	})

	containerds := []realnode.Containerd{realnode.Containerd1, realnode.Containerd2}
	for _, containerd := range containerds {
		n, tokens := s.bootOnAzure(t, "other", containerd)
		s.waitGate(t, n.Name, metav1.ConditionFalse, "contoso.azurecr.io", "az role assignment create", otherIdentity)
		tokens.wantAskedOnlyFor(t, otherIdentity)
	}
	if pulls := acr.Pulls("base"); len(pulls) > 0 {
		t.Errorf("the wrong identity pulled: %+v", pulls)
	}

	for _, containerd := range containerds {
		n, tokens := s.bootOnAzure(t, "linux", containerd)
		s.waitGate(t, n.Name, metav1.ConditionTrue, v1alpha1.VerifiedReason)
		tokens.wantAskedOnlyFor(t, pullIdentity)
	}
	if len(acr.Pulls("base")) == 0 {
		t.Error("the registry saw no pull")
	}
	_, err := s.WaitCondition(t.Context(), v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionFalse, "az role assignment create")
	must(t, err)
}

func TestTheIdentityPullsInEveryCloudAndRegionBesideALogin(t *testing.T) {
	t.Parallel()
	for cloud, domain := range map[string]string{
		"AzurePublicCloud": "azurecr.io", "AzureChinaCloud": "azurecr.cn", "AzureUSGovernmentCloud": "azurecr.us",
	} {
		t.Run(cloud, func(t *testing.T) {
			t.Parallel()
			s := newSharedSite(t)
			hosts := []string{"contoso." + domain, "contoso.westeurope.geo." + domain, "contoso-a1b2c3." + domain}
			s.addACR(t, hosts...)
			private := s.addRegistry(t, "private.example.com", testregistry.Options{}, "app:1")
			s.putLogins(t, map[string]login{"private.example.com": grant(private, "ann")})
			s.create(t, sandbox.Spec{
				Pools: []sandbox.Pool{sandbox.Linux(1)},
				Variables: sandbox.Variables{
					"acrPull":      v1alpha1.ACRPull{IdentityID: pullIdentity},
					"registryAuth": "pullSecrets: [{name: pull-secret}]",
				},
				EditTemplate: func(template *unstructured.Unstructured) {
					if template.GetKind() == "AzureClusterTemplate" {
						must(t, unstructured.SetNestedField(template.Object, cloud, "spec", "template", "spec", "azureEnvironment"))
					}
				},
			})

			n, tokens := s.bootOnAzure(t, "linux", realnode.Containerd2)
			for _, host := range hosts {
				wantPull(t, n, host+"/base:1")
			}
			wantPull(t, n, "private.example.com/app:1")
			tokens.wantAskedOnlyFor(t, pullIdentity)

			bare := s.powerOn(t, realnode.Options{NoSandboxImage: true, UserData: tokens.machine.BootstrapData})
			s.wantNoJoin(t, bare, "acr-credential-provider is missing")
		})
	}
}

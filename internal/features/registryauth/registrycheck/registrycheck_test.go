package registrycheck

import (
	"context"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	host = "registry.example.com"
	// public is from a range that is reserved for documentation.
	public = "192.0.2.10"
)

// network is an injected resolver and dialer. Whatever address is dialled, it connects to the test's own server.
type network struct {
	server string
	names  map[string]string

	mu      sync.Mutex
	dialled []string
}

func (n *network) dialer(allowLocal bool) netguard.Dialer {
	return netguard.Dialer{
		AllowLocal: allowLocal,
		Lookup: func(_ context.Context, _, name string) ([]netip.Addr, error) {
			address, err := netip.ParseAddr(n.names[name])
			return []netip.Addr{address}, err
		},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			n.mu.Lock()
			n.dialled = append(n.dialled, address)
			n.mu.Unlock()
			return (&net.Dialer{}).DialContext(ctx, network, n.server)
		},
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startRegistry(t *testing.T, auth testregistry.Auth) (*testregistry.Registry, *network) {
	t.Helper()
	r, err := testregistry.Start(testregistry.Options{Auth: auth, Names: []string{host}})
	must(t, err)
	t.Cleanup(r.Close)
	r.AddLogin("ann", "right", "probe", "open")
	r.MakePublic("open")
	must(t, r.Push("probe/2022:1", testregistry.Windows("10.0.20348.2700")))
	must(t, r.Push("probe/2019:1", testregistry.Windows("10.0.17763.6000"), testregistry.Linux()))
	must(t, r.Push("probe/linux:1", testregistry.Linux()))
	must(t, r.Push("open/pause:1", testregistry.Windows("10.0.20348.2700")))
	must(t, r.Push("other/pause:1", testregistry.Windows("10.0.20348.2700")))
	return r, &network{server: r.Addr(), names: map[string]string{host: public}}
}

func planFor(t *testing.T, ca []byte, password, image, kernel string) []check {
	t.Helper()
	reader := fake.NewClientBuilder().WithObjects(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pull"},
		Data: map[string][]byte{
			corev1.DockerConfigJsonKey: fmt.Appendf(nil, `{"auths":{%q:{"username":"ann","password":%q}}}`, host, password),
			"ca.crt":                   ca,
		},
	}).Build()
	c := &topology.Cluster{}
	must(t, c.SetVariable(v1alpha1.RegistryAuthVariable, fmt.Appendf(nil,
		`{"pullSecrets":[{"name":"pull"}],"certificateAuthorities":[{"registry":%q,"secret":{"name":"pull","key":"ca.crt"}}]}`, host)))
	must(t, c.SetVariable(v1alpha1.PullCheckVariable, fmt.Appendf(nil, `{"images":[{"image":%q}]}`, host+"/"+image)))
	c.AddPool(&topology.Pool{Kind: topology.MachineDeployment, Name: "win", OS: topology.Windows, Variables: c.Variables})
	machine, pool := &clusterv1.Machine{}, &cluster.Pool{Pool: c.Pools[0]}
	machine.Status.NodeInfo = &corev1.NodeSystemInfo{Architecture: "amd64", KernelVersion: kernel}

	k, err := registry.Logins(t.Context(), c.Variables.RegistryAuth, pool.Pool, source.NewSet(reader, "default"))
	must(t, err)
	return plan(&cluster.View{Machines: []cluster.Machine{{Machine: machine, Pool: pool}}}, pool, k, nil)
}

func askerOn(dialer netguard.Dialer) (*asker, *clocktesting.FakeClock) {
	clock := clocktesting.NewFakeClock(time.Now())
	return newAsker(dialer, clock, time.Hour), clock
}

// await makes passes as a controller would. It returns false if no answer is on its way, and one is still missing.
func await(a *asker, checks []check) (reconcile.Outcome, bool) {
	return awaitAs(round{asker: a}, checks)
}

func awaitAs(first round, checks []check) (reconcile.Outcome, bool) {
	for {
		r, woken := first, make(chan struct{}, parallelQuestions)
		r.wake = func() { woken <- struct{}{} }
		if rep, complete := r.run(checks); complete || r.inFlight == 0 {
			return rep.outcome(), complete
		}
		<-woken
	}
}

func outcomeOf(dialer netguard.Dialer, checks []check) reconcile.Outcome {
	a, _ := askerOn(dialer)
	outcome, _ := await(a, checks)
	return outcome
}

func TestWarnings(t *testing.T) {
	for _, auth := range []testregistry.Auth{testregistry.Basic, testregistry.Token} {
		r, n := startRegistry(t, auth)
		for _, tc := range []struct{ name, password, image, kernel, reason, words string }{
			{"a right login and a private image raise nothing", "right", "probe/2022:1", "10.0.20348.1", v1alpha1.NoFaultFoundReason, ""},
			{"a later Windows runs a 2022 image", "right", "probe/2022:1", "10.0.26100.1", v1alpha1.NoFaultFoundReason, ""},
			{"a wrong password is refused", "wrong-marker", "probe/2022:1", "10.0.20348.1", v1alpha1.LoginRefusedReason, host + " refuses its login"},
			{"a login may lack the permission", "right", "other/pause:1", "10.0.20348.1", v1alpha1.LoginRefusedReason, "permissions"},
			{"a public image proves nothing", "right", "open/pause:1", "10.0.20348.1", v1alpha1.ProbeImagePublicReason, "proves nothing"},
			{"an image may be missing", "right", "probe/2022:2", "10.0.20348.1", v1alpha1.ProbeImageMissingReason, "probe/2022:2"},
			{"an image may lack Windows", "right", "probe/linux:1", "10.0.20348.1", v1alpha1.ProbeImagePlatformReason, "not built for windows"},
			{"an image may lack the nodes' build", "right", "probe/2019:1", "10.0.20348.1", v1alpha1.ProbeImagePlatformReason, "windows/amd64 10.0.20348"},
		} {
			t.Run(string(auth)+"/"+tc.name, func(t *testing.T) {
				got := outcomeOf(n.dialer(false), planFor(t, r.CA().PEM(), tc.password, tc.image, tc.kernel))
				if got.Reason != tc.reason || !strings.Contains(got.Message, tc.words) || strings.Contains(got.Message, cluster.UncheckedMark) || strings.Contains(got.Message, "marker") {
					t.Errorf("got %s: %s\nwant %s with %q", got.Reason, got.Message, tc.reason, tc.words)
				}
			})
		}
	}
}

func TestClustersWithTheSameQuestionShareOneAnswer(t *testing.T) {
	r, n := startRegistry(t, testregistry.Basic)
	a, _ := askerOn(n.dialer(false))
	checks := planFor(t, r.CA().PEM(), "right", "probe/2022:1", "")
	await(a, checks)
	asked := len(n.dialled)
	await(a, checks)
	if asked == 0 || len(n.dialled) != asked {
		t.Errorf("%d connections for the first Cluster and %d for the second", asked, len(n.dialled)-asked)
	}
	if got, _ := await(a, planFor(t, r.CA().PEM(), "wrong", "probe/2022:1", "")); got.Reason != v1alpha1.LoginRefusedReason {
		t.Errorf("a new password got the old answer: %s", got.Reason)
	}
}

func TestARegistryThatCannotBeAskedRaisesNoWarning(t *testing.T) {
	r, n := startRegistry(t, testregistry.Basic)
	checks := planFor(t, r.CA().PEM(), "right", "probe/2022:1", "")
	r.Close()
	if got := outcomeOf(n.dialer(false), checks); got.Status != metav1.ConditionUnknown || !strings.Contains(got.Message, host) {
		t.Errorf("got %s: %s", got.Status, got.Message)
	}
}

func TestLocalAddressesAreDialledOnlyIfAllowed(t *testing.T) {
	const inner = "inner.example.com"
	for _, address := range []string{"127.0.0.1", "::1", "169.254.0.7", "fe80::7"} {
		for way, handler := range map[string]http.HandlerFunc{
			"by its own name": nil,
			"by a redirect": func(w http.ResponseWriter, req *http.Request) {
				http.Redirect(w, req, "https://"+inner+"/elsewhere", http.StatusFound)
			},
			"by a token realm": func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("WWW-Authenticate", `Bearer realm="https://`+inner+`/token",service="x"`)
				w.WriteHeader(http.StatusUnauthorized)
			},
		} {
			t.Run(address+" "+way, func(t *testing.T) {
				mux := http.NewServeMux()
				q := question{url: "https://" + inner + "/v2", login: registry.Login{Username: "ann", Password: "pw"}}
				if handler != nil {
					mux.Handle("/v2/", handler)
					q.url = "https://" + host + "/v2"
				}
				server := httptest.NewTLSServer(mux)
				defer server.Close()
				q.ca = string(pemOf(server))

				for _, allowed := range []bool{false, true} {
					n := &network{server: server.Listener.Addr().String(), names: map[string]string{host: public, inner: address}}
					_, _ = askRegistry(t.Context(), n.dialer(allowed), q)
					if dialled := slices.Contains(n.dialled, net.JoinHostPort(address, "443")); dialled != allowed {
						t.Errorf("allowed: %t, but dialled %v", allowed, n.dialled)
					}
				}
			})
		}
	}
}

func pemOf(server *httptest.Server) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

func TestAnOutageIsNotKeptAsTheAnswer(t *testing.T) {
	r, n := startRegistry(t, testregistry.Basic)
	a, clock := askerOn(n.dialer(false))
	checks := planFor(t, r.CA().PEM(), "right", "probe/2022:1", "")
	r.Close()
	await(a, checks)
	must(t, r.Reopen())
	clock.Step(firstSilence)
	if got, _ := await(a, checks); got.Status != metav1.ConditionTrue || got.Message != "" {
		t.Errorf("got %+v", got)
	}
}

func TestAnAccountIsNotLockedByOneWrongPasswordOrByMany(t *testing.T) {
	for _, auth := range []testregistry.Auth{testregistry.Basic, testregistry.Token} {
		r, n := startRegistry(t, auth)
		a, clock := askerOn(n.dialer(false))
		with := func(password string) (reconcile.Outcome, bool) {
			return await(a, planFor(t, r.CA().PEM(), password, "probe/2022:1", ""))
		}
		refusals := func() int {
			return len(slices.DeleteFunc(r.Requests(), func(req testregistry.Request) bool { return req.User == "" || req.Status != http.StatusUnauthorized }))
		}
		for range 5 {
			with("wrong")
		}
		if refusals() != 1 {
			t.Errorf("%s: one wrong password was refused %d times", auth, refusals())
		}
		for i := range 10 {
			with("wrong-" + strconv.Itoa(i))
		}
		if _, answered := with("right"); refusals() != refusalBurst || answered {
			t.Errorf("%s: %d refusals, and the next login has an answer: %t", auth, refusals(), answered)
		}
		clock.Step(refusalInterval)
		if got, _ := with("right"); got.Status != metav1.ConditionTrue {
			t.Errorf("%s: after its wait the right password gets %+v", auth, got)
		}
	}
}

func TestAChangeIsNotLetThroughOnAnOldAnswer(t *testing.T) {
	r, n := startRegistry(t, testregistry.Basic)
	a, clock := askerOn(n.dialer(false))
	checks := planFor(t, r.CA().PEM(), "right", "probe/2022:1", "")
	await(a, checks)
	r.Revoke("ann", "right")
	clock.Step(2 * freshFor)
	if got, _ := awaitAs(round{asker: a, goodSince: clock.Now().Add(-freshFor)}, checks); got.Reason != v1alpha1.LoginRefusedReason {
		t.Errorf("a revoked login gets %+v", got)
	}
}

func TestAServerThatDoesNotJudgeALoginVouchesForNone(t *testing.T) {
	for status, words := range map[int]string{http.StatusOK: "does not ask for a login", http.StatusForbidden: "HTTP status 403"} {
		var logins atomic.Int32
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if _, _, ok := req.BasicAuth(); ok {
				logins.Add(1)
			} else if status != http.StatusOK {
				w.Header().Set("WWW-Authenticate", `Basic realm="x"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			w.WriteHeader(status)
		}))
		t.Cleanup(server.Close)
		n := &network{server: server.Listener.Addr().String(), names: map[string]string{host: public}}
		a, clock := askerOn(n.dialer(false))
		// This plan's first check is the login's.
		checks := planFor(t, pemOf(server), "any", "probe/2022:1", "")[:1]
		for range refusalInterval / firstSilence {
			if got, _ := await(a, checks); got.Status != metav1.ConditionUnknown || !strings.Contains(got.Message, words) {
				t.Fatalf("got %+v, want %q", got, words)
			}
			clock.Step(firstSilence)
		}
		if logins.Load() > 1 {
			t.Errorf("status %d: the login was sent %d times", status, logins.Load())
		}
	}
}

func TestAnotherPathOfAMirrorIsAnotherQuestionAboutAnImage(t *testing.T) {
	right, wrong := registry.Endpoint{Host: host, URL: "https://" + host + "/v2/hub"}, registry.Endpoint{Host: host, URL: "https://" + host + "/v2/hbu"}
	if right.Question("app:1") == wrong.Question("app:1") || right.Question("") != wrong.Question("") {
		t.Error("the path must count for an image, and not for a login")
	}
}

func TestRetriesOfAWrongPasswordDoNotDelayItsCorrection(t *testing.T) {
	r, n := startRegistry(t, testregistry.Basic)
	a, clock := askerOn(n.dialer(false))
	for range 2 * refusalBurst {
		clock.Step(time.Second)
		awaitAs(round{asker: a, retried: clock.Now()}, planFor(t, r.CA().PEM(), "wrong", "probe/2022:1", ""))
	}
	if got, answered := await(a, planFor(t, r.CA().PEM(), "right", "probe/2022:1", "")); !answered || got.Status != metav1.ConditionTrue {
		t.Errorf("got %+v, answered: %t", got, answered)
	}
}

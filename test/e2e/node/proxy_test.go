package node_test

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// addProxy starts the proxy that throughProxy names, and puts its login in a Secret.
func (s *site) addProxy(t *testing.T) *testregistry.Proxy {
	t.Helper()
	proxy := testregistry.StartProxy()
	t.Cleanup(proxy.Close)
	s.routes["proxy.example.com:3128"] = proxy.Addr()
	s.rotateProxyLogin(t, proxy)
	return proxy
}

func (s *site) rotateProxyLogin(t *testing.T, proxy *testregistry.Proxy) {
	t.Helper()
	password := sandbox.Marker("proxy")
	proxy.SetLogin("ann", password)
	must(t, s.PutSecret(t.Context(), "proxy-login", map[string]string{"username": "ann", "password": password}))
}

func throughProxy(direct ...string) *v1alpha1.Proxy {
	return &v1alpha1.Proxy{HTTP: "http://proxy.example.com:3128", NoProxy: direct, Secret: &v1alpha1.SecretReference{Name: "proxy-login"}}
}

func TestAMachineBehindAProxyJoinsAndFollowsItsPassword(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	proxy := f.addProxy(t)
	proxy.Route(privateHost+":443", f.registry.Addr())
	delete(f.routes, privateHost)
	f.putLogins(t, map[string]login{privateHost: grant(f.registry, "ann")})
	auth := liveAuth(v1alpha1.DeliveryBoth)
	auth.Proxy, auth.Live.RestartContainerd = throughProxy(), true
	f.create(t, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Linux(1)}, Variables: sandbox.Variables{"registryAuth": auth, "pullCheck": checkWorkers}})

	n := f.boot(t, f.nextMachine(t, "linux"), realnode.Options{})
	f.waitGate(t, n.Name, metav1.ConditionTrue, v1alpha1.VerifiedReason)
	f.waitDelivery(t, metav1.ConditionTrue, v1alpha1.UpToDateReason, "1 of 1 nodes")
	variables := func() string {
		return n.MustRun("sh", "-c", `tr '\0' '\n' </proc/$(systemctl show kubelet --property=MainPID --value)/environ`)
	}
	before := variables()
	_, direct, _ := strings.Cut(before, "NO_PROXY=")
	for _, want := range []string{"127.0.0.1", "192.168.0.0/16", ".cluster.local", "169.254.169.254", "168.63.129.16"} {
		if !slices.Contains(strings.Split(strings.Fields(direct)[0], ","), want) {
			t.Errorf("the kubelet's NO_PROXY lacks %s: %s", want, strings.Fields(direct)[0])
		}
	}

	f.rotateProxyLogin(t, proxy)
	f.nodes = append(f.nodes, n)
	f.waitAllPull(t, privateImage)
	f.waitDelivery(t, metav1.ConditionTrue, v1alpha1.UpToDateReason, "1 of 1 nodes")
	if variables() == before {
		t.Error("the kubelet still has the old password")
	}
	if asked := proxy.Asked(); !slices.Equal(asked, []string{privateHost + ":443"}) {
		t.Errorf("the proxy was asked for %q", asked)
	}
}

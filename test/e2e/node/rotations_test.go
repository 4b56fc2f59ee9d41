package node_test

import (
	"maps"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// newCheckedFleet has a sandbox of its own with the registry check on. Its registries go by their loopback
// addresses, under which Latchkey and the nodes both reach them.
func newCheckedFleet(t *testing.T) *fleet {
	t.Helper()
	realnode.Require(t)
	own := sandboxtest.Start(t, sandbox.Options{LatchkeyFlags: slices.Concat(latchkeyFlags, []string{"--early-warning=true", "--allow-local-addresses"})})
	return newFleetOn(t, newSiteOn(t, own, sandboxtest.NewCluster))
}

func (f *fleet) addLocalRegistry(t *testing.T, images ...string) *testregistry.Registry {
	t.Helper()
	r := f.addRegistry(t, "unused.example.com", testregistry.Options{}, images...)
	f.routes[r.Addr()] = r.Addr()
	return r
}

func TestALoginThatContainerdHasNotLoadedIsNotProvedByTheOldOne(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), newCheckedFleet(t)
	direct, onTheWay, aside := f.addLocalRegistry(t, "probe:1"), f.addLocalRegistry(t, "probe:1"), f.addLocalRegistry(t, "app:1")
	images := []string{direct.Addr() + "/probe:1", "origin.example.com/probe:1", "other.example.com/app:1"}
	const wrongHost = "127.0.0.1:1"
	f.routes[f.registry.Addr()] = f.registry.Addr()
	good := map[string]login{f.registry.Addr(): grant(f.registry, "updater")}
	for _, r := range []*testregistry.Registry{direct, onTheWay, aside} {
		good[r.Addr()] = grant(r, "ann")
	}
	auth := liveAuth(v1alpha1.DeliveryBoth)
	auth.Live.LinuxImage = f.registry.Addr() + "/updater:1"
	for origin, mirror := range map[string]*testregistry.Registry{"origin.example.com": onTheWay, "other.example.com": aside} {
		auth.Mirrors = append(auth.Mirrors, v1alpha1.Mirror{Registry: origin, Fallback: new(false), Endpoints: []v1alpha1.MirrorEndpoint{{URL: "https://" + mirror.Addr()}}})
	}
	f.putLogins(t, good)
	// Only before 2.1 does a mirror's login wait for a restart.
	f.start(t, sandbox.Variables{"registryAuth": auth, "pullCheck": v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{
		{Image: images[0], Nodes: v1alpha1.WorkerNodes}, {Image: images[1], Nodes: v1alpha1.WorkerNodes},
	}}}, realnode.Containerd1)

	// edit puts the Secret right, and then takes one host's login away or mistypes it.
	edit := func(r *testregistry.Registry, fileUnder string) (before []string) {
		f.putLogins(t, good)
		f.waitDelivery(t, metav1.ConditionTrue, "2 of 2 nodes")
		before = f.loginFiles()
		logins := maps.Clone(good)
		if logins[r.Addr()] = (login{Username: "ann", Password: sandbox.Marker("typo")}); fileUnder != "" {
			logins[fileUnder] = good[r.Addr()]
			delete(logins, r.Addr())
		}
		f.putLogins(t, logins)
		return before
	}
	for _, tc := range []struct {
		name      string
		registry  *testregistry.Registry
		fileUnder string
	}{
		{"a login that is filed under the wrong host", direct, wrongHost},
		{"a wrong password for the probe image's mirror", onTheWay, ""},
		{"a wrong password for a mirror that no probe goes through", aside, ""},
	} {
		t.Log("The registry check rejects", tc.name)
		before := edit(tc.registry, tc.fileUnder)
		f.waitDelivery(t, metav1.ConditionFalse, v1alpha1.RevisionRejectedReason, tc.registry.Addr())
		if !slices.Equal(before, f.loginFiles()) {
			t.Error("a node's logins were written")
		}
	}

	f.putLogins(t, good)
	f.waitDelivery(t, metav1.ConditionTrue, "2 of 2 nodes")
	must(t, f.Update(ctx, func(c *clusterv1.Cluster) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, v1alpha1.EarlyWarningAnnotation, "false")
	}))
	t.Log("Without that check, the canary's pull with the old login does not pass the wrong host.")
	edit(direct, wrongHost)
	f.waitDelivery(t, metav1.ConditionFalse, v1alpha1.RevisionRejectedReason, "lost its login")

	t.Log("Nor does it pass the mirror's password, which is rejected once containerd has loaded it.")
	edit(onTheWay, "")
	f.waitDelivery(t, metav1.ConditionFalse, "a pull proves nothing")
	auth.Live.RestartContainerd = true
	must(t, f.SetVariable(ctx, "registryAuth", auth))
	f.waitDelivery(t, metav1.ConditionFalse, v1alpha1.RevisionRejectedReason, "could not pull")

	for _, n := range f.nodes {
		n.MustRun("systemctl", "restart", "containerd")
	}
	for _, image := range images {
		f.waitAllPull(t, image)
	}
}

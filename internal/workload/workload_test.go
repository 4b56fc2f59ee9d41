package workload

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connectionsTo returns Connections that know one Cluster, whose API server answers with the given status.
func connectionsTo(t *testing.T, status *atomic.Int32, wanted *bool) (*Connections, client.ObjectKey) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
	t.Cleanup(server.Close)

	scheme := runtime.NewScheme()
	must(t, errors.Join(corev1.AddToScheme(scheme), clusterv1.AddToScheme(scheme)))
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "demo"}}
	cluster.Status.Initialization.InfrastructureProvisioned = new(true)
	management := fake.NewClientBuilder().WithScheme(scheme).WithObjects(cluster, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "demo-kubeconfig"},
		Data:       map[string][]byte{"value": kubeconfigFor(fmt.Sprintf("server: %q", server.URL), "")},
	}).Build()
	options := Options{Secrets: management, Wanted: func(context.Context, *clusterv1.Cluster) bool { return *wanted }}
	return newConnections(management, scheme, options), client.ObjectKeyFromObject(cluster)
}

func TestConnectionsThatAreMadeTogetherDoNotProbeInStep(t *testing.T) {
	var status atomic.Int32
	status.Store(http.StatusOK)
	c, key := connectionsTo(t, &status, new(true))
	var waits []time.Duration
	for range 40 {
		_, err := c.reconcile(t.Context(), ctrl.Request{NamespacedName: key})
		must(t, err)
		s := c.state(key)
		waits = append(waits, s.due().Sub(s.health.LastProbeTime))
		c.forget(key)
	}
	if first, last := slices.Min(waits), slices.Max(waits); first <= 0 || last > probeInterval || last-first < probeInterval/2 {
		t.Errorf("the first probes come after %s to %s", first, last)
	}
}

func TestAConnectionFollowsTheHealthOfItsCluster(t *testing.T) {
	var status atomic.Int32
	wanted, told := true, false
	c, key := connectionsTo(t, &status, &wanted)
	c.listeners = append(c.listeners, func(client.ObjectKey) { told = true })

	type outcome struct {
		Connected, Told bool
		Failures        int
		Next            time.Duration
	}
	for i, step := range []struct {
		status   int32
		unwanted bool
		want     outcome
	}{
		{status: 500, want: outcome{false, true, 1, retryInterval}},
		{status: 200, want: outcome{true, true, 0, probeInterval}},
		{status: 200, want: outcome{true, false, 0, probeInterval}},
		{status: 500, want: outcome{true, true, 1, probeInterval}},
		{status: 200, want: outcome{true, true, 0, probeInterval}},
		{status: 401, want: outcome{false, true, 1, 0}},
		{status: 401, want: outcome{false, false, 2, retryInterval}},
		{status: 200, want: outcome{true, true, 0, probeInterval}},
		{status: 500, want: outcome{true, true, 1, probeInterval}},
		{status: 500, want: outcome{true, false, 2, probeInterval}},
		{status: 500, want: outcome{true, false, 3, probeInterval}},
		{status: 500, want: outcome{true, false, 4, probeInterval}},
		{status: 500, want: outcome{false, true, 5, retryInterval}},
		{status: 200, want: outcome{true, true, 0, probeInterval}},
		{status: 200, unwanted: true, want: outcome{false, true, 0, 0}},
	} {
		status.Store(step.status)
		wanted, told = !step.unwanted, false
		overdue := c.states[key]
		overdue.health.LastProbeTime = time.Time{}
		c.states[key] = overdue

		result, err := c.reconcile(t.Context(), ctrl.Request{NamespacedName: key})
		must(t, err)
		if now := c.state(key); overdue.connection == nil && now.connection != nil {
			result.RequeueAfter += now.headStart
		}
		_, err = c.GetClient(t.Context(), key)
		got := outcome{
			!errors.Is(err, clustercache.ErrClusterNotConnected), told,
			c.GetHealthCheckingState(t.Context(), key).ConsecutiveFailures, result.RequeueAfter.Round(probeInterval),
		}
		if diff := cmp.Diff(step.want, got); diff != "" {
			t.Fatalf("step %d (-want +got):\n%s", i, diff)
		}
	}
}

func pod(namespace, name string, uid types.UID) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, UID: uid, Labels: map[string]string{"name": name}, Annotations: map[string]string{"bulk": "x"},
	}}
}

func newPodMirror() *mirror {
	return newMirror(corev1.Resource("pods"), func(o client.Object) { o.SetAnnotations(nil) })
}

func TestSubscribersLearnOfEveryChangeEvenAcrossALostWatch(t *testing.T) {
	m := newPodMirror()
	m.replace([]client.Object{pod("a", "stays", "1"), pod("a", "goes", "2"), pod("a", "reborn", "3")})
	var seen []string
	note := func(verb string, o any) { seen = append(seen, verb+" "+string(o.(*corev1.Pod).UID)) }
	expect := func(want ...string) {
		t.Helper()
		if slices.Sort(seen); !slices.Equal(seen, want) {
			t.Errorf("got %q, want %q", seen, want)
		}
		seen = nil
	}
	m.subscribe(toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(o any) { note("add", o) }, UpdateFunc: func(_, o any) { note("update", o) }, DeleteFunc: func(o any) { note("delete", o) },
	})
	expect("add 1", "add 2", "add 3")
	m.replace([]client.Object{pod("a", "stays", "1"), pod("a", "reborn", "4"), pod("a", "new", "5")})
	expect("add 4", "add 5", "delete 2", "delete 3", "update 1")
	m.put(pod("b", "new", "6"))
	m.put(pod("a", "new", "5"))
	m.remove(pod("a", "stays", "1"))
	m.remove(pod("a", "unknown", "7"))
	expect("add 6", "delete 1", "update 5")
}

func TestReadsSelectAndGetTrimmedCopies(t *testing.T) {
	m := newPodMirror()
	m.replace([]client.Object{pod("a", "one", "1"), pod("a", "two", "2"), pod("b", "one", "3")})
	for want, options := range map[int][]client.ListOption{
		3: {client.UnsafeDisableDeepCopy}, 2: {client.InNamespace("a")}, 1: {client.Limit(1)}, 0: {client.InNamespace("b"), client.MatchingLabels{"name": "two"}},
	} {
		list := &corev1.PodList{}
		must(t, m.list(list, new(client.ListOptions).ApplyOptions(options)))
		if len(list.Items) != want {
			t.Errorf("%v: %d pods, want %d", options, len(list.Items), want)
		}
	}
	for range 2 {
		got := &corev1.Pod{}
		must(t, m.get(client.ObjectKey{Namespace: "b", Name: "one"}, got))
		if got.UID != "3" || got.Annotations != nil || got.Labels["name"] != "one" {
			t.Errorf("got %v", got.ObjectMeta)
		}
		got.Labels["name"] = "changed by the reader"
	}
	if err := m.get(client.ObjectKey{Namespace: "b", Name: "two"}, &corev1.Pod{}); !apierrors.IsNotFound(err) {
		t.Errorf("a missing pod gives %v", err)
	}
}

func TestAMirrorIsNotReadWhileItsListsFail(t *testing.T) {
	scheme, m := runtime.NewScheme(), newPodMirror()
	must(t, corev1.AddToScheme(scheme))
	reader := cachedClient{connection: &connection{
		owner: newConnections(nil, scheme, Options{}), ctx: t.Context(),
		mirrors: map[schema.GroupVersionKind]*mirror{corev1.SchemeGroupVersion.WithKind("Pod"): m},
	}}
	m.replace(nil)
	down := errors.New("etcd is down")
	m.fail(down)
	if err := reader.List(t.Context(), &corev1.PodList{}); !errors.Is(err, down) {
		t.Errorf("got %v", err)
	}
	m.replace(nil)
	must(t, reader.List(t.Context(), &corev1.PodList{}))
}

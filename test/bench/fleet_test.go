package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const (
	firstPassword = "first-password"
	probeImage    = "fleet/probe:1"
	// shippedMemoryLimit is that of config/manager.
	shippedMemoryLimit = "GOMEMLIMIT=700MiB"
)

// fleet is a real management server and a real workload server, each behind a front, and one "latchkey serve".
type fleet struct {
	t        testing.TB
	sandbox  *sandbox.Sandbox
	workload *sandbox.Workload
	latchkey *sandbox.Latchkey
	model    *render.Result

	managementFront, workloadFront *front
	// profiler is the address of Latchkey's pprof.
	profiler string
	// flags are added to Latchkey's.
	flags []string
	// patience bounds each wait. It is for a whole fleet on a loaded machine.
	patience time.Duration
}

// newFleet does not start Latchkey, so that its work can be timed from a full management cluster.
func newFleet(t testing.TB, env ...string) *fleet {
	t.Helper()
	programs.Path(t, "etcd")
	programs.Path(t, "kube-apiserver")
	s, err := sandbox.Start(t.Context(), sandbox.Options{NoCAPI: true, NoSimulator: true, NoLatchkey: true, LatchkeyEnv: append([]string{shippedMemoryLimit}, env...)})
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("The sandbox's logs are in", s.KeepLogs())
		}
		s.Close()
	})
	_, err = programs.Latchkey()
	must(t, err)
	f := &fleet{t: t, sandbox: s, patience: 20 * time.Minute, managementFront: startFront(t, rest.AnonymousClientConfig(s.Management.Config))}
	f.workload, err = s.SharedWorkload()
	must(t, err)
	f.workloadFront = startFront(t, f.workload.Config)

	must(t, s.Registry.Push(probeImage, testregistry.Linux(), testregistry.Windows(sandbox.WindowsBuild+".1")))
	must(t, f.secrets().PutSecret(t.Context(), "registry-ca", map[string]string{"ca.crt": string(s.Registry.CA().PEM())}))
	f.setPassword(firstPassword)
	f.createClasses()
	return f
}

func (f *fleet) secrets() *sandbox.Cluster {
	return f.sandbox.Attach(client.ObjectKey{Namespace: namespace}, f.workload)
}

// setPassword changes the Secret that all members share. The nodes' old password keeps working.
func (f *fleet) setPassword(password string) {
	f.t.Helper()
	f.sandbox.Registry.AddLogin(userOf(password), password)
	must(f.t, f.secrets().PutPullSecret(f.t.Context(), "pull-secret", f.sandbox.Registry.Addr(), userOf(password), password))
}

// userOf gives each password a user of its own, by which the registry's log tells them apart.
func userOf(password string) string { return strings.TrimSuffix(password, "-password") }

// loginsTried counts the registry's requests with that password. Without live delivery, no node has any but the first.
func (f *fleet) loginsTried(password string) int {
	return len(slices.DeleteFunc(f.sandbox.Registry.Requests(), func(r testregistry.Request) bool { return r.User != userOf(password) }))
}

// start runs Latchkey with its defaults, where the sandbox would change them.
func (f *fleet) start() {
	f.t.Helper()
	kubeconfig := filepath.Join(f.t.TempDir(), "kubeconfig")
	must(f.t, os.WriteFile(kubeconfig, f.managementFront.redirect(sure(os.ReadFile(f.sandbox.LatchkeyKubeconfig()))), 0o600))
	f.profiler = freeAddress()
	var err error
	f.latchkey, err = f.sandbox.StartLatchkey(f.t.Context(), append([]string{
		"--kubeconfig=" + kubeconfig, "-v=0", "--probe-retry=10s", "--kubelet-login-cache=5m",
		"--early-warning", "--allow-local-addresses", "--profiler-address=" + f.profiler,
	}, f.flags...)...)
	must(f.t, err)
	f.t.Cleanup(f.latchkey.Kill)
}

func (f *fleet) awaitVerified(list ...member) {
	f.t.Helper()
	f.await(list, func(c *clusterv1.Cluster) bool { return conditions.IsTrue(c, v1alpha1.RegistryPullVerifiedCondition) })
}

// await waits until each member's Cluster has been seen in that state.
func (f *fleet) await(list []member, reached func(*clusterv1.Cluster) bool) {
	f.t.Helper()
	pending := map[string]string{}
	for _, m := range list {
		pending[m.name] = "not seen"
	}
	options := []client.ListOption{client.InNamespace(namespace)}
	if len(list) == 1 {
		options = append(options, client.MatchingFields{"metadata.name": list[0].name})
	}
	ctx, cancel := context.WithTimeout(f.t.Context(), f.patience)
	defer cancel()
	for len(pending) > 0 {
		w, err := f.sandbox.Management.Client.Watch(ctx, &clusterv1.ClusterList{}, options...)
		if err != nil {
			first := slices.Min(slices.Collect(maps.Keys(pending)))
			f.t.Fatalf("%d Clusters have not come so far: %v. %s: %s", len(pending), err, first, pending[first])
		}
		strike(w, pending, reached)
	}
}

func strike(w watch.Interface, pending map[string]string, reached func(*clusterv1.Cluster) bool) {
	defer w.Stop()
	for event := range w.ResultChan() {
		cluster, ok := event.Object.(*clusterv1.Cluster)
		if !ok || pending[cluster.Name] == "" {
			continue
		}
		pending[cluster.Name] = fmt.Sprint(conditions.Get(cluster, v1alpha1.NodeCredentialsReadyCondition),
			conditions.Get(cluster, v1alpha1.RegistryPullVerifiedCondition), conditions.Get(cluster, v1alpha1.NodeCredentialsDeliveredCondition))
		if reached(cluster) {
			if delete(pending, cluster.Name); len(pending) == 0 {
				return
			}
		}
	}
}

// traffic is the calls that Latchkey made.
type traffic struct{ management, workload tally }

func (t traffic) writes() tally {
	writes := t.management.only(call.isWrite)
	maps.Copy(writes, t.workload.only(call.isWrite))
	return writes
}

func (f *fleet) take() traffic { return traffic{f.managementFront.take(), f.workloadFront.take()} }

// settle waits until Latchkey has made no call of its own accord for a while, and returns all since the last take.
func (f *fleet) settle(still time.Duration) traffic {
	f.t.Helper()
	all := traffic{tally{}, tally{}}
	for last, end := time.Now(), time.Now().Add(f.patience); time.Since(last) < still; time.Sleep(100 * time.Millisecond) {
		news := f.take()
		for c, n := range news.management {
			all.management[c] += n
		}
		for c, n := range news.workload {
			all.workload[c] += n
		}
		if len(news.management.only(call.isWork))+len(news.workload.only(call.isWork)) > 0 {
			last = time.Now()
		}
		if time.Now().After(end) {
			f.t.Fatalf("Latchkey does not come to rest. Its last calls: %v", news)
		}
	}
	return all
}

// rotate changes the shared password, and returns how long it took until each member's derived Secret had changed.
func (f *fleet) rotate(list []member, password string) time.Duration {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), f.patience)
	defer cancel()
	before := f.revisions(ctx)
	start := time.Now()
	f.setPassword(password)
	for {
		after := f.revisions(ctx)
		if !slices.ContainsFunc(list, func(m member) bool { return before[node.SecretName(m.name)] == after[node.SecretName(m.name)] }) {
			return time.Since(start)
		}
		time.Sleep(100*time.Millisecond + time.Duration(len(list))*time.Millisecond)
	}
}

func (f *fleet) revisions(ctx context.Context) map[string]string {
	f.t.Helper()
	secrets := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "SecretList"}}
	// The API server's cache answers. Otherwise each look would read all the namespace's Secrets from etcd.
	cached := &client.ListOptions{Namespace: namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}}
	must(f.t, f.sandbox.Client.List(ctx, secrets, cached, client.MatchingLabels{v1alpha1.DerivedLabel: "nodes"}))
	revisions := map[string]string{}
	for i := range secrets.Items {
		revisions[secrets.Items[i].Name] = secrets.Items[i].Annotations[v1alpha1.RevisionsAnnotation]
	}
	return revisions
}

// checkOneWriteEach returns an error unless each member's derived Secret was written once, and no other Secret at all.
func checkOneWriteEach(list []member, management tally) (writes int, err error) {
	counts := map[string]int{}
	for c, n := range management.only(call.isWrite) {
		if _, name, ok := strings.Cut(c.path, "/secrets"); ok {
			counts[strings.TrimPrefix(name, "/")] += n
			writes += n
		}
	}
	for _, m := range list {
		if name := node.SecretName(m.name); counts[name] != 1 {
			return writes, fmt.Errorf("%s was written %d times", name, counts[name])
		}
	}
	if writes != len(list) {
		return writes, errors.New("other Secrets were written too")
	}
	return writes, nil
}

// addOutsiders creates Clusters that did not opt in, in the three ways that there are. It returns the link
// through which alone their workload cluster can be reached.
func (f *fleet) addOutsiders(count int) *sandbox.Link {
	f.t.Helper()
	link, err := f.workload.NewLink()
	must(f.t, err)
	f.t.Cleanup(link.Close)
	ways := []func(*clusterv1.Cluster){
		func(c *clusterv1.Cluster) { c.Spec.Topology.ClassRef.Name = plainClass },
		func(c *clusterv1.Cluster) { c.Spec.Topology.Variables = nil },
		func(c *clusterv1.Cluster) { c.Spec.Topology = clusterv1.Topology{} },
	}
	list := members("outsider", count)
	for i := range list {
		list[i].server, list[i].edit = link.Addr(), ways[i%len(ways)]
	}
	f.add(list...)
	return link
}

package bench

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
)

// liveMemoryLimit leaves room below the target of 1 GiB for the program's own pages.
const liveMemoryLimit = "GOMEMLIMIT=900MiB"

var ourVariables = []string{v1alpha1.RegistryAuthVariable, v1alpha1.ACRPullVariable, v1alpha1.PullCheckVariable}

// withDefaults returns the class of live members.
func (f *fleet) withDefaults() *clusterv1.ClusterClass {
	class, settings := f.model.Class.DeepCopy(), map[string]string{}
	for _, v := range typed[clusterv1.Cluster](f.model.Objects[0]).Spec.Topology.Variables {
		value := v.Value.Raw
		if v.Name == v1alpha1.RegistryAuthVariable {
			auth, image := v1alpha1.RegistryAuth{}, f.sandbox.Registry.Addr()+"/"+probeImage
			must(f.t, json.Unmarshal(value, &auth))
			auth.Delivery, auth.Live = v1alpha1.DeliveryBoth, &v1alpha1.LiveUpdate{LinuxImage: image, WindowsImage: image}
			value = sure(json.Marshal(auth))
		}
		if slices.Contains(ourVariables, v.Name) {
			settings[v1alpha1.DefaultsPrefix+v.Name] = string(value)
		}
	}
	class.Name, class.Spec.Patches[len(class.Spec.Patches)-1].External.Settings = liveClass, settings
	return class
}

// liveMembers have no line of Latchkey's but their wave. A hundredth of them are in the first, and a tenth in the first two.
func liveMembers(count, windowsNodes, linuxNodes int) []member {
	list := members("member", count)
	for i := range list {
		wave := 3
		if i <= count/100 {
			wave = 1
		} else if i <= count/10 {
			wave = 2
		}
		list[i].nodes, list[i].linuxNodes, list[i].edit = windowsNodes, linuxNodes, func(c *clusterv1.Cluster) {
			metav1.SetMetaDataLabel(&c.ObjectMeta, v1alpha1.WaveLabel, strconv.Itoa(wave))
			c.Spec.Topology.ClassRef.Name = liveClass
			c.Spec.Topology.Variables = slices.DeleteFunc(c.Spec.Topology.Variables, func(v clusterv1.ClusterVariable) bool { return slices.Contains(ourVariables, v.Name) })
		}
	}
	return list
}

// newLiveFleet shortens the kubelet's cache, which would add five idle minutes to each canary and each wave.
func newLiveFleet(t testing.TB, list []member) *fleet {
	t.Helper()
	f := newFleet(t, liveMemoryLimit)
	f.flags = []string{"--kubelet-login-cache=1s"}
	f.patience += time.Duration(len(list)) * 3 * time.Second
	f.workload.PlayUpdaters()
	f.runDaemonSets()
	f.add(list...)
	f.start()
	f.awaitDelivered(list, firstPassword)
	return f
}

// runDaemonSets gives each DaemonSet its pods. The real controller would weigh every tenant's nodes for each.
func (f *fleet) runDaemonSets() {
	ctx := f.t.Context()
	factory := informers.NewSharedInformerFactory(sure(kubernetes.NewForConfig(f.workload.Config)), 0)
	daemonSets, nodes := factory.Apps().V1().DaemonSets().Informer(), factory.Core().V1().Nodes().Informer()
	// A node is indexed by the key of its DaemonSet.
	keyOf := func(node any) string {
		labels := node.(*corev1.Node).Labels
		return tenant(labels[tenantLabel]).own(updater.Namespace) + "/" + labels[updater.PoolLabel]
	}
	must(f.t, nodes.AddIndexers(cache.Indexers{"pool": func(node any) ([]string, error) { return []string{keyOf(node)}, nil }}))
	// Either informer may be the last to see its object, so both may come to the same node.
	var placed sync.Map
	place := func(daemonSet *appsv1.DaemonSet, node *corev1.Node) {
		if _, done := placed.LoadOrStore(node.Name, true); done {
			return
		}
		template := daemonSet.Spec.Template.DeepCopy()
		template.Namespace, template.GenerateName, template.Spec.NodeName = daemonSet.Namespace, daemonSet.Name+"-", node.Name
		if err := f.workload.Client.Create(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}); err != nil && ctx.Err() == nil {
			f.t.Error(err)
		}
	}
	sure(daemonSets.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(added any) {
		for _, node := range sure(nodes.GetIndexer().ByIndex("pool", sure(cache.MetaNamespaceKeyFunc(added)))) {
			place(added.(*appsv1.DaemonSet), node.(*corev1.Node))
		}
	}}))
	seen := func(node any) {
		if daemonSet, exists, _ := daemonSets.GetStore().GetByKey(keyOf(node)); exists {
			place(daemonSet.(*appsv1.DaemonSet), node.(*corev1.Node))
		}
	}
	sure(nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: seen, UpdateFunc: func(_, node any) { seen(node) }}))
	factory.Start(ctx.Done())
	f.t.Cleanup(factory.Shutdown)
}

// awaitDelivered waits until every node holds the password, and each Cluster says so and is verified.
func (f *fleet) awaitDelivered(list []member, password string) {
	f.t.Helper()
	nodes := f.workload.Nodes()
	for end := time.Now().Add(f.patience); len(nodes) > 0; time.Sleep(100 * time.Millisecond) {
		for len(nodes) > 0 && nodes[0].Bundle(registry.PartName) != nil {
			login, _ := sure(registry.FromBundle(nodes[0].Bundle(registry.PartName))).Lookup(f.sandbox.Registry.Addr() + "/" + probeImage)
			if login.Password != password {
				break
			}
			nodes = nodes[1:]
		}
		if time.Now().After(end) {
			f.t.Fatalf("node %s does not get the password", nodes[0].Name)
		}
	}
	f.await(list, func(c *clusterv1.Cluster) bool {
		return conditions.GetReason(c, v1alpha1.NodeCredentialsDeliveredCondition) == v1alpha1.UpToDateReason &&
			conditions.IsTrue(c, v1alpha1.RegistryPullVerifiedCondition)
	})
}

type liveRotation struct {
	took time.Duration
	// stored is in MiB.
	stored float64
}

func (f *fleet) rotateLive(list []member) liveRotation {
	f.t.Helper()
	const password = "second-password"
	f.settle(still)
	before, start := f.stored(), time.Now()
	f.setPassword(password)
	f.awaitDelivered(list, password)
	took := time.Since(start)
	f.settle(still)
	return liveRotation{took, (f.stored() - before) / (1 << 20)}
}

func BenchmarkLiveFleet(b *testing.B) {
	list := liveMembers(*liveSize, 2, 2)
	f := newLiveFleet(b, list)
	f.settle(still)
	f.judgeRest(b, "live-fleet")
	var r liveRotation
	f.profileCPU("live-fleet", func() { r = f.rotateLive(list) })
	report("live-fleet: a rotation in three waves", "%s, %.0f MiB stored", r.took.Round(time.Second), r.stored)
	_, peak := f.resident()
	judgePeak(b, fmt.Sprintf("resident memory, %d Clusters of 5 nodes with live delivery", len(list)), len(list), peak, 1024)
}

func BenchmarkLiveRotation(b *testing.B) {
	var results []liveRotation
	for _, nodes := range []int{*size / 10, *size} {
		b.Run(fmt.Sprintf("nodes=%d", nodes), func(b *testing.B) {
			list := liveMembers(1, nodes/2, nodes/2-1)
			f := newLiveFleet(b, list)
			f.settle(still)
			f.profileCPU("live-rotation", func() { results = append(results, f.rotateLive(list)) })
		})
	}
	if len(results) != 2 {
		return
	}
	small, large := results[0], results[1]
	name := fmt.Sprintf("a live rotation of %d nodes: ", *size)
	judge(b, name+"time against a tenth of them", "at most 12x", ratio(large.took, small.took) <= 12,
		"%.1fx (%.1fs against %.1fs)", ratio(large.took, small.took), large.took.Seconds(), small.took.Seconds())
	judge(b, name+"bytes stored against a tenth of them", "at most 12x", large.stored <= 12*small.stored,
		"%.1fx (%.1f MiB against %.1f)", large.stored/small.stored, large.stored, small.stored)
}

func TestALargePoolsReportsLeaveTheConfigMapAndOutlastARestart(t *testing.T) {
	t.Parallel()
	list := liveMembers(1, 1, 38)
	f := newLiveFleet(t, list)
	f.rotateLive(list)
	inboxes := &corev1.ConfigMapList{}
	must(t, f.workload.Client.List(t.Context(), inboxes, client.MatchingFields{"metadata.name": updater.ReportsConfigMap}))
	if len(inboxes.Items) != 1 || len(inboxes.Items[0].Data) > 25 {
		t.Errorf("want one ConfigMap with at most 25 reports, got %v", inboxes.Items)
	}

	f.latchkey.Kill()
	f.start()
	calls := f.settle(2 * still)
	if len(calls.workload.only(func(c call) bool { return strings.HasSuffix(c.path, "/"+updater.ReportsConfigMap) })) == 0 {
		t.Error("the new process did not read the reports")
	}
	if writes := calls.writes(); len(writes) > 0 {
		t.Errorf("writes: %v", writes)
	}
}

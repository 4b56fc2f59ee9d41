package proof

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	testImage = "registry.example.com/probe/pause:1"
	testBuild = "10.0.20348"
	target    = "v1.34.0"
)

var testTiming = Timing{Retry: 10 * time.Second, LoginCache: 5 * time.Minute}

// fleet is one Cluster in memory. Its methods do what Cluster API, the kubelets and the controller would.
type fleet struct {
	View
	check v1alpha1.PullCheck
	nodes []corev1.Node
	state State
	now   time.Time
	uids  int

	windows, linux, scaleSet *cluster.Pool
}

// newFleet returns a Cluster whose pools have just reached the version of an upgrade, with no Machines.
func newFleet() *fleet {
	f := &fleet{now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), check: v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: testImage}}}}
	f.View.View = &cluster.View{}
	f.Cluster = &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{
		Namespace: "team", Name: "prod", UID: f.uid(),
		Annotations: map[string]string{runtimev1.PendingHooksAnnotation: "AfterClusterUpgrade,AfterWorkersUpgrade"},
	}}
	f.Cluster.Spec.Topology.Version = target
	f.edit()
	f.Topology = &topology.Cluster{ControlPlane: &topology.Object{}, Variables: v1alpha1.Variables{
		PullCheck:    &f.check,
		RegistryAuth: &v1alpha1.RegistryAuth{PullSecrets: []v1alpha1.PullSecret{{Name: "pull-secret"}}},
	}}
	f.External = &cluster.Pool{Pool: f.Topology.ExternalWindows(), Revision: "r1"}
	f.windows = f.addPool(topology.MachineDeployment, "windows", topology.Windows)
	f.linux = f.addPool(topology.MachineDeployment, "linux", topology.Linux)
	f.scaleSet = f.addPool(topology.MachinePool, "scale-set", topology.Windows)
	f.state = NewState(&f.View, []byte("key"))
	f.state.TrackScope(&f.View)
	return f
}

func (f *fleet) uid() types.UID {
	f.uids++
	return types.UID(fmt.Sprint("uid-", f.uids))
}

// edit makes a new generation of the Cluster, which the credentials controller has seen.
func (f *fleet) edit() {
	f.Cluster.Generation++
	meta.SetStatusCondition(&f.Cluster.Status.Conditions, metav1.Condition{
		Type: v1alpha1.NodeCredentialsReadyCondition, Status: metav1.ConditionTrue, ObservedGeneration: f.Cluster.Generation,
	})
}

func (f *fleet) rotate(revision string) {
	for _, p := range append(slices.Clone(f.Pools), f.External) {
		p.Revision = revision
	}
}

func (f *fleet) addPool(kind topology.PoolKind, name string, os topology.OS) *cluster.Pool {
	p := &cluster.Pool{Pool: &topology.Pool{Kind: kind, Name: name, OS: os, Version: target, Variables: f.Topology.Variables}, Revision: "r1"}
	if kind == topology.MachinePool {
		p.MachinePool = &clusterv1.MachinePool{}
	}
	f.Topology.AddPool(p.Pool)
	f.Pools = append(f.Pools, p)
	return p
}

// addMachine adds a Machine with the readiness gate and no Node. It leaves the pool's replicas alone.
func (f *fleet) addMachine(p *cluster.Pool, name string) *clusterv1.Machine {
	f.now = f.now.Add(time.Second)
	m := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{
		Namespace: "team", Name: name, UID: f.uid(), CreationTimestamp: metav1.NewTime(f.now), Labels: map[string]string{}, Annotations: map[string]string{},
	}}
	m.Spec.Version, m.Spec.ProviderID = target, "cloud://"+name
	m.Spec.ReadinessGates = []clusterv1.MachineReadinessGate{{ConditionType: v1alpha1.RegistryPullVerifiedCondition}}
	f.Machines = append(f.Machines, cluster.Machine{Machine: m, Pool: p})
	slices.SortFunc(f.Machines, func(a, b cluster.Machine) int { return strings.Compare(a.Name, b.Name) })
	return m
}

// join adds a ready Node, and links it to the Machine of that name or to the MachinePool.
func (f *fleet) join(p *cluster.Pool, name string) {
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: name, UID: f.uid(), CreationTimestamp: metav1.NewTime(f.now),
		Labels: map[string]string{corev1.LabelWindowsBuild: testBuild}, Annotations: map[string]string{},
	}}
	node.Spec.ProviderID = "cloud://" + name
	node.Status.NodeInfo = corev1.NodeSystemInfo{OperatingSystem: string(p.OS), KubeletVersion: target, Architecture: "amd64"}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	f.nodes = append(f.nodes, node)
	if m := f.machine(name); m != nil {
		m.Status.NodeRef.Name = name
	} else if p.MachinePool != nil {
		p.MachinePool.Status.NodeRefs = append(p.MachinePool.Status.NodeRefs, corev1.ObjectReference{Name: name, UID: node.UID})
	}
}

// grow scales the pool up by one node, which has not been probed.
func (f *fleet) grow(p *cluster.Pool, name string) {
	p.Replicas++
	if p.Kind == topology.MachineDeployment {
		f.addMachine(p, name)
	}
	f.join(p, name)
}

func (f *fleet) remove(name string) {
	f.Machines = slices.DeleteFunc(f.Machines, func(m cluster.Machine) bool { return m.Name == name })
	f.nodes = slices.DeleteFunc(f.nodes, func(n corev1.Node) bool { return n.Name == name })
	refs := &f.scaleSet.MachinePool.Status.NodeRefs
	*refs = slices.DeleteFunc(*refs, func(ref corev1.ObjectReference) bool { return ref.Name == name })
}

func (f *fleet) machine(name string) *clusterv1.Machine {
	if at := slices.IndexFunc(f.Machines, func(m cluster.Machine) bool { return m.Name == name }); at >= 0 {
		return f.Machines[at].Machine
	}
	return nil
}

func (f *fleet) node(name string) *corev1.Node {
	if at := slices.IndexFunc(f.nodes, func(n corev1.Node) bool { return n.Name == name }); at >= 0 {
		return &f.nodes[at]
	}
	return nil
}

func (f *fleet) setReady(name string, ready bool) {
	f.node(name).Status.Conditions[0].Status = map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionUnknown}[ready]
}

func (f *fleet) updateLive(name, revision string) {
	f.now = f.now.Add(time.Second)
	f.node(name).Annotations[v1alpha1.NodeRevisionAnnotation] = revision
	f.node(name).Annotations[v1alpha1.NodeUpdatedAnnotation] = f.now.Format(time.RFC3339)
}

func (f *fleet) survey() *Survey { return NewSurvey(&f.View, f.nodes, f.state.Key) }

func (f *fleet) row(name string) *Row {
	rows := f.survey().Rows
	if at := slices.IndexFunc(rows, func(r Row) bool { return r.Name() == name }); at >= 0 {
		return &rows[at]
	}
	return nil
}

// begin starts a probe of the node. The function that it returns ends it, with "" for a pass.
func (f *fleet) begin(name string) func(v1alpha1.PullFailure) {
	row := f.row(name)
	uid := row.Node.UID
	return func(failure v1alpha1.PullFailure) {
		if node := f.node(name); node != nil && node.UID == uid {
			node.Annotations[v1alpha1.ProofAnnotation] = row.Conclude(FailAll(row.Images, failure, ""), f.now).Encode(f.state.Key)
		}
	}
}

func (f *fleet) pass(names ...string) {
	for _, name := range names {
		f.begin(name)("")
	}
}

// reconcile does what the controller does, but for probing.
func (f *fleet) reconcile() (*Survey, Decision) {
	f.state.TrackScope(&f.View)
	s := f.survey()
	f.state.TrackUpgrade(s, f.now)
	decision := s.Decide(f.state.Reached)
	for _, w := range f.Readiness(&f.state, s) {
		if w.Admitted != "" {
			w.Machine.Annotations[v1alpha1.AdmittedAnnotation] = w.Admitted
		}
		if w.Condition != nil {
			meta.SetStatusCondition(&w.Machine.Status.Conditions, *w.Condition)
		}
	}
	return s, decision
}

// move does what "clusterctl move" does to the management cluster's objects.
func (f *fleet) move() {
	f.now = f.now.Add(time.Minute)
	f.Cluster.UID, f.Cluster.Generation, f.Cluster.Status = f.uid(), 0, clusterv1.ClusterStatus{}
	f.edit()
	for _, m := range f.Machines {
		m.UID, m.CreationTimestamp, m.Status = f.uid(), metav1.NewTime(f.now), clusterv1.MachineStatus{}
	}
}

// verifiedFleet has one verified node of each sort, and has been reconciled.
func verifiedFleet() *fleet {
	f := newFleet()
	f.grow(f.windows, "win-1")
	f.grow(f.linux, "linux-1")
	f.grow(f.scaleSet, "vmss-1")
	f.join(f.External, "external-1")
	f.pass("win-1", "vmss-1", "external-1")
	f.reconcile()
	return f
}

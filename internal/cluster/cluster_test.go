package cluster

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/topology"
)

func TestWhichPatchIsLatchkeys(t *testing.T) {
	for _, tc := range []struct {
		patch, generate, discover string
		want                      int
	}{
		{"keys", "generate-patches-v1.keys", "discover-variables-v1.keys", 1},
		{"keys", "generate-patches-v2.keys", "discover-variables-v2.keys", 2},
		{"latchkey", "generate-patches-v1.${NAME}", "", 1},
		{"keys", "generate-patches-v1.latchkey-a", "", 1},
		{"other", "generate-patches-v1.other", "", 0},
		{"other", "generate-patches.other", "discover-variables.other", 0},
		{"latchkey", "", "", 0},
	} {
		if got := PatchVersion(tc.patch, tc.generate, tc.discover); got != tc.want {
			t.Errorf("%+v: got %d", tc, got)
		}
	}
}

func TestNodesAreMatchedToPoolsByTheManagementClustersObjects(t *testing.T) {
	workers := &Pool{Pool: &topology.Pool{Kind: topology.MachineDeployment, Name: "workers"}}
	set := &Pool{Pool: &topology.Pool{Kind: topology.MachinePool, Name: "set"}, MachinePool: &clusterv1.MachinePool{}}
	set.MachinePool.Spec.ProviderIDList = []string{"id://instance"}
	v := &View{Pools: []*Pool{workers, set}, External: &Pool{Pool: &topology.Pool{Kind: topology.External, Name: "external"}}}
	addMachine := func(pool *Pool, nodeRef, providerID string, labels map[string]string) {
		m := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Labels: labels}}
		m.Status.NodeRef.Name, m.Spec.ProviderID = nodeRef, providerID
		v.Machines = append(v.Machines, Machine{Machine: m, Pool: pool})
	}
	addMachine(workers, "linked", "id://linked", nil)
	addMachine(workers, "", "id://not-linked-yet", nil)
	addMachine(nil, "outside-the-topology", "", nil)
	addMachine(nil, "of-a-removed-pool", "", map[string]string{clusterv1.ClusterTopologyMachineDeploymentNameLabel: "gone"})

	want := map[string]string{"linked": "workers", "not-linked-yet": "workers", "instance": "set", "outside-the-topology": "external", "by-hand": "external"}
	var nodes []corev1.Node
	for _, name := range append(slices.Collect(maps.Keys(want)), "of-a-removed-pool") {
		// A node's own labels count for nothing.
		nodes = append(nodes, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{clusterv1.ClusterTopologyMachineDeploymentNameLabel: "workers"}},
			Spec:       corev1.NodeSpec{ProviderID: "id://" + name},
		})
	}
	got := map[string]string{}
	for _, m := range v.Members(nodes) {
		got[m.Name()] = m.Pool.Name
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

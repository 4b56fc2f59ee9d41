package openstack

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	infrav1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1beta1"

	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestTheExampleHasAWindowsPoolItsRulesAndTheWeakerLogin(t *testing.T) {
	r, err := render.Paths(t.Context(), platform.List{Platform{}}, "../../examples/openstack")
	must(t, err)
	if os := r.View.Pool(topology.MachineDeployment, "windows").OS; os != topology.Windows {
		t.Errorf("the pool runs %s", os)
	}

	var cluster infrav1.OpenStackCluster
	strict := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation
	must(t, strict(r.Infrastructure.Object, &cluster, true))
	must(t, strict(r.Pool(topology.MachineDeployment, "windows").Machine.Object, &infrav1.OpenStackMachineTemplate{}, true))
	if rules := cluster.Spec.ManagedSecurityGroups.AllNodesSecurityGroupRules; len(rules) != 2 {
		t.Errorf("got the rules %+v", rules)
	}

	file, err := r.File(t.Context(), "cloud.conf", "")
	must(t, err)
	if got, _ := readBack(t, file.Content); got.Global.ApplicationCredentialSecret != "made-up-secret" || got.Global.Password != "" {
		t.Errorf("got:\n%s", file.Content)
	}
}

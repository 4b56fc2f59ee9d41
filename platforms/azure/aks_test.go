package azure_test

import (
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	managedIdentity = "identity: {type: UserAssigned, userAssignedIdentityResourceID: " + otherID + "}"
	asoIdentity     = "identity: {type: UserAssigned, userAssignedIdentities: [{reference: {armId: " + otherID + "}}]}"
)

func managed(fields string) template { return capz("AzureManagedControlPlane", "{"+fields+"}") }

// aso lists a resource of another group first, under the same kind.
func aso(fields string) template {
	return capz("AzureASOManagedControlPlane", "{resources: [{apiVersion: other.example.com/v1, kind: ManagedCluster}, "+
		"{apiVersion: containerservice.azure.com/v1api20240901, kind: ManagedCluster, spec: {"+fields+"}}]}")
}

func asoKubelet(id string) string { return "kubeletidentity: {resourceReference: {armId: " + id + "}}" }

func aksCluster(controlPlane template, variables, overrides map[string]string) cluster {
	return cluster{
		infrastructure: capz("AzureManagedCluster", "{}"),
		controlPlane:   controlPlane,
		variables:      variables,
		pools:          []pool{{"a", capz("AzureManagedMachinePool", "{}"), kubeadm("{}"), overrides}},
	}
}

func acrPull(value string) map[string]string { return map[string]string{"acrPull": value} }

func TestAKSGetsItsKubeletIdentityAndNothingElse(t *testing.T) {
	lower := strings.ToLower(pullID)
	for _, tc := range []struct {
		name          string
		before, after template
	}{
		{"the managed kind", managed(managedIdentity), managed(managedIdentity + ", kubeletUserAssignedIdentity: " + pullID)},
		{"the managed kind that has it already", managed(managedIdentity + ", kubeletUserAssignedIdentity: " + lower), template{}},
		{"the ASO kind", aso(asoIdentity), aso(asoIdentity + ", identityProfile: {" + asoKubelet(pullID) + "}")},
		{
			"the ASO kind with another profile", aso(asoIdentity + ", identityProfile: {own: {}}"),
			aso(asoIdentity + ", identityProfile: {own: {}, " + asoKubelet(pullID) + "}"),
		},
		{"the ASO kind that has it already", aso(asoIdentity + ", identityProfile: {" + asoKubelet(lower) + "}"), template{}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := aksCluster(tc.before, acrPull("{identityID: 'azure://"+pullID+"'}"), acrPull("{identityID: "+lower+"}"))
			got := c.patched(t)
			wantSpec(t, got["control-plane"], tc.after.spec)
			if got["a/machine"] != nil || got["a/bootstrap"] != nil {
				t.Error("the pool was patched")
			}
			if r := c.read(t); len(azure.Platform{}.Parts(r.Cluster, r.Pools[0])) > 0 {
				t.Error("the pool has a bundle that could never reach it")
			}
		})
	}
}

func TestWhatAKSWouldRefuseIsRefused(t *testing.T) {
	const noIdentity, taken = "no user-assigned control-plane identity", "already names another kubelet identity"
	for _, tc := range []struct {
		name         string
		controlPlane template
		want         string
	}{
		{"no control-plane identity", managed(""), noIdentity},
		{"a system-assigned one", managed("identity: {type: SystemAssigned}"), noIdentity},
		{"a user-assigned one with no ID", managed("identity: {type: UserAssigned}"), noIdentity},
		{"a second kubelet identity", managed(managedIdentity + ", kubeletUserAssignedIdentity: " + otherID), taken},
		{"ASO with a system-assigned identity", aso("identity: {type: SystemAssigned}"), noIdentity},
		{"ASO with no identity in the list", aso("identity: {type: UserAssigned}"), noIdentity},
		{"ASO with two identities", aso("identity: {type: UserAssigned, userAssignedIdentities: [{}, {}]}"), "exactly one identity"},
		{"ASO with a second kubelet identity", aso(asoIdentity + ", identityProfile: {" + asoKubelet(otherID) + "}"), taken},
		{"ASO with a kubelet identity by reference", aso(asoIdentity + ", identityProfile: {kubeletidentity: {resourceReference: {name: own}}}"), taken},
		{"ASO with no ManagedCluster", capz("AzureASOManagedControlPlane", "{}"), "0 resources of kind ManagedCluster"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			aksCluster(tc.controlPlane, acrPull(pull), nil).wantRefusal(t, tc.controlPlane.kind+" tpl", tc.want)
		})
	}
}

func TestWhatCannotReachAKSNodesIsRefused(t *testing.T) {
	const oneIdentity = `MachinePool "a" overrides acrPull, but AKS has one kubelet identity`
	for _, tc := range []struct {
		name                 string
		variables, overrides map[string]string
		want                 string
	}{
		{"a pool's own identity", acrPull(pull), acrPull("{identityID: " + otherID + "}"), oneIdentity},
		{"a pool that opts out", acrPull(pull), acrPull("{enabled: false}"), oneIdentity},
		{"an identity for one pool only", nil, acrPull(pull), oneIdentity},
		{"a provider to download", acrPull("{identityID: " + pullID + ", credentialProvider: {}}"), nil, "acrPull.credentialProvider cannot reach"},
		{"logins in bootstrap data", map[string]string{"registryAuth": "{nodes: Windows}"}, nil, "registryAuth cannot reach"},
		{"logins by live delivery", map[string]string{"registryAuth": "{delivery: Live}"}, nil, "registryAuth cannot reach"},
		{"containerd's setup", nil, map[string]string{"windowsRuntime": "{}"}, "windowsRuntime cannot reach"},
		{"Calico", map[string]string{"windowsCalico": "{}"}, nil, "windowsCalico cannot reach"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			aksCluster(managed(managedIdentity), tc.variables, tc.overrides).wantRefusal(t, tc.want)
		})
	}
}

func TestAnOverrideOnAnAKSControlPlaneIsRefused(t *testing.T) {
	for _, override := range [][2]string{{"acrPull", pull}, {"acrPull", "{enabled: false}"}, {"registryAuth", "{}"}, {"pullCheck", "{}"}} {
		c := aksCluster(managed(managedIdentity), nil, nil)
		c.controlPlaneOverrides = map[string]string{override[0]: override[1]}
		_, err := topology.ReadRequest(c.request(t), azure.Platform{}.Inspect)
		if want := "the control plane overrides " + override[0] + ", but AzureManagedControlPlaneTemplate tpl has no machines"; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", override, err)
		}
	}
	c := aksCluster(managed(managedIdentity), acrPull(pull), nil)
	c.controlPlaneOverrides = map[string]string{"theClassesOwn": "{}"}
	if c.patched(t)["control-plane"] == nil {
		t.Error("an override that is not Latchkey's stopped the patch")
	}
}

func TestWhatCannotReachAKSNodesIsRefusedWhereTheTopologyListsNoPool(t *testing.T) {
	for _, variable := range [][2]string{{"registryAuth", "{}"}, {"windowsRuntime", "{}"}, {"acrPull", pullWith("credentialProvider: {}")}} {
		c := aksCluster(managed(managedIdentity), map[string]string{variable[0]: variable[1]}, nil)
		c.pools = nil
		c.wantRefusal(t, variable[0], "cannot reach")
	}
}

func TestWhatCanReachAKSNodesNeedsNoPatch(t *testing.T) {
	c := aksCluster(managed(""), map[string]string{"pullCheck": "{}"}, nil)
	if got := c.patched(t); len(got) > 0 {
		t.Errorf("patched %v", got)
	}
}

func TestVirtualMachinesBesideAKSPoolsArePatchedAsUsual(t *testing.T) {
	c := aksCluster(managed(managedIdentity), map[string]string{"acrPull": pull, "windowsRuntime": "{}"}, nil)
	c.pools = append(c.pools, pool{name: "own", machine: machine("Windows"), bootstrap: kubeadm("{}")})
	got := c.patched(t)
	if len(got) != 3 || got["control-plane"] == nil || got["own/machine"] == nil || got["own/bootstrap"] == nil {
		t.Errorf("patched %v", got)
	}
}

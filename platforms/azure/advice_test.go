package azure_test

import (
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/platforms/azure"
)

func TestAdviceFollowsWhatThePoolPullsWith(t *testing.T) {
	listed := oneWorker(pullWith("registries: [contoso.azurecr.io, 'contoso.*.geo.azurecr.io']"), "Linux")
	every := oneWorker(pull, "Linux")
	ownProvider := vmCluster("null", worker(machine("Linux"),
		kubeadm("{joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: image-credential-provider-config, value: /own}]}}}")))
	for _, tc := range []struct {
		name       string
		cluster    cluster
		host       string
		needsLogin bool
		registry   string
	}{
		{"a listed host", listed, "Contoso.azurecr.io", false, "contoso"},
		{"a listed regional host", listed, "contoso.westeurope.geo.azurecr.io", false, "contoso"},
		{"a host that is not listed", listed, "fabrikam.azurecr.io", true, ""},
		{"a host with a hash", every, "contoso-a1b2c3.azurecr.io", false, "contoso"},
		{"a port, which the kubelet matches exactly", every, "contoso.azurecr.io:443", true, ""},
		{"more labels than the glob has", every, "contoso.westeurope.data.azurecr.io", true, ""},
		{"another cloud's host", every, "contoso.azurecr.cn", true, ""},
		{"a host that only looks like ACR", every, "contoso.azurecr.io.example.com", false, ""},
		{"no acrPull", oneWorker("null", "Linux"), "contoso.azurecr.io", true, ""},
		{"the control plane", vmCluster(pull), "contoso.azurecr.io", true, ""},
		{"a class with its own provider", ownProvider, "contoso.azurecr.io", false, ""},
		{"AKS with its default identity", aksCluster(managed(""), nil, nil), "contoso.azurecr.io", false, ""},
		{"AKS through ASO, which names no cloud", aksCluster(aso(asoIdentity), acrPull(pull), nil), "contoso.azurecr.us", false, "contoso"},
		{
			"AKS, which ignores the list", aksCluster(managed("azureEnvironment: AzureChinaCloud"), acrPull(pullWith("registries: [a.azurecr.cn]")), nil),
			"contoso.azurecr.cn", false, "contoso",
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := tc.cluster.read(t).Cluster
			p := c.Pools[len(c.Pools)-1]
			if got := (azure.Platform{}).NeedsLogin(c, p, tc.host); got != tc.needsLogin {
				t.Errorf("NeedsLogin is %t", got)
			}
			fix := azure.Platform{}.RefusedPullFix(c, p, tc.host)
			if (fix == "") != (tc.registry == "") {
				t.Fatalf("the fix is %q", fix)
			}
			for _, want := range []string{"az role assignment create --role AcrPull", "--ids '" + pullID + "'", "--name " + tc.registry + " "} {
				if fix != "" && !strings.Contains(fix, want) {
					t.Errorf("%q is missing from: %s", want, fix)
				}
			}
		})
	}
}

func TestNodesThatLatchkeyCannotSeeIntoAreNotSaidToNeedALogin(t *testing.T) {
	c := vmCluster(pull).read(t).Cluster
	if (azure.Platform{}).NeedsLogin(c, c.ExternalWindows(), "contoso.azurecr.io") {
		t.Error("a node that joined by itself may have a provider of its own")
	}
}

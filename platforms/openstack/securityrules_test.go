package openstack

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
)

// addedRules describes Latchkey's rules as "list protocol/port from groups".
func addedRules(spec gjson.Result) (rules []string) {
	for list, items := range spec.Get("managedSecurityGroups").ForEach {
		for _, rule := range items.Array() {
			if strings.HasPrefix(rule.Get("name").String(), "latchkey-") {
				rules = append(rules, fmt.Sprintf("%s %s/%s from %v", strings.TrimSuffix(list.String(), "NodesSecurityGroupRules"),
					rule.Get("protocol"), rule.Get("portRangeMin"), rule.Get("remoteManagedGroups").Value()))
			}
		}
	}
	return rules
}

func TestSecurityRulesAreAddedUnlessEquivalentOnesExist(t *testing.T) {
	const (
		vxlanRule      = "all udp/4789 from [controlplane worker]"
		typhaRule      = "all tcp/5473 from [controlplane worker]"
		supervisorRule = "all tcp/9345 from [controlplane worker]"
		vxlanPort      = "protocol: udp, portRangeMin: 4789, portRangeMax: 4789"
		fromNodes      = ", remoteManagedGroups: [worker, controlplane]"
	)
	having := func(list, rule string) string {
		return "{managedSubnets: [{cidr: 10.6.0.0/24}], managedSecurityGroups: {" + list + "NodesSecurityGroupRules: [{name: own, direction: ingress, " + rule + "}]}}"
	}
	both, onlyTypha := []string{vxlanRule, typhaRule}, []string{typhaRule}
	tests := []struct {
		name  string
		class class
		want  []string
	}{
		{"Calico's two ports", class{cluster: "{managedSecurityGroups: {}}"}, both},
		{"and RKE2's", class{cluster: "{managedSecurityGroups: {}}", provider: "RKE2"}, append(both, supervisorRule)},
		{"v1beta2 has another list", class{cluster: having("cluster", vxlanPort), version: "v1beta2"}, []string{"cluster tcp/5473 from [controlplane worker]"}},
		{"groups that CAPO does not manage are not switched on", class{}, nil},
		{"all traffic is allowed already", class{cluster: "{managedSecurityGroups: {allowAllInClusterTraffic: true}}"}, nil},
		{"the same rule under another name", class{cluster: having("all", vxlanPort+fromNodes)}, onlyTypha},
		{"the protocol by number", class{cluster: having("all", `protocol: "17", portRangeMin: 4000, portRangeMax: 5000`+fromNodes)}, onlyTypha},
		{"a whole protocol from anywhere", class{cluster: having("all", "protocol: UDP")}, onlyTypha},
		{"every protocol", class{cluster: having("all", "etherType: IPv4"+fromNodes)}, nil},
		{"from the nodes' subnet", class{cluster: having("all", vxlanPort+", remoteIPPrefix: 10.0.0.0/8")}, onlyTypha},
		{"from every address", class{cluster: having("all", vxlanPort+", remoteIPPrefix: 0.0.0.0/0")}, onlyTypha},
		{"from part of the subnet is not enough", class{cluster: having("all", vxlanPort+", remoteIPPrefix: 10.6.0.0/25")}, both},
		{"from a foreign group is not enough", class{cluster: having("all", vxlanPort+", remoteGroupID: g1")}, both},
		{"IPv6 is not enough", class{cluster: having("all", vxlanPort+", etherType: IPv6"+fromNodes)}, both},
		{"egress is not enough", class{cluster: strings.Replace(having("all", vxlanPort), "ingress", "egress", 1)}, both},
		{"another protocol is not enough", class{cluster: having("all", `protocol: "4"`+fromNodes)}, both},
		{
			"only the missing source is added",
			class{cluster: having("all", vxlanPort+", remoteManagedGroups: [worker]")}, []string{"all udp/4789 from [controlplane]", typhaRule},
		},
		{
			"only the missing destination is added",
			class{cluster: having("worker", vxlanPort+fromNodes)}, []string{"controlPlane udp/4789 from [controlplane worker]", typhaRule},
		},
		{
			"the supervisor's port need be open on the control plane alone",
			class{cluster: having("controlPlane", "protocol: tcp, portRangeMin: 9345, portRangeMax: 9345"+fromNodes), provider: "RKE2"}, both,
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			specs, err := test.class.patch(t, "windowsCalico", "{}")
			must(t, err)
			if diff := cmp.Diff(test.want, addedRules(specs["cluster"])); diff != "" || len(specs) != min(len(test.want), 1) {
				t.Fatalf("%d templates were patched:\n%s", len(specs), diff)
			}
			if test.want == nil {
				return
			}
			if strings.Contains(test.class.cluster, "own") != strings.Contains(specs["cluster"].Raw, `"own"`) {
				t.Error("the class's own rule is gone")
			}
			test.class.cluster = specs["cluster"].Raw
			if again, err := test.class.patch(t, "windowsCalico", "{}"); err != nil || len(again) > 0 {
				t.Errorf("patching the result again gives %v, %v", again, err)
			}
		})
	}
}

func TestARuleThatHasOurNameButNotOurPortIsRefused(t *testing.T) {
	c := class{cluster: "{managedSecurityGroups: {allNodesSecurityGroupRules: [{name: latchkey-calico-vxlan, direction: egress}]}}"}
	if _, err := c.patch(t, "windowsCalico", "{}"); err == nil || !strings.Contains(err.Error(), "latchkey-calico-vxlan") {
		t.Errorf("got %v", err)
	}
}

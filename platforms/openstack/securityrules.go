package openstack

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/ptr"
	infrav1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1beta1"

	"github.com/capi-latchkey/latchkey/topology"
)

// port is something that nodes must reach on each other.
type port struct {
	rule, description string
	// protocol has two spellings in a rule: its name and its IANA number.
	protocol, protocolNumber string
	number                   int
	// onlyControlPlaneListens makes a rule for the control plane enough.
	onlyControlPlaneListens bool
}

var (
	vxlan      = port{"latchkey-calico-vxlan", "Calico VXLAN", "udp", "17", 4789, false}
	typha      = port{"latchkey-calico-typha", "Calico Typha", "tcp", "6", 5473, false}
	supervisor = port{"latchkey-rke2-supervisor", "RKE2 supervisor", "tcp", "6", 9345, true}
)

const (
	securityGroupsField = "managedSecurityGroups"
	controlPlaneRules   = "controlPlaneNodesSecurityGroupRules"
	workerRules         = "workerNodesSecurityGroupRules"
)

// firewall is the security groups that CAPO manages for a cluster.
type firewall struct {
	cluster *topology.Object
	// sharedRules names the list that holds for both groups, which v1beta2 renamed.
	sharedRules string
	rules       map[string][]infrav1.SecurityGroupRuleSpec
}

func patchSecurityRules(c *topology.Cluster) error {
	// Without the field the user manages the groups, and adding it would put every machine in new ones.
	groups := c.Infrastructure.Get(securityGroupsField)
	if !groups.Exists() || groups.Get("allowAllInClusterTraffic").String() == "true" {
		return nil
	}
	f, err := readFirewall(c.Infrastructure)
	if err != nil {
		return err
	}
	ports := []port{vxlan, typha}
	if c.ControlPlane.Is("RKE2ControlPlane") {
		ports = append(ports, supervisor)
	}
	for _, p := range ports {
		if err := f.open(p); err != nil {
			return err
		}
	}
	return nil
}

func readFirewall(cluster *topology.Object) (*firewall, error) {
	f := &firewall{cluster: cluster, sharedRules: "clusterNodesSecurityGroupRules", rules: map[string][]infrav1.SecurityGroupRuleSpec{}}
	if strings.HasSuffix(cluster.APIVersion, "/v1beta1") {
		f.sharedRules = "allNodesSecurityGroupRules"
	}
	for _, list := range []string{f.sharedRules, controlPlaneRules, workerRules} {
		var rules []infrav1.SecurityGroupRuleSpec
		if err := cluster.Get(securityGroupsField, list).Decode(&rules); err != nil {
			return nil, fmt.Errorf("%s: %s.%s is not a list of rules: %w", cluster, securityGroupsField, list, err)
		}
		f.rules[list] = rules
	}
	return f, nil
}

// open adds just the pairs of groups that no rule covers. CAPO makes one Neutron rule of each pair, and
// Neutron rejects a duplicate.
func (f *firewall) open(p port) error {
	toControlPlane, toWorkers := f.shutOut(controlPlaneRules, p), f.shutOut(workerRules, p)
	if slices.Equal(toControlPlane, toWorkers) {
		return f.add(f.sharedRules, p, toControlPlane)
	}
	if err := f.add(controlPlaneRules, p, toControlPlane); err != nil || p.onlyControlPlaneListens {
		return err
	}
	return f.add(workerRules, p, toWorkers)
}

// shutOut returns the groups that cannot reach the port on the nodes that the list is for.
func (f *firewall) shutOut(list string, p port) []infrav1.ManagedSecurityGroupName {
	rules := slices.Concat(f.rules[f.sharedRules], f.rules[list])
	return slices.DeleteFunc([]infrav1.ManagedSecurityGroupName{"controlplane", "worker"}, func(from infrav1.ManagedSecurityGroupName) bool {
		return slices.ContainsFunc(rules, func(rule infrav1.SecurityGroupRuleSpec) bool {
			return p.matches(&rule) && f.admits(&rule, from)
		})
	})
}

func (p port) matches(rule *infrav1.SecurityGroupRuleSpec) bool {
	if rule.Direction != "ingress" || ptr.Deref(rule.EtherType, "IPv4") != "IPv4" {
		return false
	}
	protocol := strings.ToLower(ptr.Deref(rule.Protocol, ""))
	if !slices.Contains([]string{"", "any", p.protocol, p.protocolNumber}, protocol) {
		return false
	}
	low, high := ptr.Deref(rule.PortRangeMin, 0), ptr.Deref(rule.PortRangeMax, 0)
	return low == 0 && high == 0 || low <= p.number && p.number <= high
}

func (f *firewall) admits(rule *infrav1.SecurityGroupRuleSpec, from infrav1.ManagedSecurityGroupName) bool {
	switch {
	case len(rule.RemoteManagedGroups) > 0:
		return slices.Contains(rule.RemoteManagedGroups, from)
	case ptr.Deref(rule.RemoteIPPrefix, "") != "":
		return f.holdsAllNodes(*rule.RemoteIPPrefix)
	default:
		return ptr.Deref(rule.RemoteGroupID, "") == ""
	}
}

func (f *firewall) holdsAllNodes(cidr string) bool {
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil {
		return false
	}
	// CAPO manages at most one subnet. The addresses of any other cannot be known here.
	nodes, err := netip.ParsePrefix(f.cluster.Get("managedSubnets", "0", "cidr").String())
	return prefix.Bits() == 0 || err == nil && prefix.Bits() <= nodes.Bits() && prefix.Contains(nodes.Addr())
}

func (f *firewall) add(list string, p port, from []infrav1.ManagedSecurityGroupName) error {
	if len(from) == 0 {
		return nil
	}
	if slices.ContainsFunc(f.rules[list], func(rule infrav1.SecurityGroupRuleSpec) bool { return rule.Name == p.rule }) {
		return fmt.Errorf("%s: the rule %s in %s.%s does not open %s between all nodes, and windowsCalico needs its name. Rename or remove it",
			f.cluster, p.rule, securityGroupsField, list, p.protocol+"/"+strconv.Itoa(p.number))
	}
	f.cluster.Append([]string{securityGroupsField, list}, &infrav1.SecurityGroupRuleSpec{
		Name:                p.rule,
		Description:         &p.description,
		Direction:           "ingress",
		EtherType:           new("IPv4"),
		Protocol:            &p.protocol,
		PortRangeMin:        &p.number,
		PortRangeMax:        &p.number,
		RemoteManagedGroups: from,
	}, p.rule)
	return nil
}

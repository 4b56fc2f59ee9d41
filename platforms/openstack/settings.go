package openstack

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	infrav1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1beta1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

// checkVariable makes the refusals that a schema cannot express.
func checkVariable(config *v1alpha1.CloudConfig) error {
	if config.Azure != nil {
		return errors.New("cloudConfig.azure works only on Azure, but this cluster is on OpenStack. Remove the field")
	}
	if config.ApplicationCredential != nil && config.NodeFile.Wanted() {
		return errors.New("cloudConfig.nodeFile cannot be used with applicationCredential, because a node would keep a credential that has been revoked. Set nodeFile to None, and have the consumers read the Secret")
	}
	if lb := config.LoadBalancer; lb != nil {
		if err := checkSubnetPattern("loadBalancer", lb.FloatingSubnet); err != nil {
			return err
		}
	}
	for i := range config.LoadBalancerClasses {
		if err := checkSubnetPattern(fmt.Sprintf("loadBalancerClasses[%d]", i), config.LoadBalancerClasses[i].FloatingSubnet); err != nil {
			return err
		}
	}
	_, err := planSecrets(config)
	return err
}

func checkSubnetPattern(field string, pattern v1alpha1.ConfigText) error {
	if expression, ok := strings.CutPrefix(strings.TrimPrefix(string(pattern), "!"), "~"); ok {
		if _, err := regexp.Compile(expression); err != nil {
			return fmt.Errorf(`cloudConfig.%s.floatingSubnet starts with "~" but is no regular expression (%w). Correct it, or write a glob without the "~"`, field, err)
		}
	}
	return nil
}

// networks is what an OpenStackCluster's status says about its networks.
type networks struct {
	network  infrav1.NetworkStatusWithSubnets
	external infrav1.NetworkStatus
	router   infrav1.Router
	// provisioned means that an ID that is still absent will never come.
	provisioned bool
}

func readNetworks(cluster *topology.Object) (*networks, error) {
	status := cluster.Status()
	n := &networks{provisioned: status.Get("ready").String() == "true" || status.Get("initialization", "provisioned").String() == "true"}
	for field, into := range map[string]any{"network": &n.network, "externalNetwork": &n.external, "router": &n.router} {
		if err := status.Get(field).Decode(into); err != nil {
			return nil, fmt.Errorf("reading status.%s of %s: %w", field, cluster, err)
		}
	}
	return n, nil
}

// settled reports whether the status holds every ID that it will ever contribute. Delivering sooner would
// cost a restart later, and `clusterctl move` empties the status for a while.
func (n *networks) settled(config *v1alpha1.CloudConfig) bool {
	// CAPO finds the external network first, then the network and its subnets, then the router.
	hasNetworks := len(n.network.Subnets) > 0 || !balancesLoad(config)
	hasRouter := config.Route == nil || config.Route.RouterID != "" || n.router.ID != ""
	return n.provisioned || hasNetworks && hasRouter
}

// subnetID prefers IPv4, as Octavia does.
func (n *networks) subnetID() string {
	subnets := n.network.Subnets
	if len(subnets) == 0 {
		return ""
	}
	return subnets[max(0, slices.IndexFunc(subnets, func(s infrav1.Subnet) bool { return !strings.Contains(s.CIDR, ":") }))].ID
}

func balancesLoad(config *v1alpha1.CloudConfig) bool {
	return config.LoadBalancer == nil || ptr.Deref(config.LoadBalancer.Enabled, true)
}

// withDefaults returns a copy of the settings, whose LoadBalancer is never nil.
func withDefaults(config *v1alpha1.CloudConfig, n *networks) *v1alpha1.CloudConfig {
	settings := *config
	lb := ptr.Deref(config.LoadBalancer, v1alpha1.LoadBalancer{})
	settings.LoadBalancer = &lb
	if lb.Provider == "ovn" && lb.Method == "" {
		lb.Method = "SOURCE_IP_PORT"
	}
	if balancesLoad(config) {
		defaultNetworks(&lb, config.LoadBalancerClasses, n)
	}
	if config.Route != nil && config.Route.RouterID == "" {
		settings.Route = &v1alpha1.Route{RouterID: v1alpha1.ConfigText(n.router.ID)}
	}
	return &settings
}

// defaultNetworks never pairs the user's network with the cluster's subnet, or the other way round. The
// cloud controller sends both to Octavia, filling a class's gaps from here, and Octavia refuses a mismatch.
func defaultNetworks(lb *v1alpha1.LoadBalancer, classes []v1alpha1.LoadBalancerClass, n *networks) {
	if lb.FloatingNetworkID == "" && !ptr.Deref(lb.Internal, false) {
		lb.FloatingNetworkID = v1alpha1.ConfigText(n.external.ID)
	}
	if lb.NetworkID != "" || lb.SubnetID != "" {
		return
	}
	if !slices.ContainsFunc(classes, func(c v1alpha1.LoadBalancerClass) bool { return c.SubnetID != "" && c.NetworkID == "" }) {
		lb.NetworkID = v1alpha1.ConfigText(n.network.ID)
	}
	if !slices.ContainsFunc(classes, func(c v1alpha1.LoadBalancerClass) bool { return c.NetworkID != "" && c.SubnetID == "" }) {
		lb.SubnetID = v1alpha1.ConfigText(n.subnetID())
	}
}

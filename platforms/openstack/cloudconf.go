package openstack

import (
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// cloudConf renders the file for a reader that finds the CA at caPath. A change to its bytes restarts the
// consumers in every workload cluster, so even the order of keys stays.
func (d *derivation) cloudConf(caPath string) []byte {
	f := &gcfgFile{text: []byte("# Written by Latchkey. Change clouds.yaml or the Cluster's variable cloudConfig instead.\n")}
	writeGlobal(f, d.cloud, caPath)
	writeLoadBalancer(f, d.settings.LoadBalancer)
	for i := range d.settings.LoadBalancerClasses {
		writeClass(f, &d.settings.LoadBalancerClasses[i])
	}
	if networking := d.settings.Networking; networking != nil {
		f.section("Networking")
		setValue(f, "ipv6-support-disabled", networking.IPv6SupportDisabled)
		setText(f, "public-network-name", networking.PublicNetworkNames...)
		setText(f, "internal-network-name", networking.InternalNetworkNames...)
		setText(f, "address-sort-order", commaList(networking.AddressSortOrder))
	}
	if route := d.settings.Route; route != nil {
		f.section("Route")
		setText(f, "router-id", route.RouterID)
	}
	if metadata := d.settings.Metadata; metadata != nil {
		f.section("Metadata")
		setText(f, "search-order", commaList(metadata.SearchOrder))
		setText(f, "request-timeout", metadata.RequestTimeout)
	}
	if storage := d.settings.BlockStorage; storage != nil {
		f.section("BlockStorage")
		setValue(f, "node-volume-attach-limit", storage.NodeVolumeAttachLimit)
		setValue(f, "rescan-on-resize", storage.RescanOnResize)
		setValue(f, "ignore-volume-az", storage.IgnoreVolumeAZ)
		setValue(f, "ignore-volume-microversion", storage.IgnoreVolumeMicroversion)
	}
	if keys := d.settings.KeyManager; keys != nil {
		f.section("KeyManager")
		setText(f, "key-id", keys.KeyID)
	}
	return f.text
}

func writeGlobal(f *gcfgFile, c *cloud, caPath string) {
	f.section("Global")
	setText(f, "auth-url", c.authURL)
	setText(f, "region", c.region)
	setText(f, "os-endpoint-type", c.endpointType)
	if c.ca != nil {
		setText(f, "ca-file", caPath)
	}
	if c.insecure {
		setText(f, "tls-insecure", "true")
	}
	setText(f, "user-id", c.user.id)
	setText(f, "username", c.user.name)
	setText(f, "password", c.password)
	setText(f, "user-domain-id", c.userDomain.id)
	setText(f, "user-domain-name", c.userDomain.name)
	setText(f, "tenant-id", c.project.id)
	setText(f, "tenant-name", c.project.name)
	setText(f, "tenant-domain-id", c.projectDomain.id)
	setText(f, "tenant-domain-name", c.projectDomain.name)
	setText(f, "trust-id", c.trustID)
	setText(f, "application-credential-id", c.credential.id)
	setText(f, "application-credential-name", c.credential.name)
	setText(f, "application-credential-secret", c.credentialSecret)
}

func writeLoadBalancer(f *gcfgFile, lb *v1alpha1.LoadBalancer) {
	f.section("LoadBalancer")
	setValue(f, "enabled", lb.Enabled)
	setText(f, "lb-provider", lb.Provider)
	setText(f, "lb-method", lb.Method)
	setText(f, "lb-version", lb.Version)
	setText(f, "network-id", lb.NetworkID)
	setText(f, "subnet-id", lb.SubnetID)
	setText(f, "member-subnet-id", lb.MemberSubnetID)
	setText(f, "floating-network-id", lb.FloatingNetworkID)
	setText(f, "floating-subnet-id", lb.FloatingSubnetID)
	setText(f, "floating-subnet", lb.FloatingSubnet)
	setText(f, "floating-subnet-tags", lb.FloatingSubnetTags)
	setValue(f, "internal-lb", lb.Internal)
	setValue(f, "create-monitor", lb.CreateMonitor)
	setText(f, "monitor-delay", lb.MonitorDelay)
	setText(f, "monitor-timeout", lb.MonitorTimeout)
	setValue(f, "monitor-max-retries", lb.MonitorMaxRetries)
	setValue(f, "monitor-max-retries-down", lb.MonitorMaxRetriesDown)
	setValue(f, "manage-security-groups", lb.ManageSecurityGroups)
	setText(f, "node-selector", lb.NodeSelector)
	setValue(f, "cascade-delete", lb.CascadeDelete)
	setText(f, "flavor-id", lb.FlavorID)
	setText(f, "availability-zone", lb.AvailabilityZone)
	setValue(f, "enable-ingress-hostname", lb.EnableIngressHostname)
	setText(f, "ingress-hostname-suffix", lb.IngressHostnameSuffix)
	setValue(f, "max-shared-lb", lb.MaxSharedLB)
	setText(f, "container-store", lb.ContainerStore)
	setText(f, "default-tls-container-ref", lb.DefaultTLSContainerRef)
	setValue(f, "provider-requires-serial-api-calls", lb.ProviderRequiresSerialAPICalls)
}

func writeClass(f *gcfgFile, class *v1alpha1.LoadBalancerClass) {
	f.subsection("LoadBalancerClass", class.Name)
	setText(f, "network-id", class.NetworkID)
	setText(f, "subnet-id", class.SubnetID)
	setText(f, "member-subnet-id", class.MemberSubnetID)
	setText(f, "floating-network-id", class.FloatingNetworkID)
	setText(f, "floating-subnet-id", class.FloatingSubnetID)
	setText(f, "floating-subnet", class.FloatingSubnet)
	setText(f, "floating-subnet-tags", class.FloatingSubnetTags)
}

func commaList[T ~string](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = string(item)
	}
	return strings.Join(texts, ",")
}

package v1alpha1

// The types in this file mirror the sections of cloud.conf. A field that is not set is not written, so the
// consumer's own default applies.

// ConfigText is a value on one line.
// +kubebuilder:validation:MinLength=1
// +kubebuilder:validation:MaxLength=255
// +kubebuilder:validation:Pattern=`^[^\x00-\x1f]*$`
type ConfigText string

// ConfigDuration is a length of time with its unit, such as 5s or 1m30s.
// +kubebuilder:validation:MaxLength=16
// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h))+$`
type ConfigDuration string

// MetadataSource is a place where a machine finds its metadata.
// +kubebuilder:validation:Enum=configDrive;metadataService
type MetadataSource string

// LoadBalancer holds the settings for Services of type LoadBalancer.
// +kubebuilder:validation:XValidation:rule="!has(self.provider) || self.provider != 'ovn' || !has(self.method) || self.method == 'SOURCE_IP_PORT'",message="the provider ovn supports only the method SOURCE_IP_PORT"
// +kubebuilder:validation:XValidation:rule="!has(self.method) || self.method != 'SOURCE_IP_PORT' || (has(self.provider) && !(self.provider in ['amphora', 'amphorav2', 'octavia']))",message="the provider amphora, which is the default, does not support the method SOURCE_IP_PORT"
// +kubebuilder:validation:XValidation:rule="!has(self.provider) || self.provider != 'ovn' || !has(self.defaultTLSContainerRef)",message="the provider ovn cannot end TLS: remove defaultTLSContainerRef"
// +kubebuilder:validation:XValidation:rule="!has(self.defaultTLSContainerRef) || (has(self.containerStore) && self.containerStore == 'external') || self.defaultTLSContainerRef.matches('/(containers|secrets)/[^/]+$')",message="defaultTLSContainerRef must end in /containers/ID or /secrets/ID, unless containerStore is external"
// +kubebuilder:validation:XValidation:rule="!has(self.floatingSubnetID) || !(has(self.floatingSubnet) || has(self.floatingSubnetTags))",message="floatingSubnetID cannot be combined with floatingSubnet or floatingSubnetTags"
type LoadBalancer struct {
	// enabled set to false switches the load balancer controller off.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// provider (lb-provider) is the Octavia provider, such as amphora or ovn.
	// +optional
	Provider ConfigText `json:"provider,omitempty"`

	// method (lb-method) is the balancing algorithm. Default with the provider ovn: SOURCE_IP_PORT.
	// +optional
	// +kubebuilder:validation:Enum=ROUND_ROBIN;LEAST_CONNECTIONS;SOURCE_IP;SOURCE_IP_PORT
	Method string `json:"method,omitempty"`

	// version (lb-version) is the version of the load balancer API.
	// +optional
	// +kubebuilder:validation:Enum=v2
	Version string `json:"version,omitempty"`

	// networkID (network-id) is the network of the virtual IPs. Default: the cluster's network, unless subnetID is
	// set.
	// +optional
	NetworkID ConfigText `json:"networkID,omitempty"`

	// subnetID (subnet-id) is the subnet of the virtual IPs. Default: the cluster's subnet, unless networkID is set.
	// +optional
	SubnetID ConfigText `json:"subnetID,omitempty"`

	// memberSubnetID (member-subnet-id) is the subnet through which a load balancer reaches the nodes.
	// +optional
	MemberSubnetID ConfigText `json:"memberSubnetID,omitempty"`

	// floatingNetworkID (floating-network-id) is the network of the floating IPs. Default: the cluster's external
	// network.
	// +optional
	FloatingNetworkID ConfigText `json:"floatingNetworkID,omitempty"`

	// floatingSubnetID (floating-subnet-id) is the subnet of the floating IPs.
	// +optional
	FloatingSubnetID ConfigText `json:"floatingSubnetID,omitempty"`

	// floatingSubnet (floating-subnet) selects that subnet by name: a glob, or a regular expression after "~". A
	// leading "!" negates it.
	// +optional
	FloatingSubnet ConfigText `json:"floatingSubnet,omitempty"`

	// floatingSubnetTags (floating-subnet-tags) selects that subnet by any of these comma-separated tags, or by all
	// of them after "&". A leading "!" negates it.
	// +optional
	FloatingSubnetTags ConfigText `json:"floatingSubnetTags,omitempty"`

	// internal (internal-lb) gives no load balancer a floating IP.
	// +optional
	Internal *bool `json:"internal,omitempty"`

	// createMonitor (create-monitor) gives each pool a health monitor.
	// +optional
	CreateMonitor *bool `json:"createMonitor,omitempty"`

	// monitorDelay (monitor-delay) is the time between two health checks, such as 5s.
	// +optional
	MonitorDelay ConfigDuration `json:"monitorDelay,omitempty"`

	// monitorTimeout (monitor-timeout) is the time that a health check may take, such as 3s.
	// +optional
	MonitorTimeout ConfigDuration `json:"monitorTimeout,omitempty"`

	// monitorMaxRetries (monitor-max-retries) is the number of good checks that bring a member online.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10
	MonitorMaxRetries *int32 `json:"monitorMaxRetries,omitempty"`

	// monitorMaxRetriesDown (monitor-max-retries-down) is the number of failed checks that take a member offline.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10
	MonitorMaxRetriesDown *int32 `json:"monitorMaxRetriesDown,omitempty"`

	// manageSecurityGroups (manage-security-groups) lets the cloud controller open the node ports of each Service.
	// +optional
	ManageSecurityGroups *bool `json:"manageSecurityGroups,omitempty"`

	// nodeSelector (node-selector) limits members to nodes with these labels, as in "env=prod,edge".
	// +optional
	NodeSelector ConfigText `json:"nodeSelector,omitempty"`

	// cascadeDelete (cascade-delete) deletes a load balancer and its parts in one call.
	// +optional
	CascadeDelete *bool `json:"cascadeDelete,omitempty"`

	// flavorID (flavor-id) is the Octavia flavor.
	// +optional
	FlavorID ConfigText `json:"flavorID,omitempty"`

	// availabilityZone (availability-zone) is the Octavia availability zone.
	// +optional
	AvailabilityZone ConfigText `json:"availabilityZone,omitempty"`

	// enableIngressHostname (enable-ingress-hostname) puts a host name rather than an address in a Service's status,
	// for the PROXY protocol.
	// +optional
	EnableIngressHostname *bool `json:"enableIngressHostname,omitempty"`

	// ingressHostnameSuffix (ingress-hostname-suffix) is the domain of that host name.
	// +optional
	IngressHostnameSuffix ConfigText `json:"ingressHostnameSuffix,omitempty"`

	// maxSharedLB (max-shared-lb) is the number of Services that may share a load balancer.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaxSharedLB *int32 `json:"maxSharedLB,omitempty"`

	// containerStore (container-store) says where TLS certificates are kept.
	// +optional
	// +kubebuilder:validation:Enum=barbican;external
	ContainerStore string `json:"containerStore,omitempty"`

	// defaultTLSContainerRef (default-tls-container-ref) is the certificate with which load balancers end TLS.
	// +optional
	DefaultTLSContainerRef ConfigText `json:"defaultTLSContainerRef,omitempty"`

	// providerRequiresSerialAPICalls (provider-requires-serial-api-calls) is for providers that have no bulk calls.
	// +optional
	ProviderRequiresSerialAPICalls *bool `json:"providerRequiresSerialAPICalls,omitempty"`
}

// LoadBalancerClass is a set of networks that a Service selects with the annotation loadbalancer.openstack.org/class.
// +kubebuilder:validation:XValidation:rule="!has(self.floatingSubnetID) || !(has(self.floatingSubnet) || has(self.floatingSubnetTags))",message="floatingSubnetID cannot be combined with floatingSubnet or floatingSubnetTags"
type LoadBalancerClass struct {
	// name is the name by which a Service selects the class.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[^\x00-\x1f]*$`
	Name string `json:"name"`

	// networkID (network-id) is the network of the virtual IPs.
	// +optional
	NetworkID ConfigText `json:"networkID,omitempty"`

	// subnetID (subnet-id) is the subnet of the virtual IPs.
	// +optional
	SubnetID ConfigText `json:"subnetID,omitempty"`

	// memberSubnetID (member-subnet-id) is the subnet through which a load balancer reaches the nodes.
	// +optional
	MemberSubnetID ConfigText `json:"memberSubnetID,omitempty"`

	// floatingNetworkID (floating-network-id) is the network of the floating IPs.
	// +optional
	FloatingNetworkID ConfigText `json:"floatingNetworkID,omitempty"`

	// floatingSubnetID (floating-subnet-id) is the subnet of the floating IPs.
	// +optional
	FloatingSubnetID ConfigText `json:"floatingSubnetID,omitempty"`

	// floatingSubnet (floating-subnet) selects that subnet by name: a glob, or a regular expression after "~". A
	// leading "!" negates it.
	// +optional
	FloatingSubnet ConfigText `json:"floatingSubnet,omitempty"`

	// floatingSubnetTags (floating-subnet-tags) selects that subnet by any of these comma-separated tags, or by all
	// of them after "&". A leading "!" negates it.
	// +optional
	FloatingSubnetTags ConfigText `json:"floatingSubnetTags,omitempty"`
}

// Networking says how a node's addresses are reported.
type Networking struct {
	// ipv6SupportDisabled (ipv6-support-disabled) leaves IPv6 addresses out.
	// +optional
	IPv6SupportDisabled *bool `json:"ipv6SupportDisabled,omitempty"`

	// publicNetworkNames (public-network-name) lists the networks whose addresses are external.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	PublicNetworkNames []ConfigText `json:"publicNetworkNames,omitempty"`

	// internalNetworkNames (internal-network-name) lists the networks whose addresses are internal.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	InternalNetworkNames []ConfigText `json:"internalNetworkNames,omitempty"`

	// addressSortOrder (address-sort-order) lists CIDRs. Addresses in an earlier one come first.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=49
	// +kubebuilder:validation:items:Format=cidr
	AddressSortOrder []string `json:"addressSortOrder,omitempty"`
}

// Route holds the settings for pod routes.
type Route struct {
	// routerID (router-id) is the router that gets the routes. Default: the cluster's router.
	// +optional
	RouterID ConfigText `json:"routerID,omitempty"`
}

// InstanceMetadata says how a machine learns about itself.
type InstanceMetadata struct {
	// searchOrder (search-order) lists the places to ask, in order.
	// +optional
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=2
	SearchOrder []MetadataSource `json:"searchOrder,omitempty"`

	// requestTimeout (request-timeout) is the time that a call to OpenStack may take, such as 60s.
	// +optional
	RequestTimeout ConfigDuration `json:"requestTimeout,omitempty"`
}

// BlockStorage holds the settings of Cinder CSI.
type BlockStorage struct {
	// nodeVolumeAttachLimit (node-volume-attach-limit) is the number of volumes that a node can have.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=256
	NodeVolumeAttachLimit *int32 `json:"nodeVolumeAttachLimit,omitempty"`

	// rescanOnResize (rescan-on-resize) rescans a device before its file system is grown.
	// +optional
	RescanOnResize *bool `json:"rescanOnResize,omitempty"`

	// ignoreVolumeAZ (ignore-volume-az) is for clouds whose volume zones are not named like their compute zones.
	// +optional
	IgnoreVolumeAZ *bool `json:"ignoreVolumeAZ,omitempty"`

	// ignoreVolumeMicroversion (ignore-volume-microversion) is for a Cinder that is older than microversion 3.34.
	// +optional
	IgnoreVolumeMicroversion *bool `json:"ignoreVolumeMicroversion,omitempty"`
}

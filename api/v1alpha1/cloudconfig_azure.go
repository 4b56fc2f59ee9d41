package v1alpha1

// AzureCloudConfig holds keys of the Azure cloud controller's config, under their own names. One that is left out
// keeps the value in CAPZ's azure.json, or the cloud controller's default. Credentials and the cluster's network are not among them.
// +kubebuilder:validation:XValidation:rule="!has(self.multipleStandardLoadBalancerConfigurations) || (has(self.loadBalancerBackendPoolConfigurationType) && self.loadBalancerBackendPoolConfigurationType == 'nodeIP')",message="multipleStandardLoadBalancerConfigurations needs loadBalancerBackendPoolConfigurationType: nodeIP"
type AzureCloudConfig struct {
	// loadBalancerName is the name of the load balancer for Services.
	// +optional
	LoadBalancerName ConfigText `json:"loadBalancerName,omitempty"`

	// loadBalancerResourceGroup is the resource group of that load balancer.
	// +optional
	LoadBalancerResourceGroup ConfigText `json:"loadBalancerResourceGroup,omitempty"`

	// loadBalancerBackendPoolConfigurationType says whether nodes join a backend pool by their network interface or by their address.
	// +optional
	// +kubebuilder:validation:Enum=nodeIPConfiguration;nodeIP
	LoadBalancerBackendPoolConfigurationType string `json:"loadBalancerBackendPoolConfigurationType,omitempty"`

	// enableMigrateToIPBasedBackendPoolAPI moves a backend pool to nodeIP without downtime.
	// +optional
	EnableMigrateToIPBasedBackendPoolAPI *bool `json:"enableMigrateToIPBasedBackendPoolAPI,omitempty"`

	// preConfiguredBackendPoolLoadBalancerTypes selects the load balancers whose backend pools someone else fills.
	// +optional
	// +kubebuilder:validation:Enum=internal;external;all
	PreConfiguredBackendPoolLoadBalancerTypes string `json:"preConfiguredBackendPoolLoadBalancerTypes,omitempty"`

	// loadBalancerBackendPoolUpdateIntervalInSeconds is the time between updates of the backend pools of local Services.
	// +optional
	// +kubebuilder:validation:Minimum=1
	LoadBalancerBackendPoolUpdateIntervalInSeconds *int32 `json:"loadBalancerBackendPoolUpdateIntervalInSeconds,omitempty"`

	// multipleStandardLoadBalancerConfigurations spreads Services over several load balancers. One must have the name in the cloud controller's --cluster-name.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.name == b.name) && self.exists_one(b, a.primaryVMSet == b.primaryVMSet))",message="each load balancer needs a name and a primaryVMSet of its own"
	MultipleStandardLoadBalancerConfigurations []AzureLoadBalancer `json:"multipleStandardLoadBalancerConfigurations,omitempty"`

	// disableOutboundSNAT keeps the rules of a public load balancer from serving outbound traffic.
	// +optional
	DisableOutboundSNAT *bool `json:"disableOutboundSNAT,omitempty"`

	// excludeMasterFromStandardLB keeps control-plane nodes out of the backend pools.
	// +optional
	ExcludeMasterFromStandardLB *bool `json:"excludeMasterFromStandardLB,omitempty"`

	// maximumLoadBalancerRuleCount is the most rules on one load balancer.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaximumLoadBalancerRuleCount *int32 `json:"maximumLoadBalancerRuleCount,omitempty"`

	// clusterServiceLoadBalancerHealthProbeMode says whether each Service has a health probe of its own.
	// +optional
	// +kubebuilder:validation:Enum=servicenodeport;shared
	ClusterServiceLoadBalancerHealthProbeMode string `json:"clusterServiceLoadBalancerHealthProbeMode,omitempty"`

	// clusterServiceSharedLoadBalancerHealthProbePort is the port of the shared health probe.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	ClusterServiceSharedLoadBalancerHealthProbePort *int32 `json:"clusterServiceSharedLoadBalancerHealthProbePort,omitempty"`

	// clusterServiceSharedLoadBalancerHealthProbePath is the path of the shared health probe.
	// +optional
	ClusterServiceSharedLoadBalancerHealthProbePath ConfigText `json:"clusterServiceSharedLoadBalancerHealthProbePath,omitempty"`

	// privateLinkServiceResourceGroup is the resource group of private link services.
	// +optional
	PrivateLinkServiceResourceGroup ConfigText `json:"privateLinkServiceResourceGroup,omitempty"`

	// putVMSSVMBatchSize is how many machines of a scale set are updated at once.
	// +optional
	// +kubebuilder:validation:Minimum=0
	PutVMSSVMBatchSize *int32 `json:"putVMSSVMBatchSize,omitempty"`

	// routeUpdateIntervalInSeconds is the time between updates of the route table.
	// +optional
	// +kubebuilder:validation:Minimum=1
	RouteUpdateIntervalInSeconds *int32 `json:"routeUpdateIntervalInSeconds,omitempty"`

	// routeUpdateWaitingInSeconds is the wait for an update of the route table to take effect.
	// +optional
	// +kubebuilder:validation:Minimum=0
	RouteUpdateWaitingInSeconds *int32 `json:"routeUpdateWaitingInSeconds,omitempty"`

	// tags are the tags of the load balancers, the security group and the route table, as in a=b,c=d.
	// +optional
	// +kubebuilder:validation:MaxLength=4096
	// +kubebuilder:validation:Pattern=`^[^=,\x00-\x1f]+=[^=,\x00-\x1f]*(,[^=,\x00-\x1f]+=[^=,\x00-\x1f]*)*$`
	Tags string `json:"tags,omitempty"`

	// tagsMap holds further such tags, which may contain = and commas.
	// +optional
	// +kubebuilder:validation:MaxProperties=50
	TagsMap map[string]string `json:"tagsMap,omitempty"`

	// systemTags lists, with commas, the tags that others manage. With it, any tag that is in none of the three fields is removed.
	// +optional
	SystemTags ConfigText `json:"systemTags,omitempty"`

	// disableAPICallCache switches off the caches of Azure's answers.
	// +optional
	DisableAPICallCache *bool `json:"disableAPICallCache,omitempty"`

	// availabilitySetsCacheTTLInSeconds is how long availability sets are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	AvailabilitySetsCacheTTLInSeconds *int32 `json:"availabilitySetsCacheTTLInSeconds,omitempty"`

	// loadBalancerCacheTTLInSeconds is how long load balancers are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	LoadBalancerCacheTTLInSeconds *int32 `json:"loadBalancerCacheTTLInSeconds,omitempty"`

	// nonVmssUniformNodesCacheTTLInSeconds is how long machines outside uniform scale sets are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	NonVMSSUniformNodesCacheTTLInSeconds *int32 `json:"nonVmssUniformNodesCacheTTLInSeconds,omitempty"`

	// nsgCacheTTLInSeconds is how long security groups are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	NSGCacheTTLInSeconds *int32 `json:"nsgCacheTTLInSeconds,omitempty"`

	// plsCacheTTLInSeconds is how long private link services are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	PLSCacheTTLInSeconds *int32 `json:"plsCacheTTLInSeconds,omitempty"`

	// publicIPCacheTTLInSeconds is how long public addresses are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	PublicIPCacheTTLInSeconds *int32 `json:"publicIPCacheTTLInSeconds,omitempty"`

	// routeTableCacheTTLInSeconds is how long route tables are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	RouteTableCacheTTLInSeconds *int32 `json:"routeTableCacheTTLInSeconds,omitempty"`

	// vmCacheTTLInSeconds is how long virtual machines are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	VMCacheTTLInSeconds *int32 `json:"vmCacheTTLInSeconds,omitempty"`

	// vmssCacheTTLInSeconds is how long scale sets are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	VMSSCacheTTLInSeconds *int32 `json:"vmssCacheTTLInSeconds,omitempty"`

	// vmssFlexCacheTTLInSeconds is how long flexible scale sets are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	VMSSFlexCacheTTLInSeconds *int32 `json:"vmssFlexCacheTTLInSeconds,omitempty"`

	// vmssFlexVMCacheTTLInSeconds is how long the machines of flexible scale sets are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	VMSSFlexVMCacheTTLInSeconds *int32 `json:"vmssFlexVMCacheTTLInSeconds,omitempty"`

	// vmssVirtualMachinesCacheTTLInSeconds is how long the machines of scale sets are cached.
	// +optional
	// +kubebuilder:validation:Minimum=1
	VMSSVirtualMachinesCacheTTLInSeconds *int32 `json:"vmssVirtualMachinesCacheTTLInSeconds,omitempty"`
}

// AzureLoadBalancer is one of several standard load balancers.
type AzureLoadBalancer struct {
	// name is that of the public load balancer. The internal one gets -internal after it.
	// +required
	Name ConfigText `json:"name"`

	// primaryVMSet is the scale set or availability set whose nodes are always behind this load balancer.
	// +required
	PrimaryVMSet ConfigText `json:"primaryVMSet"`

	// allowServicePlacement set to false keeps new Services off it.
	// +optional
	AllowServicePlacement *bool `json:"allowServicePlacement,omitempty"`

	// serviceLabelSelector selects the Services that may be placed on it.
	// +optional
	ServiceLabelSelector *LabelMatch `json:"serviceLabelSelector,omitempty"`

	// serviceNamespaceSelector selects their namespaces.
	// +optional
	ServiceNamespaceSelector *LabelMatch `json:"serviceNamespaceSelector,omitempty"`

	// nodeSelector selects further nodes for it.
	// +optional
	NodeSelector *LabelMatch `json:"nodeSelector,omitempty"`
}

// LabelMatch selects objects by their labels.
type LabelMatch struct {
	// matchLabels lists the labels that an object must have.
	// +required
	// +kubebuilder:validation:MaxProperties=16
	MatchLabels map[string]string `json:"matchLabels"`
}

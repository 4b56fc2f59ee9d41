package v1alpha1

// CloudConfig derives the cloud controller's config: on OpenStack from the cluster's clouds.yaml, and on Azure from CAPZ's azure.json.
// {} is enough. Azure has only the fields azure, secrets, takeOver and restartWorkloads.
type CloudConfig struct {
	// enabled set to false switches the variable off, as a Cluster does to opt out of its class's default. Default: true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// source names another Secret to take the login from, so that the workload cluster can have a weaker
	// credential than the one that builds it. Default: the OpenStackCluster's identityRef.
	// +optional
	Source *CloudConfigSource `json:"source,omitempty"`

	// applicationCredential gives the workload cluster a restricted credential of its own, which Latchkey makes with the
	// source's login, rotates and revokes. {} is enough. Default: the workload cluster gets a copy of the source's login.
	// +optional
	ApplicationCredential *ApplicationCredential `json:"applicationCredential,omitempty"`

	// verifyLogin tries each new login once against Keystone, and holds back one that is refused. Default: true.
	// +optional
	VerifyLogin *bool `json:"verifyLogin,omitempty"`

	// secrets lists every Secret of the workload cluster that gets the config. An empty entry stands for
	// the default: kube-system/cloud-config on OpenStack, and kube-system/azure-cloud-provider on Azure.
	// +optional
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	Secrets []CloudConfigSecret `json:"secrets,omitempty"`

	// takeOver lets Latchkey overwrite keys of those Secrets that someone else wrote. Default: false.
	// +optional
	TakeOver bool `json:"takeOver,omitempty"`

	// restartWorkloads restarts the Deployments, DaemonSets and StatefulSets that use one of those Secrets
	// when its config changes. Default: true.
	// +optional
	RestartWorkloads *bool `json:"restartWorkloads,omitempty"`

	// nodeFile selects the machines that get /etc/kubernetes/cloud.conf at first boot. Changing it replaces
	// the machines that gain or lose the file. Default: None.
	// +optional
	NodeFile NodeFile `json:"nodeFile,omitempty"`

	// azure sets keys of the Azure cloud controller's config.
	// +optional
	Azure *AzureCloudConfig `json:"azure,omitempty"`

	// loadBalancer sets the section [LoadBalancer].
	// +optional
	LoadBalancer *LoadBalancer `json:"loadBalancer,omitempty"`

	// loadBalancerClasses sets one section [LoadBalancerClass "name"] for each entry.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.name == b.name))",message="each class needs a name of its own"
	LoadBalancerClasses []LoadBalancerClass `json:"loadBalancerClasses,omitempty"`

	// networking sets the section [Networking].
	// +optional
	Networking *Networking `json:"networking,omitempty"`

	// route sets the section [Route], which lets the cloud controller manage pod routes. {} is enough.
	// +optional
	Route *Route `json:"route,omitempty"`

	// metadata sets the section [Metadata].
	// +optional
	Metadata *InstanceMetadata `json:"metadata,omitempty"`

	// blockStorage sets the section [BlockStorage].
	// +optional
	BlockStorage *BlockStorage `json:"blockStorage,omitempty"`

	// keyManager sets the section [KeyManager], which Barbican's KMS plugin reads.
	// +optional
	KeyManager *KeyManager `json:"keyManager,omitempty"`
}

// ApplicationCredential describes the credential that is minted for a Cluster.
type ApplicationCredential struct {
	// roles are the names of its roles, each of which the source's user must have in its project. Default: member.
	// +optional
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	Roles []ConfigText `json:"roles,omitempty"`

	// lifetimeHours is how long it is valid. It is replaced when half of that has passed. Default: 720.
	// +optional
	// +kubebuilder:validation:Minimum=24
	// +kubebuilder:validation:Maximum=8760
	LifetimeHours int32 `json:"lifetimeHours,omitempty"`
}

// KeyManager configures Barbican's KMS plugin.
type KeyManager struct {
	// keyID is the ID of the Barbican secret that encrypts the cluster's keys. Key: key-id.
	// +required
	KeyID ConfigText `json:"keyID"`
}

// SecretFormat is the form in which a Secret holds the config.
// +kubebuilder:validation:Enum=CloudConf;Manila
type SecretFormat string

// The values of SecretFormat.
const (
	CloudConfFormat SecretFormat = "CloudConf"
	ManilaFormat    SecretFormat = "Manila"
)

// CloudConfigSource names a Secret with the key clouds.yaml, and perhaps cacert.
type CloudConfigSource struct {
	// name is the name of a Secret.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`

	// namespace is that of the Secret, whose owner must allow the Cluster's. Default: the Cluster's own.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`

	// cloudName is the entry of clouds.yaml to use. Default: the cloudName of the OpenStackCluster's identityRef.
	// +optional
	CloudName ConfigText `json:"cloudName,omitempty"`

	// region is the region to use. Default: the region of the OpenStackCluster's identityRef, else the entry's.
	// +optional
	Region ConfigText `json:"region,omitempty"`
}

// CloudConfigSecret is a Secret of the workload cluster that gets the config.
type CloudConfigSecret struct {
	// namespace is the Secret's namespace. Latchkey does not create it. Default: kube-system.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`

	// name is the Secret's name. Default: cloud-config, or azure-cloud-provider on Azure.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name,omitempty"`

	// format set to Manila writes the login as the flat keys that Manila CSI reads. The name's default is then
	// csi-manila-secrets, and the fields below do not apply. Default: CloudConf.
	// +optional
	Format SecretFormat `json:"format,omitempty"`

	// key is the key for the config. Default: cloud.conf, or cloud-config on Azure.
	// +optional
	Key SecretKey `json:"key,omitempty"`

	// caKey is the key for the certificate authority, if the source has one. Default: ca.crt.
	// +optional
	CAKey SecretKey `json:"caKey,omitempty"`

	// mountPath is the folder at which pods mount the Secret. The config's ca-file points into it. Default: /etc/config.
	// +optional
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^/[^\x00-\x1f]*$`
	MountPath string `json:"mountPath,omitempty"`

	// cloudsYAML adds the keys clouds.conf and clouds.yaml. The latter holds the one cloud alone. {} is enough.
	// +optional
	CloudsYAML *CloudsYAML `json:"cloudsYAML,omitempty"`
}

// CloudsYAML asks for a clouds.yaml in the workload cluster.
type CloudsYAML struct {
	// cloudName is the name of the cloud in the written file. Default: its name in the source.
	// +optional
	CloudName ConfigText `json:"cloudName,omitempty"`
}

// SecretKey is a key of a Secret.
// +kubebuilder:validation:MaxLength=253
// +kubebuilder:validation:Pattern=`^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$`
type SecretKey string

// NodeFile selects the machines that get cloud.conf as a file.
// +kubebuilder:validation:Enum=None;ControlPlane;All
type NodeFile string

// The values of NodeFile.
const (
	NodeFileNone         NodeFile = "None"
	NodeFileControlPlane NodeFile = "ControlPlane"
	NodeFileAll          NodeFile = "All"
)

// Wanted reports whether any machine gets the file.
func (n NodeFile) Wanted() bool { return n == NodeFileControlPlane || n == NodeFileAll }

// The annotations of cloudConfig.
const (
	// AllowCopyAnnotation set to "true" on an OpenStackClusterIdentity lets Latchkey copy its login into the
	// workload clusters of every namespace that may use the identity.
	AllowCopyAnnotation = Prefix + "allow-copy"

	// AllowMintAnnotation on an OpenStackClusterIdentity lets Latchkey mint credentials from its login for every namespace
	// that may use the identity. Its value is YAML, and lists all that a tenant may ask for: {clouds: [prod], roles: [member]}.
	AllowMintAnnotation = Prefix + "allow-mint"

	// RotateCredentialAnnotation on a Cluster has its minted credential replaced whenever it gets a new value.
	RotateCredentialAnnotation = Prefix + "rotate-credential"

	// CredentialExpiresAnnotation on the derived Secret of the cloud config holds its credential's expiry, in RFC 3339.
	CredentialExpiresAnnotation = Prefix + "credential-expires"

	// CloudCredentialFinalizer keeps a Cluster until its minted credentials are revoked.
	CloudCredentialFinalizer = Prefix + "cloud-credential"

	// RetryLoginAnnotation on the Secret that holds clouds.yaml has its login tried again whenever the value changes.
	RetryLoginAnnotation = Prefix + "retry-login"

	// CloudConfigKeysAnnotation on a Secret of the workload cluster lists the keys that Latchkey maintains.
	CloudConfigKeysAnnotation = Prefix + "cloud-config-keys"

	// CloudConfigRestartAnnotation on a pod template identifies the change that its pods were last restarted for.
	CloudConfigRestartAnnotation = Prefix + "cloud-config-restart"
)

// The reasons of CloudConfigReadyCondition, beside the shared ones.
const (
	// IdentityNotSharedReason means that an OpenStackClusterIdentity may not be copied for this Cluster.
	IdentityNotSharedReason = "IdentityNotShared"

	// CloudLoginRefusedReason means that the cloud refused the source's login, which was therefore not delivered.
	CloudLoginRefusedReason = "CloudLoginRefused"

	// CloudFailingReason means that the cloud answers a new login with a server error, so the last good one stays.
	CloudFailingReason = "CloudFailing"

	// CredentialExpiredReason means that the application credential in the source, or an old minted one that pods still hold, has ended.
	CredentialExpiredReason = "CredentialExpired"

	// MintingFailedReason means that the source's login cannot make an application credential.
	MintingFailedReason = "MintingFailed"

	// RevocationPendingReason means that the current config is delivered, and pods still run that may have read the old credential.
	RevocationPendingReason = "RevocationPending"

	// RevocationFailedReason means that an old application credential cannot be deleted.
	RevocationFailedReason = "RevocationFailed"

	// WaitingForInfrastructureReason means that the infrastructure cluster does not show its identity or its network yet.
	WaitingForInfrastructureReason = "WaitingForInfrastructure"

	// WaitingForAPIServerReason means that the workload cluster's API server does not answer.
	WaitingForAPIServerReason = "WaitingForAPIServer"

	// ForeignConfigReason means that a Secret of the workload cluster holds a config that someone else wrote.
	ForeignConfigReason = "ForeignConfig"

	// RivalWriterReason means that something keeps changing the delivered config, and repairs are paused.
	RivalWriterReason = "RivalWriter"

	// DeliveryFailedReason means that the workload cluster did not take a Secret or a restart.
	DeliveryFailedReason = "DeliveryFailed"
)

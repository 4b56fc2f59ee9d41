package v1alpha1

import "strings"

// ARMID returns an identity's ID in the user's letter case, without the space around it and the prefix
// that only CAPZ understands.
func ARMID(id string) string {
	const prefix = "azure://"
	id = strings.TrimSpace(id)
	if n := len(prefix); len(id) >= n && strings.EqualFold(id[:n], prefix) {
		return id[n:]
	}
	return id
}

// ACRPull lets Azure workers pull from Azure Container Registry with a managed identity.
// +kubebuilder:validation:XValidation:rule="has(self.identityID) || (has(self.enabled) && !self.enabled)",message="identityID is required, unless enabled is false. A pool's override replaces the whole variable, so it must name the identity too"
type ACRPull struct {
	// enabled set to false in a pool's override takes that pool out. Default: true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// identityID is the ARM ID of a user-assigned managed identity, in any letter case, with or without
	// azure:// in front. It is required unless enabled is false. Changing it replaces machines.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule=`self.matches(r'(?i)^\s*(azure://)?/subscriptions/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/resourceGroups/[-_.()\pL\pN]+/providers/Microsoft\.ManagedIdentity/userAssignedIdentities/[a-z0-9][-_a-z0-9]*\s*$')`,message="must be the ARM ID of a user-assigned managed identity: /subscriptions/<uuid>/resourceGroups/<group>/providers/Microsoft.ManagedIdentity/userAssignedIdentities/<name>"
	IdentityID string `json:"identityID,omitempty"`

	// registries lists the hosts for which the kubelet uses the identity, such as contoso.azurecr.io or
	// contoso.westeurope.geo.azurecr.io. A * stands for one label. Editing the list replaces no machine.
	// AKS uses the identity for every ACR host. Default: every ACR host.
	// +optional
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:XValidation:rule=`self.matches(r'(?i)^\s*(\*|[a-z0-9][-a-z0-9]*)(\.(\*|[a-z0-9]+)\.geo)?\.azurecr\.(io|cn|us)\s*$')`,message="must be an ACR host with no scheme, port or path: <name>.azurecr.io or <name>.<region>.geo.azurecr.io, or the same under azurecr.cn or azurecr.us"
	Registries []string `json:"registries,omitempty"`

	// acceptNodeIdentityChange must be true where a worker's template has no identity. CAPZ then writes
	// the pull identity into those workers' azure.json, in place of the cluster's own. Default: false.
	// +optional
	AcceptNodeIdentityChange bool `json:"acceptNodeIdentityChange,omitempty"`

	// tenantID is the identity's Microsoft Entra tenant, which the credential provider passes to the
	// registry beside the identity's token. It does nothing on AKS. Default: none is passed.
	// +optional
	// +kubebuilder:validation:MaxLength=36
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`
	TenantID string `json:"tenantID,omitempty"`

	// credentialProvider says where a node whose image lacks acr-credential-provider downloads it.
	// Editing it replaces no machine. Default: such a node fails its bootstrap.
	// +optional
	CredentialProvider *ACRCredentialProvider `json:"credentialProvider,omitempty"`
}

// ACRCredentialProvider locates the acr-credential-provider program for each operating system.
type ACRCredentialProvider struct {
	// linux is the program for Linux workers. It must match their architecture.
	// +optional
	Linux *ACRDownload `json:"linux,omitempty"`

	// windows is the program for Windows workers.
	// +optional
	Windows *ACRDownload `json:"windows,omitempty"`
}

// ACRDownload is a program that a node downloads.
type ACRDownload struct {
	// url is the HTTP or HTTPS address of the program itself, not of an archive.
	// +required
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^https?://[^\s/]+/\S+$`
	URL string `json:"url"`

	// sha256 is the program's SHA-256 checksum in hexadecimal.
	// +required
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
	SHA256 string `json:"sha256"`
}

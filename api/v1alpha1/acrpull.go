package v1alpha1

// ACRPull lets Azure workers pull from Azure Container Registry with a managed identity.
type ACRPull struct {
	// enabled set to false in a pool's override takes that pool out. Default: true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// identityID is the ARM ID of a user-assigned managed identity.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	IdentityID string `json:"identityID,omitempty"`
}

package v1alpha1

// WindowsRuntime sets up containerd on Windows workers at first boot.
type WindowsRuntime struct {
	// enabled set to false in a pool's override takes that pool out. Default: true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`
}

package v1alpha1

// PullCheck holds rollouts and upgrades until nodes have pulled a private image.
type PullCheck struct {
	// enabled set to false in a pool's override takes that pool out. Default: true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`
}

package v1alpha1

// LiveUpdate tunes the delivery of registry settings to running nodes.
type LiveUpdate struct {
	// restartContainerd allows the updater to restart containerd when a change needs it. Default: false.
	// +optional
	RestartContainerd bool `json:"restartContainerd,omitempty"`
}

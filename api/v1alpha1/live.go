package v1alpha1

// LiveUpdate tunes the delivery of registry settings to running nodes.
type LiveUpdate struct {
	// restartContainerd allows the updater to restart containerd, or RKE2, when a change needs it. Default: false.
	// +optional
	RestartContainerd bool `json:"restartContainerd,omitempty"`

	// linuxImage replaces the updater's image on Linux nodes. It must hold chroot, as busybox does.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^[^\s]+$`
	LinuxImage string `json:"linuxImage,omitempty"`

	// windowsImage replaces the updater's image on Windows nodes. Nothing in it runs, so any image
	// that a HostProcess container can start from will do.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^[^\s]+$`
	WindowsImage string `json:"windowsImage,omitempty"`
}

// NodeCredentialsDeliveredCondition is true on a Cluster whose running nodes all hold the current
// registry settings. It exists only while live delivery is on.
const NodeCredentialsDeliveredCondition = "NodeCredentialsDelivered"

// The reasons of NodeCredentialsDeliveredCondition, beside the shared ones.
const (
	// DeliveringReason means that a revision is on its way to the nodes.
	DeliveringReason = "Delivering"

	// RestartPendingReason means that every node holds the revision, but containerd has not read all of it.
	RestartPendingReason = "RestartPending"

	// RevisionRejectedReason means that the first node could not pull with the revision, or could not
	// install it. That node was put back, and the others were left alone.
	RevisionRejectedReason = "RevisionRejected"

	// DeliveryBlockedReason means that the workload cluster cannot be reached, or refuses the updater.
	DeliveryBlockedReason = "DeliveryBlocked"
)

const (
	// NodeRevisionAnnotation on a Node holds the revision of the registry settings that live delivery installed there.
	NodeRevisionAnnotation = Prefix + "revision"

	// NodeUpdatedAnnotation on a Node holds the time, in RFC 3339, at which live delivery last changed its settings.
	NodeUpdatedAnnotation = Prefix + "updated"

	// RetryDeliveryAnnotation on a Cluster asks, with any new value, for another try of a rejected revision.
	RetryDeliveryAnnotation = Prefix + "retry-delivery"
)

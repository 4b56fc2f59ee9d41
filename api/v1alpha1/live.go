package v1alpha1

// LiveUpdate tunes the delivery of registry settings to running nodes.
type LiveUpdate struct {
	// restartContainerd allows the updater to restart containerd, the kubelet or RKE2 when a change needs it. Default: false.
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

// NodeCredentialsDeliveredCondition is true on a Cluster whose nodes all hold the registry settings that
// its sources give now. With UpToDateReason, no node can still use an older login.
const NodeCredentialsDeliveredCondition = "NodeCredentialsDelivered"

// The reasons of NodeCredentialsDeliveredCondition, beside the shared ones.
const (
	// DeliveringReason means that a revision is on its way to the nodes.
	DeliveringReason = "Delivering"

	// RestartPendingReason means that every node holds the revision, but containerd has not read all of it.
	RestartPendingReason = "RestartPending"

	// LoginCachedReason means that every node holds the revision, but a kubelet may still cache the old logins.
	LoginCachedReason = "LoginCached"

	// OlderRevisionReason means that nodes without live delivery keep the older revision that they booted with.
	OlderRevisionReason = "OlderRevision"

	// RevisionRejectedReason means that a registry, a canary or the first machine has found the newest
	// revision wrong. It is also a reason of NodeCredentialsReadyCondition.
	RevisionRejectedReason = "RevisionRejected"

	// RevisionFailingReason means that a registry refuses a login that new machines get. It is also a
	// reason of NodeCredentialsReadyCondition.
	RevisionFailingReason = "RevisionFailing"

	// DeliveryBlockedReason means that the workload cluster cannot be reached, or refuses the updater.
	DeliveryBlockedReason = "DeliveryBlocked"
)

const (
	// NodeRevisionAnnotation on a Node holds the revision of the registry settings that live delivery installed there.
	NodeRevisionAnnotation = Prefix + "revision"

	// NodeUpdatedAnnotation on a Node holds the time, in RFC 3339, at which live delivery last changed its settings.
	NodeUpdatedAnnotation = Prefix + "updated"

	// NodeRestartPendingAnnotation marks a canary whose containerd has not read the revision yet.
	NodeRestartPendingAnnotation = Prefix + "restart-pending"

	// RetryDeliveryAnnotation on a Cluster asks, with any new value, for another try of a rejected revision.
	RetryDeliveryAnnotation = Prefix + "retry-delivery"
)

package v1alpha1

// WindowsCalico checks that Calico can serve Windows nodes. {} switches it on.
type WindowsCalico struct {
	// enabled set to false switches the variable off, as a Cluster does to opt out of its class's default. Default: true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`
}

// The reasons of WindowsNetworkingReadyCondition. Of several faults, the condition has the first one's reason.
const (
	// CalicoReadyReason means that Calico's settings can serve Windows nodes.
	CalicoReadyReason = "CalicoReady"

	// CalicoNotInstalledReason means that the workload cluster has no Calico IP pool for pods.
	CalicoNotInstalledReason = "CalicoNotInstalled"

	// CalicoEncapsulationReason means that an IP pool does not use VXLAN on every packet.
	CalicoEncapsulationReason = "EncapsulationNotVXLAN"

	// CalicoIPv6Reason means that an IP pool gives pods IPv6 addresses.
	CalicoIPv6Reason = "IPv6Pool"

	// CalicoBGPReason means that the operator's Installation has BGP on, which Windows cannot combine with VXLAN.
	CalicoBGPReason = "BGPEnabled"

	// CalicoAffinityReason means that Linux nodes may borrow addresses from Windows nodes.
	CalicoAffinityReason = "StrictAffinityOff"

	// CalicoUnreadableReason means that the workload cluster did not answer, so the settings are unknown.
	CalicoUnreadableReason = "CalicoUnreadable"
)

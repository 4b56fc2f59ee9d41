package v1alpha1

// RegistryAccessibleCondition is the registry check. It is false on a Cluster whose logins or probe
// images look wrong from the management cluster. NodeCredentialsReadyCondition says whether that rejects a revision.
const RegistryAccessibleCondition = "RegistryAccessible"

// The reasons of RegistryAccessibleCondition.
const (
	// NoFaultFoundReason means that no registry that could be asked showed a fault.
	NoFaultFoundReason = "NoFaultFound"

	// NotCheckedReason means that no registry could be asked from the management cluster.
	NotCheckedReason = "NotChecked"

	// LoginRefusedReason means that a registry refuses a login in a pull Secret.
	LoginRefusedReason = "LoginRefused"

	// ProbeImageMissingReason means that the registry does not have a probe image.
	ProbeImageMissingReason = "ProbeImageMissing"

	// ProbeImagePublicReason means that a probe image can be pulled with no login, and so proves nothing.
	ProbeImagePublicReason = "ProbeImagePublic"

	// ProbeImagePlatformReason means that a probe image is not built for the nodes that would pull it.
	ProbeImagePlatformReason = "ProbeImageLacksPlatform"
)

// EarlyWarningAnnotation on a Cluster, set to "false", switches the registry check off for it.
const EarlyWarningAnnotation = Prefix + "early-warning"

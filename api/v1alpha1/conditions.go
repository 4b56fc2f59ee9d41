package v1alpha1

// The types of the conditions.
const (
	// NodeCredentialsReadyCondition is true on a Cluster whose derived Secret matches its sources.
	NodeCredentialsReadyCondition = "NodeCredentialsReady"

	// CloudConfigReadyCondition is true on a Cluster whose workload cluster holds the current cloud.conf.
	CloudConfigReadyCondition = "CloudConfigReady"

	// RegistryPullVerifiedCondition is true on a Cluster whose nodes in scope all have current proof.
	// On a Machine it turns true once its node has pulled or needs no check, and then stays true.
	RegistryPullVerifiedCondition = "RegistryPullVerified"

	// WindowsNetworkingReadyCondition is true on a Cluster whose Calico settings can serve Windows nodes.
	WindowsNetworkingReadyCondition = "WindowsNetworkingReady"
)

// The reasons that several conditions share.
const (
	// UpToDateReason means that the output matches its sources.
	UpToDateReason = "UpToDate"

	// SourceMissingReason means that a Secret, a ConfigMap or a key in one does not exist.
	SourceMissingReason = "SourceMissing"

	// SourceInvalidReason means that the content of a Secret or a ConfigMap cannot be used.
	SourceInvalidReason = "SourceInvalid"

	// TopologyInvalidReason means that the variables cannot work with the Cluster's templates.
	TopologyInvalidReason = "TopologyInvalid"

	// TemplateMissingReason means that a class, a template or a provider's object that the Cluster refers to does not exist.
	TemplateMissingReason = "TemplateMissing"
	// TooLargeReason means that the output would not fit in a machine's user data or in a Secret.
	TooLargeReason = "TooLarge"

	// SecretConflictReason means that a Secret that Latchkey may not change has the name of a derived Secret.
	SecretConflictReason = "SecretConflict"

	// InternalErrorReason means that a request to an API server failed. Latchkey retries it.
	InternalErrorReason = "InternalError"
)

package v1alpha1

// PullCheck holds rollouts and upgrades until nodes have pulled a private image.
// +kubebuilder:validation:XValidation:rule="(has(self.enabled) && !self.enabled) || has(self.images)",message="images is required: name a private image that the nodes must be able to pull"
type PullCheck struct {
	// enabled set to false in a pool's override takes that pool out. Default: true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// images lists what nodes must pull. Use small private images: a public one proves nothing.
	// +optional
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	Images []ProbeImage `json:"images,omitempty"`

	// mode says what happens while a node lacks proof. Enforce holds rollouts and upgrades. Warn only
	// reports. Default: Enforce.
	// +optional
	Mode PullCheckMode `json:"mode,omitempty"`

	// intervalSeconds is how long after a successful probe a node is probed again. Default: 3600.
	// +optional
	// +kubebuilder:validation:Minimum=10
	// +kubebuilder:validation:Maximum=2592000
	IntervalSeconds int32 `json:"intervalSeconds,omitempty"`

	// timeoutSeconds is how long a node may take to pull all its images. Default: 600.
	// +optional
	// +kubebuilder:validation:Minimum=5
	// +kubebuilder:validation:Maximum=7200
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`

	// startupTaint makes new workers in scope join with the taint latchkey.cluster.x-k8s.io/unverified:NoSchedule,
	// which Latchkey removes once they have proof. Changing it replaces those workers. Default: false.
	// +optional
	StartupTaint bool `json:"startupTaint,omitempty"`

	// beforeUpgrade holds the start of an upgrade until running nodes have pulled the new version's images.
	// +optional
	BeforeUpgrade *BeforeUpgrade `json:"beforeUpgrade,omitempty"`
}

// BeforeUpgrade rehearses an upgrade.
type BeforeUpgrade struct {
	// images lists what one running node for each operating system and Windows build must pull first.
	// {version} in a name stands for the version of the upgrade, with _ in place of +.
	// +required
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	Images []ProbeImage `json:"images"`
}

// ProbeImage is an image that nodes must be able to pull.
// +kubebuilder:validation:XValidation:rule="!has(self.osBuild) || !has(self.nodes) || self.nodes == 'Windows'",message="osBuild selects Windows nodes: remove nodes, or set it to Windows"
type ProbeImage struct {
	// image is the image's name, as a pod would spell it. Nothing in it is run.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Image string `json:"image"`

	// nodes selects the nodes that must pull the image. Default: Windows.
	// +optional
	Nodes Nodes `json:"nodes,omitempty"`

	// osBuild narrows the nodes to those of one Windows build, such as 10.0.20348.
	// +optional
	// +kubebuilder:validation:MaxLength=20
	// +kubebuilder:validation:Pattern=`^[0-9]+\.[0-9]+\.[0-9]+$`
	OSBuild string `json:"osBuild,omitempty"`
}

// PullCheckMode says what happens while a node lacks proof.
// +kubebuilder:validation:Enum=Enforce;Warn
type PullCheckMode string

// The values of PullCheckMode.
const (
	PullCheckEnforce PullCheckMode = "Enforce"
	PullCheckWarn    PullCheckMode = "Warn"
)

const (
	// RecheckAnnotation on a Cluster asks for a new probe of every node each time that its value changes.
	RecheckAnnotation = Prefix + "recheck"

	// ProofAnnotation on a Node holds the outcome of its last probe.
	ProofAnnotation = Prefix + "proof"

	// RehearsalAnnotation on a Node holds the outcome of its last pull of the images in beforeUpgrade.
	RehearsalAnnotation = Prefix + "rehearsal"

	// AdmittedAnnotation on a Machine records why it passed its readiness gate, so that it still does
	// after "clusterctl move" has dropped its status.
	AdmittedAnnotation = Prefix + "admitted"

	// ReleaseAnnotation on the Secret that holds a pull check's state holds the permit that lets the upgrade finish.
	ReleaseAnnotation = Prefix + "release"

	// UnverifiedTaint is the key of the taint that keeps workloads off a node until it has proof.
	UnverifiedTaint = Prefix + "unverified"
)

// The reasons for which RegistryPullVerified is true.
const (
	// VerifiedReason means that the kubelet pulled every image.
	VerifiedReason = "Verified"
	// NotRequiredReason means that no check covers the Machine.
	NotRequiredReason = "NotRequired"
	// ServingBeforeCheckReason means that the Machine was in service when the check was set.
	ServingBeforeCheckReason = "ServingBeforeCheck"
	// WarnOnlyReason means that the check does not hold the Machine, because its mode is Warn.
	WarnOnlyReason = "WarnOnly"
	// SkippedReason means that the skip-checks annotation let the Machine pass.
	SkippedReason = "Skipped"
)

// The reasons for which RegistryPullVerified is not true although no probe has failed.
const (
	// ProofPendingReason means that a node has not joined, is not ready or awaits its probe.
	ProofPendingReason = "ProofPending"
	// CredentialsNotReadyReason means that NodeCredentialsReady is not true, so the current credentials are not known.
	CredentialsNotReadyReason = "CredentialsNotReady"
	// ClusterUnreachableReason means that the workload cluster's nodes cannot be read.
	ClusterUnreachableReason = "ClusterUnreachable"
)

// PullFailure is why a probe failed. It becomes the reason of RegistryPullVerified.
type PullFailure string

// The values of PullFailure.
const (
	NoLogin              PullFailure = "NoLogin"
	WrongLogin           PullFailure = "WrongLogin"
	NoPermission         PullFailure = "NoPermission"
	NoSuchImage          PullFailure = "NoSuchImage"
	WrongPlatform        PullFailure = "WrongPlatform"
	NoImageForBuild      PullFailure = "NoImageForBuild"
	UntrustedCertificate PullFailure = "UntrustedCertificate"
	DNSFailure           PullFailure = "DNSFailure"
	RegistryUnreachable  PullFailure = "RegistryUnreachable"
	RateLimited          PullFailure = "RateLimited"
	SandboxFailure       PullFailure = "SandboxFailure"
	PodRefused           PullFailure = "PodRefused"
	PodAltered           PullFailure = "PodAltered"
	TimedOut             PullFailure = "TimedOut"
	OtherPullFailure     PullFailure = "PullFailed"
)

// StartupTaintMissingReason is the reason of the Event for a Machine whose Node joined without the start-up taint.
const StartupTaintMissingReason = "StartupTaintMissing"

// RolloutUnprotectedReason is the reason of the Event for a MachineDeployment whose rollout a failed probe would not stop in time.
const RolloutUnprotectedReason = "RolloutUnprotected"

// UpgradeHeldReason is the reason that "latchkey status" gives for an upgrade whose start is held.
const UpgradeHeldReason = "UpgradeHeld"

// Package v1alpha1 holds what users write and read: the ClusterClass variables, and the names of
// Latchkey's conditions, labels and annotations. Import it to build Cluster variables in Go.
//
// The variables' schemas are generated from these types. They carry no defaults, because Cluster API
// writes schema defaults into the Cluster, which GitOps tools report as drift.
package v1alpha1

// The names of the variables.
const (
	RegistryAuthVariable   = "registryAuth"
	ACRPullVariable        = "acrPull"
	PullCheckVariable      = "pullCheck"
	CloudConfigVariable    = "cloudConfig"
	WindowsRuntimeVariable = "windowsRuntime"
	WindowsCalicoVariable  = "windowsCalico"
)

// Variables holds every variable. Each is optional and switches on one feature.
//
// A pool may override a variable unless its field has the tag latchkey:"clusterWide".
type Variables struct {
	// registryAuth gives nodes registry logins, mirrors and certificate authorities. A pool may override it.
	// +optional
	RegistryAuth *RegistryAuth `json:"registryAuth,omitempty"`

	// acrPull lets Azure workers pull from Azure Container Registry with a managed identity. A pool may override it.
	// +optional
	ACRPull *ACRPull `json:"acrPull,omitempty"`

	// pullCheck holds rollouts and upgrades until nodes have pulled a private image. A pool may override it.
	// +optional
	PullCheck *PullCheck `json:"pullCheck,omitempty"`

	// cloudConfig derives an OpenStack cloud.conf from the cluster's clouds.yaml and keeps it current.
	// +optional
	CloudConfig *CloudConfig `json:"cloudConfig,omitempty" latchkey:"clusterWide"`

	// windowsRuntime sets up containerd on Windows workers at first boot. A pool may override it.
	// +optional
	WindowsRuntime *WindowsRuntime `json:"windowsRuntime,omitempty"`

	// windowsCalico checks that Calico can serve Windows nodes, and opens the ports that it needs on OpenStack.
	// +optional
	WindowsCalico *WindowsCalico `json:"windowsCalico,omitempty" latchkey:"clusterWide"`
}

// Nodes selects nodes by role and operating system.
// +kubebuilder:validation:Enum=All;Workers;Windows
type Nodes string

// The values of Nodes.
const (
	// AllNodes selects the control plane and every worker.
	AllNodes Nodes = "All"
	// WorkerNodes selects Linux and Windows workers.
	WorkerNodes Nodes = "Workers"
	// WindowsNodes selects Windows workers.
	WindowsNodes Nodes = "Windows"
)

package v1alpha1

// RegistryAuth gives nodes registry logins, mirrors and certificate authorities.
type RegistryAuth struct {
	// enabled set to false in a pool's override takes that pool out. Default: true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// nodes selects the nodes that get these settings. Default: All.
	// +optional
	Nodes Nodes `json:"nodes,omitempty"`

	// delivery says how the settings reach nodes. Bootstrap patches the templates, so that new machines
	// get them. Live updates running nodes and patches nothing. Both does both. Default: Bootstrap.
	// +optional
	Delivery Delivery `json:"delivery,omitempty"`

	// pullSecrets lists Secrets in the Cluster's namespace. They are merged in order: a later entry wins.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	PullSecrets []PullSecret `json:"pullSecrets,omitempty"`

	// live tunes the delivery to running nodes.
	// +optional
	Live *LiveUpdate `json:"live,omitempty"`
}

// PullSecret names a Secret that holds registry logins.
type PullSecret struct {
	// name is the name of a Secret in the Cluster's namespace.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`

	// nodes narrows the nodes that get the logins in this Secret. Default: All.
	// +optional
	Nodes Nodes `json:"nodes,omitempty"`
}

// Delivery says how registry settings reach nodes.
// +kubebuilder:validation:Enum=Bootstrap;Live;Both
type Delivery string

// The values of Delivery.
const (
	DeliveryBootstrap Delivery = "Bootstrap"
	DeliveryLive      Delivery = "Live"
	DeliveryBoth      Delivery = "Both"
)

// AtBootstrap reports whether new machines get the settings in their bootstrap data.
func (d Delivery) AtBootstrap() bool { return d != DeliveryLive }

// ToRunningNodes reports whether running nodes follow changes to the settings.
func (d Delivery) ToRunningNodes() bool { return d == DeliveryLive || d == DeliveryBoth }

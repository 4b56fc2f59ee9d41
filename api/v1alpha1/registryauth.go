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

	// pullSecrets lists Secrets with registry logins. They are merged in order: a later entry wins.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	PullSecrets []PullSecret `json:"pullSecrets,omitempty"`

	// mirrors lists the endpoints that nodes try before a registry. An endpoint uses the login that
	// pullSecrets holds for its own host.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	Mirrors []Mirror `json:"mirrors,omitempty"`

	// certificateAuthorities lists the private CAs that nodes trust, each for one registry or mirror.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	CertificateAuthorities []CertificateAuthority `json:"certificateAuthorities,omitempty"`

	// clientCertificates lists the certificates with which nodes identify themselves, each to one registry or mirror.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	ClientCertificates []ClientCertificate `json:"clientCertificates,omitempty"`

	// insecureRegistries lists hosts, each with its port if any, whose certificate nodes do not verify, and
	// that they reach over plain HTTP if there is no TLS. Anyone on the way can then read their logins.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=259
	// +kubebuilder:validation:items:Pattern=`^[-A-Za-z0-9.]+(:[0-9]+)?$`
	InsecureRegistries []string `json:"insecureRegistries,omitempty"`

	// proxy sends the HTTP requests of containerd, the kubelet and RKE2 through a proxy.
	// +optional
	Proxy *Proxy `json:"proxy,omitempty"`

	// sandboxImage is the pause image that containerd starts every pod with, with a tag or a digest.
	// It must exist for each operating system in scope. Default: the node's own.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][-A-Za-z0-9_.:/@+]*$`
	SandboxImage string `json:"sandboxImage,omitempty"`

	// live tunes the delivery to running nodes.
	// +optional
	Live *LiveUpdate `json:"live,omitempty"`
}

// PullSecret names a Secret that holds registry logins.
type PullSecret struct {
	// name is the name of a Secret.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`

	// namespace is that of the Secret, whose owner must allow the Cluster's. Default: the Cluster's own.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`

	// nodes narrows the nodes that get the logins in this Secret. Default: All.
	// +optional
	Nodes Nodes `json:"nodes,omitempty"`
}

// AnyRegistry as a Mirror's registry stands for every registry that has no Mirror of its own.
const AnyRegistry = "*"

// Mirror sends the pulls for a registry to other endpoints.
type Mirror struct {
	// registry is the host, with its port if any, as image names spell it. "*" stands for every registry
	// that has no entry of its own.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=259
	// +kubebuilder:validation:XValidation:rule="self == '*' || self.matches('^[-A-Za-z0-9.]+(:[0-9]+)?$')",message="must be a host such as docker.io or registry.example.com:5000, with no scheme or path, or * for every registry"
	Registry string `json:"registry"`

	// endpoints are tried in order. Only on RKE2 may there be none, which leaves the registry to RKE2's embedded one.
	// +optional
	// +kubebuilder:validation:MaxItems=8
	Endpoints []MirrorEndpoint `json:"endpoints,omitempty"`

	// rewrite maps regular expressions to their replacements in a repository's name, such as "^a/(.*)": "b/$1".
	// It holds at the endpoints, and only on RKE2.
	// +optional
	// +kubebuilder:validation:MaxProperties=16
	Rewrite map[string]string `json:"rewrite,omitempty"`

	// fallback set to false keeps nodes from trying the registry itself after the last endpoint. Default: true.
	// +optional
	Fallback *bool `json:"fallback,omitempty"`
}

// MirrorEndpoint is one server that holds a registry's images.
type MirrorEndpoint struct {
	// url is the endpoint's address, such as https://mirror.example.com. Its login belongs in a pull Secret.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')",message="must start with https:// or http://, and hold no login, query or space"
	URL string `json:"url"`

	// overridePath says that the URL's path is the root of the registry API, as in
	// https://mirror.example.com/v2/hub. Otherwise /v2 is added to it. Default: false.
	// +optional
	OverridePath bool `json:"overridePath,omitempty"`
}

// CertificateAuthority makes nodes trust a private CA for one host.
// +kubebuilder:validation:XValidation:rule="has(self.secret) != has(self.configMap)",message="set exactly one of secret and configMap"
type CertificateAuthority struct {
	// registry is the host, with its port if any, of a registry or of a mirror's endpoint.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=259
	// +kubebuilder:validation:XValidation:rule="self.matches('^[-A-Za-z0-9.]+(:[0-9]+)?$')",message="must be a host such as registry.example.com:5000, with no scheme, path or *"
	Registry string `json:"registry"`

	// secret locates PEM certificates in a Secret.
	// +optional
	Secret *CertificateSource `json:"secret,omitempty"`

	// configMap locates PEM certificates in a ConfigMap.
	// +optional
	ConfigMap *CertificateSource `json:"configMap,omitempty"`
}

// CertificateSource names one key of a Secret or a ConfigMap.
type CertificateSource struct {
	// name is the name of the object.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`

	// namespace is that of the object, whose owner must allow the Cluster's. Default: the Cluster's own.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`

	// key is the key that holds the certificates. Default: ca.crt.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]+$`
	Key string `json:"key,omitempty"`
}

// ClientCertificate gives nodes a certificate and its key for one host.
type ClientCertificate struct {
	// registry is the host, with its port if any, of a registry or of a mirror's endpoint.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=259
	// +kubebuilder:validation:Pattern=`^[-A-Za-z0-9.]+(:[0-9]+)?$`
	Registry string `json:"registry"`

	// secret has the keys tls.crt and tls.key, as cert-manager and "kubectl create secret tls" write them.
	// +required
	Secret SecretReference `json:"secret"`
}

// SecretReference names a Secret.
type SecretReference struct {
	// name is the name of a Secret.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`

	// namespace is that of the Secret, whose owner must allow the Cluster's. Default: the Cluster's own.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`
}

// Proxy is the HTTP proxy of a node's services.
type Proxy struct {
	// http is the proxy for plain HTTP, such as http://proxy.example.com:3128. Default: none.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self.matches('^https?://[^/@?# ]+/?$')",message="must be http://HOST:PORT or https://HOST:PORT, with its login in proxy.secret"
	HTTP string `json:"http,omitempty"`

	// https is the proxy for HTTPS. Default: the one in http.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self.matches('^https?://[^/@?# ]+/?$')",message="must be http://HOST:PORT or https://HOST:PORT, with its login in proxy.secret"
	HTTPS string `json:"https,omitempty"`

	// noProxy lists further hosts, domains with a leading dot, and networks that nodes reach directly. The
	// cluster's own networks, service domain and API endpoint, and the cloud's metadata address, always are.
	// +optional
	// +kubebuilder:validation:MaxItems=128
	// +kubebuilder:validation:items:MaxLength=259
	NoProxy []string `json:"noProxy,omitempty"`

	// secret has the proxy's login, in the keys username and password.
	// +optional
	Secret *SecretReference `json:"secret,omitempty"`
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

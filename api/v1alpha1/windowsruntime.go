package v1alpha1

// WindowsRuntime sets up containerd on Windows workers at first boot. Each step runs only if it is
// asked for and not already done.
type WindowsRuntime struct {
	// enabled set to false in a pool's override takes that pool out. Default: true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// containerd installs containerd, or replaces the one in the machine's image. RKE2 brings its own, and refuses this.
	// +optional
	Containerd *Containerd `json:"containerd,omitempty"`

	// smbNameResolution lets containers resolve the names of SMB shares. Default: false.
	// +optional
	SMBNameResolution *bool `json:"smbNameResolution,omitempty"`

	// defenderExclusions excludes containerd.exe and ctr.exe from Microsoft Defender's scans, where Defender is present. Default: false.
	// +optional
	DefenderExclusions *bool `json:"defenderExclusions,omitempty"`

	// prePullImages are pulled before the node joins, with the node's logins, mirrors and certificate
	// authorities. A change to the list reaches new machines and replaces none.
	// +optional
	// +kubebuilder:validation:MaxItems=64
	PrePullImages []PrePullImage `json:"prePullImages,omitempty"`

	// prePullFailurePolicy says what follows when an image cannot be pulled. Ignore logs it and lets the
	// node join. Fail fails the bootstrap. Default: Ignore.
	// +optional
	PrePullFailurePolicy PrePullFailurePolicy `json:"prePullFailurePolicy,omitempty"`
}

// Containerd names a release of containerd for Windows, and the settings that it needs to run pods.
type Containerd struct {
	// url is where nodes download the release, a .tar.gz that holds containerd.exe. It must not hold a login.
	// +required
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^https?://[^\s/@?#]+/\S+$`
	URL string `json:"url"`

	// sha256 is the archive's checksum, in hexadecimal. A new checksum replaces the pool's machines.
	// +required
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
	SHA256 string `json:"sha256"`

	// proxy is the HTTP proxy for the download, such as http://proxy.example.com:3128. It must not hold a
	// login. Default: the node's HTTPS_PROXY or HTTP_PROXY, else its system proxy.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:Pattern=`^http://[^\s/@?#]+/?$`
	Proxy string `json:"proxy,omitempty"`

	// sandboxImage is the pause image. registryAuth's sandboxImage wins over it.
	// Default: the one in the node's config, else registry.k8s.io/pause:3.10.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	SandboxImage string `json:"sandboxImage,omitempty"`

	// cniBinDir is the folder of the CNI plugins. Default: the one in the node's config, else C:/opt/cni/bin.
	// +optional
	// +kubebuilder:validation:MaxLength=240
	// +kubebuilder:validation:Pattern=`^[A-Za-z]:[/\\][^:*?"<>|\x00-\x1f]+$`
	CNIBinDir string `json:"cniBinDir,omitempty"`

	// cniConfDir is the folder of the CNI configuration. Default: the one in the node's config, else C:/etc/cni/net.d.
	// +optional
	// +kubebuilder:validation:MaxLength=240
	// +kubebuilder:validation:Pattern=`^[A-Za-z]:[/\\][^:*?"<>|\x00-\x1f]+$`
	CNIConfDir string `json:"cniConfDir,omitempty"`
}

// PrePullImage is an image that a node pulls at first boot.
type PrePullImage struct {
	// image is the image's reference, as a pod would name it.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Image string `json:"image"`

	// osBuild limits the image to nodes of one Windows build, such as 10.0.20348. Default: every build.
	// +optional
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:Pattern=`^[0-9]+\.[0-9]+\.[0-9]+$`
	OSBuild string `json:"osBuild,omitempty"`
}

// PrePullFailurePolicy says what follows when an image cannot be pre-pulled.
// +kubebuilder:validation:Enum=Ignore;Fail
type PrePullFailurePolicy string

// The values of PrePullFailurePolicy.
const (
	PrePullIgnore PrePullFailurePolicy = "Ignore"
	PrePullFail   PrePullFailurePolicy = "Fail"
)

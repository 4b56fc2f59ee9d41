package v1alpha1

// The names of the handlers. A ClusterClass appends a dot and the name of the ExtensionConfig.
const (
	DiscoverVariablesHandler = "discover-variables-v1"
	GeneratePatchesHandler   = "generate-patches-v1"
	ValidateTopologyHandler  = "validate-topology-v1"
)

// The names of the lifecycle hooks' handlers. Cluster API calls them without being told to.
const (
	BeforeClusterCreateHandler  = "before-cluster-create"
	BeforeClusterUpgradeHandler = "before-cluster-upgrade"
	AfterClusterUpgradeHandler  = "after-cluster-upgrade"
)

// ExtensionName is the name of the ExtensionConfig that is shipped. Any other name works too.
const ExtensionName = "latchkey"

// Prefix starts the name of every label and annotation.
const Prefix = "latchkey.cluster.x-k8s.io/"

const (
	// OSAnnotation on a machine or bootstrap template says "windows" or "linux", for
	// infrastructure providers whose templates have no field for the operating system.
	OSAnnotation = Prefix + "os"

	// SkipChecksAnnotation on a Cluster holds a Kubernetes version. The upgrade to that version passes every gate.
	SkipChecksAnnotation = Prefix + "skip-checks"

	// PatchedAnnotation on a template records what Latchkey added, so that a later patch that removes it is noticed.
	PatchedAnnotation = Prefix + "patched"

	// DerivedLabel marks a Secret that Latchkey writes. Its value says what the Secret is for.
	DerivedLabel = Prefix + "derived"

	// FormatAnnotation on a derived Secret holds the version of its layout.
	FormatAnnotation = Prefix + "format"

	// RevisionsAnnotation on the nodes' derived Secret holds the revision of each bundle in it.
	RevisionsAnnotation = Prefix + "revisions"
)

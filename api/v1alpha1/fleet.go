package v1alpha1

const (
	// DefaultsPrefix and a variable's name make a key in the settings of Latchkey's patch in a ClusterClass.
	// Its value is that variable's default for the class's Clusters, as YAML.
	DefaultsPrefix = "defaults."

	// AllowedNamespacesAnnotation on a Secret or a ConfigMap lets Clusters in other namespaces use it. Its value is a
	// label selector for those namespaces, in kubectl's syntax. An empty one selects none.
	AllowedNamespacesAnnotation = Prefix + "allowed-namespaces"

	// WaveLabel on a Cluster holds a whole number. Lower waves take a shared change to registryAuth first.
	WaveLabel = Prefix + "wave"

	// WaveNamespacesAnnotation on a source, or on a ClusterClass for its default, is a label selector for the
	// namespaces whose Clusters may hold up a later wave in another namespace.
	WaveNamespacesAnnotation = Prefix + "wave-namespaces"

	// SkipWaveAnnotation on a Cluster lets it go ahead of the lower waves, once. Its condition gives the value.
	SkipWaveAnnotation = Prefix + "skip-wave"
)

// The reasons of NodeCredentialsDeliveredCondition on a Cluster in a wave.
const (
	// WaitingForWaveReason means that a Cluster in a lower wave does not have the new content yet.
	WaitingForWaveReason = "WaitingForWave"

	// WaveStoppedReason means that a Cluster in a lower wave has rejected it. Where there is no earlier revision
	// to serve, it is also a reason of NodeCredentialsReadyCondition.
	WaveStoppedReason = "WaveStopped"
)

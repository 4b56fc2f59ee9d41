package v1alpha1

const (
	// DefaultsPrefix and a variable's name make a key in the settings of Latchkey's patch in a ClusterClass.
	// Its value is that variable's default for the class's Clusters, as YAML.
	DefaultsPrefix = "defaults."

	// AllowedNamespacesAnnotation on a Secret or a ConfigMap lets Clusters in other namespaces use it. Its value is a
	// label selector for those namespaces, in kubectl's syntax. An empty one selects none.
	AllowedNamespacesAnnotation = Prefix + "allowed-namespaces"
)

package v1alpha1

// CloudConfig derives an OpenStack cloud.conf from the cluster's clouds.yaml.
type CloudConfig struct{}

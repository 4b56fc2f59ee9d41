package render

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/defaults"
	"github.com/capi-latchkey/latchkey/topology"
)

// checkExtensionConfigs makes the refusal that the patch handler would make in a management cluster.
func checkExtensionConfigs(set *manifest.Set) error {
	for _, e := range set.All(schema.GroupKind{Group: runtimev1.GroupVersion.Group, Kind: "ExtensionConfig"}) {
		o := e.Object()
		settings, _, _ := unstructured.NestedStringMap(o.Object, "spec", "settings")
		if d, _ := defaults.Of(settings); len(d) > 0 {
			return fmt.Errorf("%s has a default for %s, but losing it there would replace every machine. Move it to the settings of Latchkey's patch in the ClusterClass", o, d.Names()[0])
		}
	}
	return nil
}

// values holds variables by name.
type values map[string]json.RawMessage

// Variables returns a YAML document with Latchkey's variables as the Cluster has them, laid over its class's defaults.
// It lists only the pools that override one.
func (r *Result) Variables(ctx context.Context) ([]byte, error) {
	d, err := cluster.DefaultsOf(r.Class)
	merge := func(variables []clusterv1.ClusterVariable) values {
		merged := values{}
		for _, v := range variables {
			if topology.IsVariable(v.Name) {
				value, mergeErr := d.Merge(ctx, v.Name, v.Value.Raw)
				merged[v.Name], err = value, cmp.Or(err, mergeErr)
			}
		}
		return merged
	}
	document := struct {
		Cluster   string            `json:"cluster"`
		Variables values            `json:"variables"`
		Overrides map[string]values `json:"overrides,omitempty"`
	}{r.input.String(), merge(cluster.WithDefaults(r.Cluster.Spec.Topology.Variables, d)), map[string]values{}}
	for pool, overrides := range cluster.Overrides(r.Cluster) {
		if merged := merge(overrides); len(merged) > 0 {
			document.Overrides[pool.String()] = merged
		}
	}
	if err != nil {
		return nil, err
	}
	text, err := yaml.Marshal(document)
	return append([]byte("---\n"), text...), err
}

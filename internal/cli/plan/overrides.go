package plan

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/defaults"
	"github.com/capi-latchkey/latchkey/topology"
)

// droppedSettings warns of overrides that were probably meant to add to the Cluster's variable.
func droppedSettings(ctx context.Context, object *clusterv1.Cluster, d defaults.Defaults) []string {
	t := &object.Spec.Topology
	var warnings []string
	check := func(pool *topology.Pool, overrides []clusterv1.ClusterVariable) {
		for _, override := range overrides {
			at := slices.IndexFunc(t.Variables, func(v clusterv1.ClusterVariable) bool { return v.Name == override.Name })
			if at < 0 || !topology.IsVariable(override.Name) {
				continue
			}
			// What the class's default supplies is not lost. Rendering has refused a bad one.
			override.Value.Raw, _ = d.Merge(ctx, override.Name, override.Value.Raw)
			if fields := dropped("", settings(t.Variables[at]), settings(override)); len(fields) > 0 && settings(override) != nil {
				warnings = append(warnings, fmt.Sprintf("%s overrides %s without the Cluster's %s. An override replaces the whole variable: repeat what the pool should keep",
					pool, override.Name, strings.Join(fields, ", ")))
			}
		}
	}
	for pool, overrides := range cluster.Overrides(object) {
		check(pool, overrides)
	}
	return warnings
}

// settings is nil for a variable that is switched off, which drops everything on purpose.
func settings(v clusterv1.ClusterVariable) map[string]any {
	var fields map[string]any
	if json.Unmarshal(v.Value.Raw, &fields) != nil || fields["enabled"] == false {
		return nil
	}
	delete(fields, "enabled")
	return fields
}

// dropped lists the fields and the entries of lists that the override lacks. Another value is no loss.
func dropped(path string, own, override map[string]any) []string {
	var fields []string
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if override[key] == nil {
			fields = append(fields, path+key)
			continue
		}
		switch value := own[key].(type) {
		case map[string]any:
			kept, _ := override[key].(map[string]any)
			fields = append(fields, dropped(path+key+".", value, kept)...)
		case []any:
			kept, _ := override[key].([]any)
			fields = append(fields, droppedEntries(path+key, value, kept)...)
		}
	}
	return fields
}

func droppedEntries(path string, own, override []any) []string {
	var entries []string
	kept := byName(override)
	for i, entry := range own {
		name := cmp.Or(nameOf(entry), strconv.Itoa(i))
		if kept[name] == nil && !slices.ContainsFunc(override, func(other any) bool { return reflect.DeepEqual(entry, other) }) {
			entries = append(entries, path+"["+name+"]")
		}
	}
	return entries
}

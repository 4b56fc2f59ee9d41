package adopt

import (
	"cmp"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
)

// verify reports whether the edited class has what was asked for, and is otherwise the same.
func (o Options) verify(before, after *yaml.Node) bool {
	var original, edited map[string]any
	if before.Decode(&original) != nil || after.Decode(&edited) != nil {
		return false
	}
	strip(original)
	some, all := strip(edited)
	if o.Remove && some || !o.Remove && !all {
		return false
	}
	return reflect.DeepEqual(original, edited)
}

// strip takes Latchkey out of a class. It reports whether any of it was there, and whether all was in place.
func strip(class map[string]any) (some, all bool) {
	spec := asMap(class["spec"])
	found, last := stripList(spec, patchesKey, func(patch map[string]any) bool {
		name, _ := patch["name"].(string)
		handler, _ := asMap(patch["external"])[generateKey].(string)
		oldHandler, _ := asMap(patch["external"])[oldGenerateKey].(string)
		discover, _ := asMap(patch["external"])[discoverKey].(string)
		return cluster.PatchVersion(name, cmp.Or(handler, oldHandler), discover) > 0
	})
	some, all = found > 0, found == 1 && last

	workers, _ := asMap(spec["workers"])["machineDeployments"].([]any)
	for _, worker := range workers {
		found, _ := stripList(asMap(worker), gatesKey, func(gate map[string]any) bool {
			return gate["conditionType"] == v1alpha1.RegistryPullVerifiedCondition
		})
		some, all = some || found > 0, all && found > 0
	}
	return some, all
}

func stripList(parent map[string]any, key string, ours func(map[string]any) bool) (found int, last bool) {
	list, _ := parent[key].([]any)
	last = len(list) > 0 && ours(asMap(list[len(list)-1]))
	rest := slices.DeleteFunc(slices.Clone(list), func(entry any) bool { return ours(asMap(entry)) })
	if len(rest) == 0 {
		delete(parent, key)
	} else {
		parent[key] = rest
	}
	return len(list) - len(rest), last
}

func asMap(value any) map[string]any {
	fields, _ := value.(map[string]any)
	return fields
}

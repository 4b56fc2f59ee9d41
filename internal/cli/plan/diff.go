package plan

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Change is one field that differs. It holds no value but a version, since a template may hold a secret.
type Change struct {
	// Object is a kind.
	Object string `json:"object"`
	Field  string `json:"field"`
	// How is "added", "removed", "changed", "changed type", "reordered", or two versions.
	How string `json:"how"`
}

const (
	added     = "added"
	removed   = "removed"
	changed   = "changed"
	reordered = "reordered"
	retyped   = "changed type"
)

func (c Change) String() string { return c.Object + " " + c.Field + " " + c.How }

// under reports whether the field is one of those, or lies within one.
func (c Change) under(fields ...string) bool {
	return slices.ContainsFunc(fields, func(field string) bool {
		rest, ok := strings.CutPrefix(c.Field, field)
		return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
	})
}

// diff lists what differs, down to the leaves: a rule about a field must see it even if its parent is new.
func diff(path string, a, b any) []Change {
	if reflect.DeepEqual(a, b) {
		return nil
	}
	var changes []Change
	aFields, _ := a.(map[string]any)
	bFields, _ := b.(map[string]any)
	if (a == nil || aFields != nil) && (b == nil || bFields != nil) {
		for _, key := range keysOf(aFields, bFields) {
			changes = append(changes, diff(strings.TrimPrefix(path+"."+key, "."), aFields[key], bFields[key])...)
		}
	}
	aList, _ := a.([]any)
	bList, _ := b.([]any)
	if (a == nil || aList != nil) && (b == nil || bList != nil) {
		changes = diffLists(path, aList, bList)
	}
	if len(changes) > 0 {
		return changes
	}
	return []Change{{Field: path, How: how(path, a, b)}}
}

func how(path string, a, b any) string {
	switch {
	case a == nil:
		return added
	case b == nil:
		return removed
	case reflect.TypeOf(a) != reflect.TypeOf(b):
		return retyped
	case path == "spec.version" || path == "spec.template.spec.version":
		return fmt.Sprintf("%v -> %v", a, b)
	}
	return changed
}

// diffLists goes by the names of entries. A list without names is reported as a whole.
func diffLists(path string, a, b []any) []Change {
	aNamed, bNamed := byName(a), byName(b)
	if len(aNamed) != len(a) || len(bNamed) != len(b) || len(a)+len(b) == 0 {
		return nil
	}
	var changes []Change
	for _, name := range keysOf(aNamed, bNamed) {
		at, x, y := path+"["+name+"]", aNamed[name], bNamed[name]
		if x == nil || y == nil {
			changes = append(changes, Change{Field: at, How: how(at, x, y)})
		} else {
			changes = append(changes, diff(at, x, y)...)
		}
	}
	if len(changes) == 0 {
		return []Change{{Field: path, How: reordered}}
	}
	return changes
}

func byName(list []any) map[string]any {
	named := map[string]any{}
	for _, entry := range list {
		if name := nameOf(entry); name != "" {
			named[name] = entry
		}
	}
	return named
}

func nameOf(entry any) string {
	fields, _ := entry.(map[string]any)
	for _, key := range []string{"path", "name", "registry", "image", "kind", "conditionType"} {
		if name, ok := fields[key].(string); ok {
			return name
		}
	}
	return ""
}

func keysOf(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

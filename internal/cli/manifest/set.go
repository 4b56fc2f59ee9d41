package manifest

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Set is the objects of an input, in no order that matters. It is safe for concurrent use.
type Set struct {
	// Namespace is where the objects that name none are, as with kubectl's flag. If it is empty they
	// are in whichever namespace they are looked for.
	Namespace string

	byName map[objectKey][]*Entry
	byKind map[schema.GroupKind][]*Entry
}

type objectKey struct {
	kind schema.GroupKind
	name string
}

func (s *Set) add(o *Object) error {
	if _, err := schema.ParseGroupVersion(o.GetAPIVersion()); err != nil {
		return fmt.Errorf("%s: the apiVersion must have the form group/version", o)
	}
	o.dropServerFields()
	e, err := newEntry(o)
	if err != nil {
		return err
	}
	key := objectKey{o.GroupVersionKind().GroupKind(), e.Name}
	s.byName[key], s.byKind[key.kind] = append(s.byName[key], e), append(s.byKind[key.kind], e)
	return nil
}

func (s *Set) sort() {
	for _, entries := range s.byKind {
		slices.SortStableFunc(entries, func(a, b *Entry) int {
			return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
		})
	}
}

// Find returns an object, or nil. Copies that are the same count as one, and copies that differ are refused.
func (s *Set) Find(kind schema.GroupKind, namespace, name string) (*Object, error) {
	var (
		found *Object
		last  *Entry
	)
	for _, e := range s.byName[objectKey{kind, name}] {
		if cmp.Or(e.Namespace, s.Namespace, namespace) != namespace || last != nil && e.repeats(last) {
			continue
		}
		o := e.Object()
		if err := o.check(); err != nil {
			return nil, err
		}
		if found != nil && !sameContent(found, o) {
			return nil, fmt.Errorf(`%s differs from the object of that name at %s. Leave one out, or pipe in the output of "kustomize build" if one is a patch`, o, found.source)
		}
		found, last = cmp.Or(found, o), e
	}
	return found, nil
}

func sameContent(a, b *Object) bool {
	x, y := a.DeepCopy(), b.DeepCopy()
	x.SetNamespace("")
	y.SetNamespace("")
	delete(x.Object, "status")
	delete(y.Object, "status")
	return reflect.DeepEqual(x, y)
}

// All lists every object of a kind, sorted by namespace and name. It does not check them: Find does.
// The list must not be changed.
func (s *Set) All(kind schema.GroupKind) []*Entry { return s.byKind[kind] }

// Missing says why Find may have found nothing, in words that follow "is not in the input".
func (s *Set) Missing(kind schema.GroupKind, name string) string {
	if match := Placeholder.FindStringSubmatch(name); match != nil {
		return ": " + Unfilled(match[1])
	}
	if others := s.byName[objectKey{kind, name}]; len(others) > 0 {
		return fmt.Sprintf(". The one at %s is in the namespace %s", others[0].source, cmp.Or(others[0].Namespace, s.Namespace))
	}
	var names []string
	for _, e := range s.All(kind) {
		names = append(names, strconv.Quote(e.Name))
		if hint := e.Object().Unfilled("metadata.name"); hint != "" {
			return fmt.Sprintf(". In the name of the one at %s, %s", e.source, hint)
		}
	}
	if names = slices.Compact(names); len(names) > 0 && len(names) <= 5 {
		return ". Add its file with -f, or correct the name: the input has " + strings.Join(names, ", ")
	}
	return ". Add its file with -f"
}

// GroupKind completes a kind whose group is not known. The core group wins, and then the first by name.
func (s *Set) GroupKind(kind, group string) schema.GroupKind {
	if group != "" || kind == "Secret" || kind == "ConfigMap" || kind == "Namespace" {
		return schema.GroupKind{Group: group, Kind: kind}
	}
	var groups []string
	for known := range s.byKind {
		if known.Kind == kind {
			groups = append(groups, known.Group)
		}
	}
	if len(groups) > 0 {
		group = slices.Min(groups)
	}
	return schema.GroupKind{Group: group, Kind: kind}
}

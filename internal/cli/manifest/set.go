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

// Set is the objects of an input, in no order that matters.
type Set struct {
	// Namespace is where the objects that name none are, as with kubectl's flag. If it is empty they
	// are in whichever namespace they are looked for.
	Namespace string

	byName map[objectKey][]*Object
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
	key := objectKey{o.GroupVersionKind().GroupKind(), o.GetName()}
	s.byName[key] = append(s.byName[key], o)
	return nil
}

// Find returns an object, or nil. Copies that are the same count as one, and copies that differ are refused.
func (s *Set) Find(kind schema.GroupKind, namespace, name string) (*Object, error) {
	var found *Object
	for _, o := range s.byName[objectKey{kind, name}] {
		if at := cmp.Or(o.GetNamespace(), s.Namespace, namespace); at != namespace && o.GetNamespace() != namespace {
			continue
		}
		if err := o.check(); err != nil {
			return nil, err
		}
		if found != nil && !sameContent(found, o) {
			return nil, fmt.Errorf(`%s differs from the object of that name at %s. Leave one out, or pipe in the output of "kustomize build" if one is a patch`, o, found.source)
		}
		found = cmp.Or(found, o)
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

// All returns every object of a kind, sorted by namespace and name. It does not check them: Find does.
func (s *Set) All(kind schema.GroupKind) []*Object {
	var all []*Object
	for key, objects := range s.byName {
		if key.kind == kind {
			all = append(all, objects...)
		}
	}
	slices.SortStableFunc(all, func(a, b *Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return all
}

// Missing says why Find may have found nothing, in words that follow "is not in the input".
func (s *Set) Missing(kind schema.GroupKind, name string) string {
	if match := Placeholder.FindStringSubmatch(name); match != nil {
		return ": " + Unfilled(match[1])
	}
	if others := s.byName[objectKey{kind, name}]; len(others) > 0 {
		return fmt.Sprintf(". The one at %s is in the namespace %s", others[0].source, cmp.Or(others[0].GetNamespace(), s.Namespace))
	}
	var names []string
	for _, o := range s.All(kind) {
		names = append(names, strconv.Quote(o.GetName()))
		if hint := o.Unfilled("metadata.name"); hint != "" {
			return fmt.Sprintf(". In the name of the one at %s, %s", o.source, hint)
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
	for key := range s.byName {
		if key.kind.Kind == kind && (group == "" || key.kind.Group < group) {
			group = key.kind.Group
		}
	}
	return schema.GroupKind{Group: group, Kind: kind}
}

package topology

import (
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// Object is a provider's template, or the object that was made from one. Paths into it start at the
// part that the two share: spec.template.spec of a template, and spec of an object.
type Object struct {
	APIVersion, Kind string

	root, metadata, spec Value
	// fields indexes the top of the spec, so that a read does not scan the files before it again.
	fields []field
	edits  []edit
}

type field struct {
	name  string
	value Value
}

// NewObject reads an object from its JSON.
func NewObject(raw []byte) *Object {
	root := valueOf(raw)
	o := &Object{root: root}
	// As a rule these come before the spec, which is most of the text.
	root.eachField(func(name string, value Value) bool {
		switch name {
		case "apiVersion":
			o.APIVersion = value.String()
		case "kind":
			o.Kind = value.String()
		case "metadata":
			o.metadata = value
		}
		return o.APIVersion == "" || o.Kind == "" || !o.metadata.Exists()
	})
	if o.isTemplate() {
		o.spec = root.at("spec.template.spec")
	} else {
		o.spec = root.at("spec")
	}
	fields := make([]field, 0, 16)
	o.spec.eachField(func(name string, value Value) bool {
		fields = append(fields, field{name, value})
		return true
	})
	o.fields = append(o.fields, fields...)
	return o
}

// Exists is false for an Object that holds only a kind, because it has not been created yet.
func (o *Object) Exists() bool { return o.root.Exists() }

// Is reports whether the object is of that kind, or is a template for it.
func (o *Object) Is(kind string) bool { return strings.TrimSuffix(o.Kind, "Template") == kind }

// String names the object for a message, by the name of the class's template where that is known.
func (o *Object) String() string {
	name := o.metadata.Get("name").String()
	if o.isTemplate() {
		if from := o.Annotation(clusterv1.TemplateClonedFromNameAnnotation); from != "" {
			name = from
		}
	}
	return strings.TrimSpace(o.Kind + " " + name)
}

// Spec returns the whole spec.
func (o *Object) Spec() Value { return o.spec }

// Get returns a field of the spec as it was received: it does not show edits.
func (o *Object) Get(path ...string) Value {
	for _, f := range o.fields {
		if f.name == path[0] {
			return f.value.Get(path[1:]...)
		}
	}
	return Value{}
}

// Status returns the status of a live object.
func (o *Object) Status() Value { return o.root.Get("status") }

// Annotation returns one of the object's own annotations.
func (o *Object) Annotation(name string) string { return o.metadata.Get("annotations", name).String() }

// Mentions reports whether any string in the spec is exactly that text.
func (o *Object) Mentions(text string) (found bool) {
	o.Spec().EachString(func(s string) { found = found || s == text })
	return found
}

// Size is the length of the spec as JSON.
func (o *Object) Size() int { return len(o.spec.raw) }

func (o *Object) isTemplate() bool { return strings.HasSuffix(o.Kind, "Template") }

// osAnnotations looks in both places where a template can carry annotations.
func (o *Object) osAnnotations() []string {
	if !strings.Contains(o.root.raw, v1alpha1.OSAnnotation) {
		return nil
	}
	var values []string
	for _, metadata := range []Value{o.metadata, o.root.Get("spec", "template", "metadata")} {
		if value := metadata.Get("annotations", v1alpha1.OSAnnotation); value.Exists() {
			values = append(values, value.String())
		}
	}
	return values
}

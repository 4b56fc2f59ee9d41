package topology

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

type edit struct {
	path     []string
	appended bool
	value    any
	mark     string
}

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// Set records that a field of the template's spec gets a value. Missing parents are created.
//
// The mark is a string within the value that identifies it. ValidateTopology refuses the final
// template if that string is no longer in the field. An empty mark is not checked.
func (o *Object) Set(path []string, value any, mark string) {
	o.edits = append(o.edits, edit{path: path, value: value, mark: mark})
}

// Append records that a list in the template's spec gets one more element. See Set for the mark.
func (o *Object) Append(path []string, value any, mark string) {
	o.edits = append(o.edits, edit{path: path, appended: true, value: value, mark: mark})
}

// patch returns the edits as a JSON patch, or nil if there are none. It only ever adds, so whatever
// else the template holds stays as it is.
func (o *Object) patch() ([]byte, error) {
	if len(o.edits) == 0 {
		return nil, nil
	}
	var (
		operations = make([]operation, 0, len(o.edits)+2)
		ensured    []string
	)
	add := func(pointer string, value any) { operations = append(operations, operation{"add", pointer, value}) }
	ensure := func(pointer string, current Value, empty json.RawMessage) {
		if !current.Exists() && !slices.Contains(ensured, pointer) {
			ensured = append(ensured, pointer)
			add(pointer, empty)
		}
	}

	if len(o.fields) == 0 {
		pointer, current := "", o.root
		for _, step := range []string{"spec", "template", "spec"} {
			pointer, current = pointer+"/"+step, current.Get(step)
			ensure(pointer, current, json.RawMessage("{}"))
		}
	}
	for _, e := range o.edits {
		pointer := "/spec/template/spec"
		var current Value
		for i, step := range e.path {
			pointer += "/" + pointerEscaper.Replace(step)
			if i == 0 {
				current = o.Get(step)
			} else {
				current = current.Get(step)
			}
			switch {
			case i < len(e.path)-1:
				ensure(pointer, current, json.RawMessage("{}"))
			case e.appended:
				ensure(pointer, current, json.RawMessage("[]"))
				add(pointer+"/-", e.value)
			default:
				add(pointer, e.value)
			}
		}
	}

	ensure("/metadata", o.metadata, json.RawMessage("{}"))
	ensure("/metadata/annotations", o.metadata.Get("annotations"), json.RawMessage("{}"))
	add("/metadata/annotations/"+pointerEscaper.Replace(v1alpha1.PatchedAnnotation), stamp(o.edits))
	return json.Marshal(operations)
}

package topology

import (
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

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// Set records that a field of the template's spec gets a value. Missing parents are created.
//
// The mark is a string within the value that identifies it. ValidateTopology refuses the final
// template if that string is no longer in the field. An empty mark is not checked.
func (o *Object) Set(path []string, value any, mark string) {
	o.record(edit{path: path, value: value, mark: mark})
}

// Append records that a list in the template's spec gets one more element. See Set for the mark.
func (o *Object) Append(path []string, value any, mark string) {
	o.record(edit{path: path, appended: true, value: value, mark: mark})
}

func (o *Object) record(e edit) {
	// A machine template gets two edits, and a bootstrap template up to seven.
	if len(o.edits) == cap(o.edits) {
		o.edits = slices.Grow(o.edits, 2+2*len(o.edits))
	}
	o.edits = append(o.edits, e)
}

// patchWriter turns edits into JSON patches. One serves a whole request, which may have hundreds of objects.
type patchWriter struct {
	operations     []operation
	ensured        []string
	pointer, words []byte
	// pointers spares each pool a copy of the same few.
	pointers map[string]string
	encoder  operationEncoder
}

var (
	emptyObject any = struct{}{}
	emptyList   any = [0]struct{}{}

	stampPointer = "/metadata/annotations/" + pointerEscaper.Replace(v1alpha1.PatchedAnnotation)
)

// write returns the object's edits as a JSON patch, or nil if there are none. It only ever adds, so
// whatever else the template holds stays as it is.
func (w *patchWriter) write(o *Object) ([]byte, error) {
	if len(o.edits) == 0 {
		return nil, nil
	}
	w.operations, w.ensured = w.operations[:0], w.ensured[:0]
	if len(o.fields) == 0 {
		w.pointer = w.pointer[:0]
		current := o.root
		for _, step := range []string{"spec", "template", "spec"} {
			current = current.Get(step)
			w.descend(step)
			w.ensure(current, emptyObject)
		}
	}
	for i := range o.edits {
		w.writeEdit(o, &o.edits[i])
	}

	w.pointer = append(w.pointer[:0], "/metadata"...)
	w.ensure(o.metadata, emptyObject)
	w.descend("annotations")
	w.ensure(o.metadata.Get("annotations"), emptyObject)
	w.operations = append(w.operations, operation{"add", stampPointer, w.stamp(o.edits)})
	return w.encoder.encode(w.operations)
}

func (w *patchWriter) writeEdit(o *Object, e *edit) {
	w.pointer = append(w.pointer[:0], "/spec/template/spec"...)
	current := o.Get(e.path[0])
	w.descend(e.path[0])
	for i, step := range e.path[1:] {
		w.ensure(current, emptyObject)
		// What a field that is set held before does not matter.
		if e.appended || i < len(e.path)-2 {
			current = current.Get(step)
		}
		w.descend(step)
	}
	if e.appended {
		w.ensure(current, emptyList)
		w.descend("-")
	}
	w.operations = append(w.operations, operation{"add", w.currentPointer(), e.value})
}

func (w *patchWriter) currentPointer() string {
	pointer, ok := w.pointers[string(w.pointer)]
	if !ok {
		pointer = string(w.pointer)
		w.pointers[pointer] = pointer
	}
	return pointer
}

func (w *patchWriter) descend(step string) {
	w.pointer = append(append(w.pointer, '/'), pointerEscaper.Replace(step)...)
}

// ensure adds the field at the pointer, once, if it is absent.
func (w *patchWriter) ensure(current Value, empty any) {
	if current.Exists() {
		return
	}
	if pointer := w.currentPointer(); !slices.Contains(w.ensured, pointer) {
		w.ensured = append(w.ensured, pointer)
		w.operations = append(w.operations, operation{"add", pointer, empty})
	}
}

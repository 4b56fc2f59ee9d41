package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"

	kjson "sigs.k8s.io/json"
)

// Entry is an object as a Set keeps it: in JSON, which takes a fraction of the memory of its maps.
type Entry struct {
	// Namespace is empty if the object names none.
	Namespace, Name string

	content        []byte
	source, defect string
}

func newEntry(o *Object) (*Entry, error) {
	content, err := json.Marshal(o.Object)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o, err)
	}
	return &Entry{Namespace: o.GetNamespace(), Name: o.GetName(), content: content, source: o.source, defect: o.defect}, nil
}

// Object returns a copy of the object.
func (e *Entry) Object() *Object {
	o := &Object{source: e.source, defect: e.defect}
	// It was encoded from what the same decoder had read.
	_ = kjson.UnmarshalCaseSensitivePreserveInts(e.content, &o.Object)
	return o
}

func (e *Entry) repeats(other *Entry) bool {
	return e.defect == other.defect && bytes.Equal(e.content, other.content)
}

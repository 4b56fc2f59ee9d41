package topology

import (
	"encoding/json"

	"github.com/tidwall/gjson"
)

// Value is a part of an object, read in place. The zero value is a field that is absent.
//
// Decoding whole templates would dominate the time of a hook, and a typed round trip would drop the
// fields of newer providers.
type Value struct{ json gjson.Result }

func valueOf(raw []byte) Value { return Value{gjson.ParseBytes(raw)} }

// Get follows field names and list indexes.
func (v Value) Get(path ...string) Value {
	for _, step := range path {
		if v.json.Type != gjson.JSON {
			return Value{}
		}
		v.json = v.json.Get(gjson.Escape(step))
	}
	return v
}

// Exists reports whether the field is there and is not null.
func (v Value) Exists() bool { return v.json.Type != gjson.Null }

// String returns a scalar as text, and "" for a field that is absent.
func (v Value) String() string { return v.json.String() }

// Items returns the elements of a list.
func (v Value) Items() []Value {
	if !v.json.IsArray() {
		return nil
	}
	var items []Value
	v.json.ForEach(func(_, item gjson.Result) bool {
		items = append(items, Value{item})
		return true
	})
	return items
}

// Decode unmarshals the value into a provider's API type. An absent field leaves it as it is.
func (v Value) Decode(into any) error {
	if !v.Exists() {
		return nil
	}
	return json.Unmarshal([]byte(v.json.Raw), into)
}

func (v Value) isFalse() bool { return v.json.Type == gjson.False }

func (v Value) eachField(visit func(name string, value Value)) {
	if !v.json.IsObject() {
		return
	}
	v.json.ForEach(func(name, value gjson.Result) bool {
		visit(name.Str, Value{value})
		return true
	})
}

func (v Value) eachString(visit func(string)) {
	switch v.json.Type {
	case gjson.String:
		visit(v.json.Str)
	case gjson.JSON:
		v.json.ForEach(func(_, child gjson.Result) bool {
			Value{child}.eachString(visit)
			return true
		})
	}
}

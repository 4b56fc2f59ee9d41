package topology

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
)

// Value is a part of an object, read in place. The zero value is a field that is absent.
//
// Decoding whole templates would dominate the time of a hook, and a typed round trip would drop the
// fields of newer providers.
type Value struct{ raw string }

func valueOf(raw []byte) Value { return Value{gjson.ParseBytes(raw).Raw} }

// at is Get for a path with dots that needs no escaping. It does not scan the parents to their end.
func (v Value) at(path string) Value {
	if !v.isObject() {
		return Value{}
	}
	return Value{gjson.Get(v.raw, path).Raw}
}

// Get follows field names and list indexes.
func (v Value) Get(path ...string) Value {
	for _, step := range path {
		if !v.isObject() && !v.isList() {
			return Value{}
		}
		v.raw = gjson.Get(v.raw, gjson.Escape(step)).Raw
	}
	return v
}

// Exists reports whether the field is there and is not null.
func (v Value) Exists() bool { return v.raw != "" && v.raw != "null" }

// String returns a scalar as text, and "" for a field that is absent.
func (v Value) String() string {
	if v.raw == "" || v.isObject() || v.isList() {
		return v.raw
	}
	return gjson.Parse(v.raw).String()
}

// Items returns the elements of a list.
func (v Value) Items() []Value {
	if !v.isList() {
		return nil
	}
	var items []Value
	gjson.Parse(v.raw).ForEach(func(_, item gjson.Result) bool {
		items = append(items, Value{item.Raw})
		return true
	})
	return items
}

// Decode unmarshals the value into a provider's API type. An absent field leaves it as it is.
func (v Value) Decode(into any) error {
	if !v.Exists() {
		return nil
	}
	return json.Unmarshal([]byte(v.raw), into)
}

func (v Value) isFalse() bool  { return v.raw == "false" }
func (v Value) isObject() bool { return strings.HasPrefix(v.raw, "{") }
func (v Value) isList() bool   { return strings.HasPrefix(v.raw, "[") }

// eachField stops when visit returns false.
func (v Value) eachField(visit func(name string, value Value) bool) {
	if !v.isObject() {
		return
	}
	gjson.Parse(v.raw).ForEach(func(name, value gjson.Result) bool {
		return visit(name.Str, Value{value.Raw})
	})
}

// EachString visits every string within the value, but not the names of its fields.
func (v Value) EachString(visit func(string)) { eachString(gjson.Parse(v.raw), visit) }

func eachString(value gjson.Result, visit func(string)) {
	switch value.Type {
	case gjson.String:
		visit(value.Str)
	case gjson.JSON:
		value.ForEach(func(_, child gjson.Result) bool {
			eachString(child, visit)
			return true
		})
	}
}

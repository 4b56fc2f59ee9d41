package defaults_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/defaults"
)

// A default that is accepted gives what the same value in a Cluster would, and overrides none of a Cluster's fields.
func FuzzMerge(f *testing.F) {
	f.Add("images: [{image: r.test/a}]\nmode: Enforce\n", `{"mode":"Warn"}`)
	f.Add("\ufeff  images: [&a {image: r.test/a}, *a] \r\n", "")
	f.Add("mode: Enforce\n---\nmode: Warn", `{"images":[{"image":"r.test/b"}]}`)
	f.Add("a: b: c", `{"enabled":false}`)
	f.Fuzz(func(t *testing.T, text, own string) {
		const name = "pullCheck"
		merged, err := defaults.Defaults{name: text}.Merge(t.Context(), name, []byte(own))
		if err != nil {
			if !strings.Contains(err.Error(), name) {
				t.Errorf("the refusal does not name the variable: %v", err)
			}
			return
		}
		var got, want map[string]any
		if err := json.Unmarshal(merged, &got); err != nil {
			t.Fatalf("%s: %v", merged, err)
		}
		// No value has no fields.
		_ = json.Unmarshal([]byte(own), &want)
		for field, value := range want {
			if !reflect.DeepEqual(got[field], value) {
				t.Errorf("the Cluster's field %s is lost in %s", field, merged)
			}
		}
		if again, err := (defaults.Defaults{name: "{}"}).Merge(t.Context(), name, merged); err != nil || !bytes.Equal(again, merged) {
			t.Errorf("as a Cluster's value, %s gives %s and %v", merged, again, err)
		}
	})
}

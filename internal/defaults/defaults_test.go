package defaults_test

import (
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/defaults"
)

func TestAValueIsLaidOverItsDefault(t *testing.T) {
	const check, merged = "images: [{image: r.test/a}]\nmode: Enforce\n", `{"images":[{"image":"r.test/a"}],"mode":"Enforce"}`
	for _, c := range []struct{ name, text, own, want, refusal string }{
		{name: "no value", text: check, want: merged},
		{name: "an empty one", text: check, own: `{}`, want: merged},
		{name: "a BOM, CRLF and an indent", text: "\ufeff  images: [{image: r.test/a}] \r\n  mode: Enforce\r\n", want: merged},
		{name: "one field", text: check, own: `{"mode":"Warn"}`, want: `{"images":[{"image":"r.test/a"}],"mode":"Warn"}`},
		{name: "a list", text: check, own: `{"images":[{"image":"r.test/b"}]}`, want: `{"images":[{"image":"r.test/b"}],"mode":"Enforce"}`},
		{name: "a field that the default lacks", text: "mode: Enforce", own: `{"images":[{"image":"r.test/a"}]}`, want: merged},
		{name: "opting out of a bad default", text: "a: b: c", own: `{"enabled":false}`, want: `{"enabled":false}`},
		{name: "a rule across fields", text: "mode: Enforce", own: `{"mode":"Warn"}`, refusal: "laid over it, is not valid: pullCheck: Invalid value: images is required"},
		{name: "a wrong value", text: "images: [{image: r.test/a}]\nmode: Maybe", refusal: "defaults.pullCheck is not valid: pullCheck.mode"},
		{name: "a misspelled field", text: check + "Mode: Warn", refusal: "Mode"},
		{name: "a misspelled field in a list", text: "images: [{image: r.test/a, node: All}]", refusal: "node"},
		{name: "a field twice", text: check + "mode: Warn", refusal: `"mode" already set`},
		{name: "two documents", text: check + "---\nmode: Warn", refusal: "more than one YAML document"},
		{name: "no text", text: " ", refusal: "or {} for none"},
		{name: "a list of variables", text: "- name: pullCheck", refusal: "does not hold the variable's fields"},
		{name: "too much", text: check + strings.Repeat("#", 64<<10), refusal: "the limit is 65536"},
	} {
		t.Run(c.name, func(t *testing.T) {
			// The second answer is a remembered one.
			for range 2 {
				got, err := defaults.Defaults{"pullCheck": c.text}.Merge(t.Context(), "pullCheck", []byte(c.own))
				if string(got) != c.want || (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
					t.Fatalf("got %s and %v, want %s and %q", got, err, c.want, c.refusal)
				}
			}
		})
	}
}

func TestAMisspelledSettingIsRefusedAndOthersAreLeftAlone(t *testing.T) {
	for key, refused := range map[string]bool{
		"defaults.pullcheck": true, "default.pullCheck": true, "Defaults.pullCheck": true, "defaults": true, "pullCheck": true, "defaults/pullCheck": true, "defaults. pullCheck": true,
		"defaults.pullCheck": false, "owner": false, "defaultsOwner": false,
	} {
		if _, err := defaults.Of(map[string]string{key: "{}"}); (err != nil) != refused {
			t.Errorf("%q gave %v", key, err)
		}
	}
}

package node

import (
	"bytes"
	"encoding/base64"
	"net/url"
	"testing"
)

func TestABundleIsFoundInBootstrapData(t *testing.T) {
	bundle, other := &Bundle{Name: "registry"}, &Bundle{Name: "acr"}
	bundle.Add(FileRecord, "/a", "b>>>?")
	cloudConfig := func(b *Bundle) string { return "- content: |\n    " + string(Pack(compressed, b.Encode())) + "\n" }
	ignition := func(resource string) string {
		return `{"storage":{"files":[{"contents":{"source":"data:,x"}},{"contents":{"source":"https://example.com"}},{},{"contents":` + resource + `}]}}`
	}
	inGzip := func(content string) string {
		return `{"compression":"gzip","source":"data:;base64,` + string(Pack(compressed, []byte(content))) + `"}`
	}
	whole, err := base64.StdEncoding.AppendDecode(nil, Pack(compressed, []byte(cloudConfig(bundle))))
	if err != nil {
		t.Fatal(err)
	}
	text := string(bundle.Encode()) + "\n"
	for name, tc := range map[string]struct {
		data  string
		found bool
	}{
		"in a cloud-config":                {"## template: jinja\n#cloud-config\n" + cloudConfig(other) + cloudConfig(bundle), true},
		"in a compressed cloud-config":     {string(whole), true},
		"in an Ignition file":              {ignition(`{"source":"data:,` + url.PathEscape(text) + `"}`), true},
		"in an Ignition file in base64":    {ignition(`{"compression":"","source":"data:;base64,` + base64.StdEncoding.EncodeToString([]byte(text)) + `"}`), true},
		"in a wrapped Ignition file":       {ignition(`{"source":"data:;base64,` + string(Pack(plain, bundle.Encode())) + `"}`), true},
		"in a compressed Ignition file":    {ignition(inGzip(text)), true},
		"in a compressed Ignition config":  {`{"ignition":{"config":{"replace":` + inGzip(ignition(inGzip(text))) + `}}}`, true},
		"not among other bundles":          {cloudConfig(other), false},
		"not in data that is cut short":    {"\x1f\x8b\x08", false},
		"not in a file that is not packed": {ignition(`{"compression":"gzip","source":"data:,` + url.PathEscape(text) + `"}`), false},
	} {
		data := ParseBootstrapData([]byte(tc.data))
		if got := data.Bundle("registry"); bytes.Equal(got, bundle.Encode()) != tc.found || (got != nil) != tc.found {
			t.Errorf("%s: got %q", name, got)
		}
		if data.Mentions("latchkey-bundle 1 registry") != tc.found {
			t.Errorf("%s: its first line is found: %t", name, !tc.found)
		}
	}
}

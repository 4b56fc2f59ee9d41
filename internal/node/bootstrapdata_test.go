package node

import (
	"bytes"
	"net/url"
	"testing"
)

func TestABundleIsFoundInBootstrapData(t *testing.T) {
	bundle, other := &Bundle{Name: "registry"}, &Bundle{Name: "acr"}
	bundle.Add(FileRecord, "/a", "b>>>?")
	cloudConfig := func(b *Bundle) string { return "- content: |\n    " + string(Pack(compressed, b.Encode())) + "\n" }
	for name, tc := range map[string]struct {
		data  string
		found bool
	}{
		"in a cloud-config":            {"## template: jinja\n#cloud-config\n" + cloudConfig(other) + cloudConfig(bundle), true},
		"in an Ignition file":          {`{"storage":{"files":[{"contents":{"source":"data:,x"}},{"contents":{"source":"data:,` + url.PathEscape(string(bundle.Encode())+"\n") + `"}}]}}`, true},
		"not among other bundles":      {cloudConfig(other), false},
		"not in data that is not text": {"\x1f\x8b\x08", false},
	} {
		if got := BundleIn([]byte(tc.data), "registry"); bytes.Equal(got, bundle.Encode()) != tc.found || (got != nil) != tc.found {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

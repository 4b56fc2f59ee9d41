package node

import (
	"bytes"
	"encoding/base64"
	"testing"
)

// Whatever a class puts around a bundle in a cloud-config, the bundle is found as it was packed.
func FuzzBootstrapData(f *testing.F) {
	f.Add([]byte("#cloud-config\nwrite_files:\n- content: H4sIAAAA"), "password")
	f.Add([]byte(`{"ignition": {"config": {"replace": {"source": "data:,x", "compression": "gzip"}}}}`), "")
	f.Add([]byte(`{"storage": {"files": [{"contents": {"source": "data:;base64,`+base64.StdEncoding.EncodeToString([]byte(wrappedPrefix))+`"}}]}}`), "\n")
	f.Fuzz(func(t *testing.T, data []byte, field string) {
		if found := ParseBootstrapData(data).Bundle("fuzzed"); found != nil && !bytes.HasPrefix(found, []byte(bundleMagic)) {
			t.Errorf("%q counts as a bundle", found)
		}
		b := &Bundle{Name: "fuzzed"}
		b.Add(FileRecord, "/etc/file", field)
		config := bytes.Join([][]byte{[]byte("#cloud-config"), Pack(compressed, b.Encode()), data}, []byte("\n"))
		if found := ParseBootstrapData(config).Bundle(b.Name); !bytes.Equal(found, b.Encode()) {
			t.Errorf("got %q", found)
		}
	})
}

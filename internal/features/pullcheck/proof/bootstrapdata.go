package proof

import (
	"bytes"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// LacksBundle reports whether a Machine's bootstrap data is known not to hold a bundle, given as the
// derived Secret keeps it. It is false for data in a form that it cannot read.
func LacksBundle(data, packed []byte) bool {
	switch {
	case bytes.Contains(data, packed):
		return false
	case bytes.Contains(data, []byte("#cloud-config")):
		return true
	}
	// Ignition holds a file's content decoded, as a data URL.
	bundle, err := base64.StdEncoding.AppendDecode(nil, packed)
	files := gjson.GetBytes(data, "storage.files.#.contents.source").Array()
	return err == nil && len(files) > 0 && !slices.ContainsFunc(files, func(source gjson.Result) bool {
		_, escaped, _ := strings.Cut(source.Str, ",")
		content, _ := url.PathUnescape(escaped)
		// The YAML that it was made from does not keep the ends of a text as they were.
		return strings.TrimSpace(content) == strings.TrimSpace(string(bundle))
	})
}

package node

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// gzipped matches what Pack makes of a file for a cloud-config.
var gzipped = regexp.MustCompile(`H4sI[A-Za-z0-9+/]+=*`)

// BundleIn returns the bundle of that name in a Machine's bootstrap data, or nil if none can be found there.
func BundleIn(data []byte, name string) []byte {
	var files [][]byte
	for _, packed := range gzipped.FindAll(data, -1) {
		if content, err := Unpack(compressed, packed); err == nil {
			files = append(files, content)
		}
	}
	// Ignition holds a file's content decoded, as a data URL.
	for _, source := range gjson.GetBytes(data, "storage.files.#.contents.source").Array() {
		_, escaped, _ := strings.Cut(source.Str, ",")
		content, _ := url.PathUnescape(escaped)
		// The YAML that it was made from does not keep the ends of a text as they were.
		files = append(files, []byte(strings.TrimSpace(content)+"\n"))
	}
	for _, content := range files {
		if b, err := ParseBundle(content); err == nil && b.Name == name {
			return content
		}
	}
	return nil
}

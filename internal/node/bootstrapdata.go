package node

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"
	"github.com/vincent-petithory/dataurl"
)

// BootstrapData is a Machine's bootstrap data and each file that is packed in it.
type BootstrapData [][]byte

// gzipped matches what Pack makes of a file for a cloud-config.
var gzipped = regexp.MustCompile(`H4sI[A-Za-z0-9+/]+=*`)

// ParseBootstrapData reads a cloud-config or an Ignition config. It leaves out what it cannot unpack.
func ParseBootstrapData(data []byte) BootstrapData {
	// RKE2's gzipUserData compresses a cloud-config as a whole, and wraps an Ignition config in another.
	if inflated, err := inflate(data); err == nil {
		data = inflated
	} else if inner := ignitionResource(gjson.GetBytes(data, "ignition.config.replace")); inner != nil {
		data = inner
	}
	files := BootstrapData{data}
	if gjson.ValidBytes(data) {
		for _, resource := range gjson.GetBytes(data, "storage.files.#.contents").Array() {
			// The YAML that it was made from does not keep the ends of a text as they were.
			if content, err := Unwrap(append(bytes.TrimSpace(ignitionResource(resource)), '\n')); err == nil {
				files = append(files, content)
			}
		}
		return files
	}
	for _, packed := range gzipped.FindAll(data, -1) {
		if content, err := Unpack(compressed, packed); err == nil {
			files = append(files, content)
		}
	}
	return files
}

// ignitionResource returns the content of a resource that the config itself holds, or nil.
func ignitionResource(resource gjson.Result) []byte {
	source, err := dataurl.DecodeString(resource.Get("source").Str)
	if err != nil {
		return nil
	}
	if resource.Get("compression").Str != "gzip" {
		return source.Data
	}
	content, _ := inflate(source.Data)
	return content
}

// Bundle returns the bundle of that name, or nil if there is none.
func (d BootstrapData) Bundle(name string) []byte {
	for _, content := range d {
		if b, err := ParseBundle(content); err == nil && b.Name == name {
			return content
		}
	}
	return nil
}

// Mentions reports whether the text is anywhere in it.
func (d BootstrapData) Mentions(text string) bool {
	return slices.ContainsFunc(d, func(content []byte) bool { return bytes.Contains(content, []byte(text)) })
}

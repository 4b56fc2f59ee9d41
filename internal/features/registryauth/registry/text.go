package registry

import (
	"bytes"
	"encoding/base64"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// plainText undoes what Windows tools do to a text file: a byte order mark, and UTF-16.
func plainText(data []byte) []byte {
	// Neither decoder fails: they replace what they cannot read.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return bytes.TrimSpace(text)
}

// decodeBase64 accepts text with or without padding, and wrapped over several lines.
func decodeBase64(text string) ([]byte, bool) {
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(text), "=\r\n"))
	return decoded, err == nil
}

// isEncodedAgain reports whether data is base64 for a text that holds the marker.
func isEncodedAgain(data []byte, marker string) bool {
	decoded, ok := decodeBase64(string(data))
	return ok && bytes.Contains(plainText(decoded), []byte(marker))
}

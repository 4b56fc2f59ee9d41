package registry

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// plainText undoes what Windows tools do to a text file: a byte order mark, and UTF-16.
func plainText(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case len(data)%2 == 0 && bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case len(data)%2 == 0 && bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	}
	if order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	return bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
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

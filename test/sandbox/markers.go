package sandbox

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"io"
	"regexp"
	"slices"
	"sync"
)

var markers struct {
	sync.Mutex
	values []string
}

// Marker returns a new password that Leaks looks for. The purpose, a word or two, shows in the report.
func Marker(purpose string) string { return Plant("marker-" + purpose + "-" + rand.Text()[:12]) }

// Plant makes Leaks look for a secret value of the caller's choosing, in every sandbox, and returns it.
func Plant(secret string) string {
	markers.Lock()
	defer markers.Unlock()
	markers.values = append(markers.values, secret)
	return secret
}

func planted() []string {
	markers.Lock()
	defer markers.Unlock()
	return slices.Clone(markers.values)
}

// A password in a logged derived Secret is five encodings deep.
const maxEncodings = 7

// findMarkers returns the markers that a text holds: as they are, or under layers of base64 at any
// alignment, hex, hex dump and gzip.
func findMarkers(text []byte, wanted []string) []string {
	var found []string
	for depth := 0; depth <= maxEncodings && len(text) > 0; depth++ {
		for _, marker := range wanted {
			if !slices.Contains(found, marker) && bytes.Contains(text, []byte(marker)) {
				found = append(found, marker)
			}
		}
		text = peel(text)
	}
	return found
}

// peel decodes whatever looks encoded. What it takes wrongly gives noise, which ends at the next layer.
func peel(text []byte) []byte {
	var out []byte
	for _, run := range runs(text, &base64Digits) {
		run = bytes.Map(toStandardBase64, run)
		for offset := range 4 {
			// A last digit that stands alone is an error, after all else has been decoded.
			out, _ = base64.RawStdEncoding.AppendDecode(out, run[offset:])
			out = append(out, 0)
		}
	}
	for _, run := range runs(text, &hexDigits) {
		for offset := range 2 {
			out, _ = hex.AppendDecode(out, run[offset:])
			out = append(out, 0)
		}
	}
	return append(append(out, undump(text)...), inflate(text)...)
}

var (
	hexDigits    = alphabet("0123456789abcdefABCDEF")
	base64Digits = alphabet("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_")
)

func alphabet(digits string) (set [256]bool) {
	for _, digit := range []byte(digits) {
		set[digit] = true
	}
	return set
}

func toStandardBase64(r rune) rune {
	switch r {
	case '-':
		return '+'
	case '_':
		return '/'
	}
	return r
}

// runs returns the stretches of digits that are long enough to hold a password.
func runs(text []byte, digits *[256]bool) [][]byte {
	const shortest = 12
	var found [][]byte
	start := 0
	for i := 0; i <= len(text); i++ {
		if i < len(text) && digits[text[i]] {
			continue
		}
		if i-start >= shortest {
			found = append(found, text[start:i])
		}
		start = i + 1
	}
	return found
}

var dumpLine = regexp.MustCompile(`[0-9a-f]{8}  ((?:[0-9a-f]{2} {1,2}){1,16})`)

// undump reads the output of hex.Dump, in which client-go logs protobuf bodies.
func undump(text []byte) []byte {
	if !bytes.Contains(text, []byte("00000000  ")) {
		return nil
	}
	var out []byte
	for _, line := range dumpLine.FindAllSubmatch(text, -1) {
		out, _ = hex.AppendDecode(out, bytes.ReplaceAll(line[1], []byte(" "), nil))
	}
	return out
}

func inflate(text []byte) []byte {
	var out []byte
	for {
		start := bytes.Index(text, []byte{0x1f, 0x8b, 0x08})
		if start < 0 {
			return out
		}
		if r, err := gzip.NewReader(bytes.NewReader(text[start:])); err == nil {
			// A log may cut a value short, and the part before the cut counts.
			content, _ := io.ReadAll(io.LimitReader(r, 8<<20))
			out = append(out, content...)
		}
		text = text[start+1:]
	}
}

func encode64(data []byte) string { return base64.StdEncoding.EncodeToString(data) }

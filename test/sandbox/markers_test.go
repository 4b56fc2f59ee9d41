package sandbox

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
)

const testMarker = "marker-test-ABCDEFGH2345"

func TestAMarkerIsFoundUnderEveryEncodingAtEveryAlignment(t *testing.T) {
	encodings := map[string]func(string) string{
		"plain":           func(s string) string { return s },
		"base64":          func(s string) string { return encode64([]byte(s)) },
		"base64 for URLs": func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte("\xfb\xff\xfe" + s)) },
		"hex":             func(s string) string { return hex.EncodeToString([]byte(s)) },
		"upper-case hex":  func(s string) string { return fmt.Sprintf("%X", s) },
		"hex dump":        func(s string) string { return hex.Dump([]byte(s)) },
		"quoted hex dump": func(s string) string { return strconv.Quote(hex.Dump([]byte(s))) },
		"a derived Secret in a hex dump of JSON": func(s string) string {
			b := &node.Bundle{Name: "registry"}
			b.Add(node.FileRecord, "config.json", `{"auth": "`+encode64([]byte("user:"+s))+`"}`)
			return hex.Dump([]byte(`{"data": "` + encode64(node.Pack("x.gz.b64", b.Encode())) + `"}`))
		},
	}
	for name, encode := range encodings {
		for before := range 4 {
			// Digits right in front of an encoded value shift it within its run.
			for _, glued := range []string{" ", "a", "ab", "abc"} {
				text := func(secret string) []byte {
					return []byte("log" + glued + encode(strings.Repeat("x", before)+secret+"tail") + " end")
				}
				if len(findMarkers(text(testMarker), []string{testMarker})) != 1 {
					t.Errorf("%s, after %d bytes and %q: not found", name, before, glued)
				}
				if found := findMarkers(text("marker-test-ABCDEFGH2346"), []string{testMarker}); found != nil {
					t.Errorf("%s: found %v in a text that holds another value", name, found)
				}
			}
		}
	}
}

func TestASearchNamesTheLineOfALeakInALargeFile(t *testing.T) {
	filler := strings.Repeat("an ordinary line of a log, with nothing to hide\n", 30000)
	path := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(path, []byte(filler+encode64([]byte(testMarker))+"\n"+filler), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := searchFile(path, []string{"marker-absent", testMarker}); err == nil || err.Error() != path+`:30001 holds the secret "`+testMarker+`"` {
		t.Errorf("got %v", err)
	}
}

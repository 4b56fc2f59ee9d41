package problem

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestTextFromAWorkloadClusterIsScrubbed(t *testing.T) {
	for text, want := range map[string]string{
		`Get "https://blobs.example.com/a?se=1&sig=s3cret%3D": EOF`:        `Get "https://blobs.example.com/a?[removed]": EOF`,
		"GET https://r.example.com/token?account=me: 401 Unauthorized":     "GET https://r.example.com/token?[removed]: 401 Unauthorized",
		"proxyconnect http://me:s3c@ret@proxy.example.com:3128 failed":     "proxyconnect http://[removed]@proxy.example.com:3128 failed",
		"sent Authorization: Basic bWU6cw==, got 401":                      "sent Authorization: Basic [removed], got 401",
		"bad header Bearer s3cret":                                         "bad header Bearer [removed]",
		`body {"access_token": "s3 cret", "expires": 1}`:                   `body {"access_token": [removed], "expires": 1}`,
		"form password=s3cret&user=me":                                     "form password=[removed]&user=me",
		"rejected eyJhbGciOi.eyJzdWIi.c2ln here":                           "rejected [removed] here",
		"key " + strings.Repeat("Ab1", 20):                                 "key [removed]",
		"\x1b[2Jone\r\ntwo\u202e":                                          "[2Jone two",
		"authorization failed: no basic auth credentials":                  "authorization failed: no basic auth credentials",
		"failed to fetch oauth token: unexpected status: 401 Unauthorized": "failed to fetch oauth token: unexpected status: 401 Unauthorized",
	} {
		if got := Scrub(text); got != want {
			t.Errorf("%q\nbecame %q\n  want %q", text, got, want)
		}
	}
	if got := Scrub("first " + strings.Repeat("word ", 500) + "last"); !strings.HasPrefix(got, "first") || !strings.HasSuffix(got, "last") {
		t.Errorf("a long text lost an end: %q", got)
	}
}

func FuzzScrub(f *testing.F) {
	f.Add(strings.Repeat("é\xff ", 9000))
	f.Add("https://a:b@c/?d\n\x00")
	f.Fuzz(func(t *testing.T, text string) {
		got := Scrub(text)
		if !utf8.ValidString(got) || utf8.RuneCountInString(got) > maxDetail || strings.ContainsFunc(got, unicode.IsControl) {
			t.Errorf("got %q", got)
		}
	})
}

package problem

import (
	"regexp"
	"strings"
	"unicode"
)

const (
	// MaxInput bounds the work that a workload cluster's text can cause.
	MaxInput = 8 << 10
	// maxDetail is the most that is kept of it, in characters.
	maxDetail = 400
)

var secrets = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	// A redirect to a blob store is signed in its query.
	{regexp.MustCompile(`(://[^\s"?]*)\?[^\s"]*[^\s":]`), "$1?[removed]"},
	{regexp.MustCompile(`://[^\s/"]*@`), "://[removed]@"},
	{regexp.MustCompile(`(?i)(authorization["']?\s*[:=]\s*["'\[]*\s*(?:basic|bearer)|\bbearer) +[^\s"',]+`), "$1 [removed]"},
	{regexp.MustCompile(`\bBasic +[A-Za-z0-9+/]{8,}=*`), "Basic [removed]"},
	{regexp.MustCompile(`(?i)((?:token|password|passwd|secret|signature|\bsig|credential|\bauth|key)(?:=|\\?["']\s*:\s*))(\\?"[^"]*"?|[^\s&,;]+)`), "$1[removed]"},
	{regexp.MustCompile(`(?i)\b(password|passwd): *\S+`), "$1: [removed]"},
	{regexp.MustCompile(`\beyJ[\w-]+(\.[\w-]*)*`), "[removed]"},
	{regexp.MustCompile(`[A-Za-z0-9+_=-]{40,}`), "[removed]"},
}

// Scrub makes text from a workload cluster fit to show: one short line, without terminal escapes,
// tokens or signed URLs.
func Scrub(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text[:min(len(text), MaxInput)])
	for _, s := range secrets {
		text = s.pattern.ReplaceAllString(text, s.replacement)
	}
	line := []rune(strings.Join(strings.Fields(text), " "))
	if len(line) <= maxDetail {
		return string(line)
	}
	// containerd puts the cause last.
	const head, gap = maxDetail / 4, " ... "
	return string(line[:head]) + gap + string(line[len(line)-(maxDetail-head-len(gap)):])
}

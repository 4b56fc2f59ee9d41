package openstack

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// gcfgEscaper knows all the escapes that gcfg has. strconv.Quote would write others, which gcfg rejects.
var gcfgEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`)

// writable reports whether gcfg would read the value back as it is.
func writable(value string) bool {
	return utf8.ValidString(value) && !strings.ContainsAny(value, "\r\x00")
}

// gcfgFile encodes the syntax of gopkg.in/gcfg.v1, which has no encoder of its own. Values must be writable.
type gcfgFile struct {
	text []byte
	// header waits for the section's first key, so that an empty section is left out.
	header string
}

func (f *gcfgFile) section(name string) { f.header = "\n[" + name + "]\n" }

// subsection is written even if it stays empty, because its name alone has a meaning.
func (f *gcfgFile) subsection(section, name string) {
	f.header = ""
	f.text = fmt.Appendf(f.text, "\n[%s \"%s\"]\n", section, gcfgEscaper.Replace(name))
}

func (f *gcfgFile) line(key, encoded string) {
	f.text = fmt.Appendf(f.text, "%s%s = %s\n", f.header, key, encoded)
	f.header = ""
}

// setText writes the key once for each value that is not empty. Without the quotes, # and ; would start a comment.
func setText[T ~string](f *gcfgFile, key string, values ...T) {
	for _, value := range values {
		if value != "" {
			f.line(key, `"`+gcfgEscaper.Replace(string(value))+`"`)
		}
	}
}

func setValue[T bool | int32](f *gcfgFile, key string, value *T) {
	if value != nil {
		f.line(key, fmt.Sprint(*value))
	}
}

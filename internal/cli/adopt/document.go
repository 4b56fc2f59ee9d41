package adopt

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
)

const nullTag = "!!null"

// document is the text of one YAML document, its parsed form, and the edits to make to the text.
type document struct {
	root  *yaml.Node
	lines []string
	// text is the lines joined, and masked is the same with the placeholders blanked. Offsets fit both.
	text, masked string
	starts       []int
	newline      string
	// unended says that the last line had no ending. It gets one while it is edited.
	unended bool
	edits   []edit
}

type edit struct {
	from, to int
	text     string
}

// The parser counts these as line breaks, and editors do not.
var otherBreaks = strings.NewReplacer("\u0085", "\u00b7", "\u2028", "\u2022", "\u2029", "\u2022")

// mask keeps the length in bytes and in characters, so that the parser's positions fit the original.
func mask(text string) string {
	return manifest.Placeholder.ReplaceAllStringFunc(otherBreaks.Replace(text), func(placeholder string) string {
		return strings.Map(func(r rune) rune {
			if r < utf8.RuneSelf {
				return 'x'
			}
			return r
		}, placeholder)
	})
}

// source is what the parser reads.
func source(lines []string) string {
	var text strings.Builder
	for _, part := range manifest.Documents(lines) {
		text.WriteString(part.Text)
	}
	return mask(text.String())
}

func parse(lines []string) (*document, error) {
	d := &document{root: &yaml.Node{}, lines: slices.Clone(lines), newline: "\n"}
	if err := yaml.Unmarshal([]byte(source(lines)), d.root); err != nil {
		return nil, err
	}
	d.newline = cmp.Or(ending(lines[0]), d.newline)
	if last := &d.lines[len(lines)-1]; ending(*last) == "" {
		*last, d.unended = *last+d.newline, true
	}
	d.starts = []int{0}
	for i, line := range d.lines {
		d.starts = append(d.starts, d.starts[i]+len(line))
	}
	d.text = strings.Join(d.lines, "")
	d.masked = mask(d.text)
	return d, nil
}

func ending(line string) string { return line[len(strings.TrimRight(line, "\r\n")):] }

func (d *document) replace(from, to int, text string) {
	d.edits = append(d.edits, edit{from, to, text})
}

// apply returns the edited lines. Insertions at one place keep the order in which they were made.
func (d *document) apply() ([]string, error) {
	slices.SortStableFunc(d.edits, func(a, b edit) int { return cmp.Compare(a.from, b.from) })
	var (
		out []byte
		at  int
	)
	for _, e := range d.edits {
		out = append(append(out, d.text[at:max(at, e.from)]...), e.text...)
		at = max(at, e.to)
	}
	lines, err := manifest.File{Data: append(out, d.text[at:]...)}.Lines()
	if err == nil && d.unended {
		lines[len(lines)-1] = strings.TrimRight(lines[len(lines)-1], "\r\n")
	}
	return lines, err
}

// offset is where a node starts in the text.
func (d *document) offset(n *yaml.Node) int {
	line := d.lines[n.Line-1]
	rest := strings.TrimLeft(line, "\ufeff")
	for range n.Column - 1 {
		_, size := utf8.DecodeRuneInString(rest)
		rest = rest[size:]
	}
	return d.starts[n.Line-1] + len(line) - len(rest)
}

// original returns a short scalar with its placeholders.
func (d *document) original(n *yaml.Node) string {
	if n == nil {
		return "with no name"
	}
	from := d.offset(n)
	if at := strings.Index(d.masked[from:d.starts[n.Line]], n.Value); at >= 0 {
		return d.text[from+at:][:len(n.Value)]
	}
	return n.Value
}

// entry returns a key of a mapping and its value, or nils.
func entry(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	if !isMapping(mapping) {
		return nil, nil
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == name {
			return pair[0], pair[1]
		}
	}
	return nil, nil
}

func get(n *yaml.Node, path ...string) *yaml.Node {
	for _, name := range path {
		_, n = entry(n, name)
	}
	return n
}

// inherits reports whether a mapping has the key through "<<".
func inherits(mapping *yaml.Node, key string) bool {
	var fields map[string]any
	return mapping.Decode(&fields) == nil && fields[key] != nil
}

func isMapping(n *yaml.Node) bool {
	return n != nil && n.Kind == yaml.MappingNode && len(n.Content) > 0
}

func isFlow(n *yaml.Node) bool { return n.Style&yaml.FlowStyle != 0 }

func items(list *yaml.Node) []*yaml.Node {
	if list == nil || list.Kind != yaml.SequenceNode {
		return nil
	}
	return list.Content
}

func text(n *yaml.Node) string {
	if n == nil {
		return ""
	}
	return n.Value
}

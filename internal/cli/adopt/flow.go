package adopt

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// flow writes an item as JSON, which is valid in brackets whether the file is JSON or YAML.
func (i item) flow() string {
	fields := make([]string, len(i))
	for n, f := range i {
		fields[n] = fmt.Sprintf("%q: %q", f.key, f.value)
		if f.nested != nil {
			fields[n] = fmt.Sprintf("%q: %s", f.key, f.nested.flow())
		}
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

// addInFlow writes a list that it makes with a space inside the bracket, and fills an empty one with
// none. That is how removeInFlow knows whether the key was there before.
func (d *document) addInFlow(parent *yaml.Node, name string, i item) {
	switch _, list := entry(parent, name); {
	case list == nil:
		first := d.offset(parent.Content[0])
		space := d.text[len(strings.TrimRight(d.text[:first], " \t\r\n")):first]
		d.replace(first, first, fmt.Sprintf("%q: [ %s ],%s", name, i.flow(), space))
	case list.Tag == nullTag:
		d.replace(d.offset(list), d.offset(list)+len(list.Value), "["+i.flow()+"]")
	case len(list.Content) == 0:
		d.replace(d.open(list)+1, d.open(list)+1, i.flow())
	default:
		end := d.flowEnd(list.Content[len(list.Content)-1])
		d.replace(end, end, ", "+i.flow())
	}
}

func (d *document) removeInFlow(parent *yaml.Node, name string, at int) {
	key, list := entry(parent, name)
	entry := list.Content[at]
	switch next := slices.Index(parent.Content, key) + 2; {
	case at > 0:
		d.replace(d.flowEnd(list.Content[at-1]), d.flowEnd(entry), "")
	case len(list.Content) > 1:
		d.replace(d.offset(entry), d.offset(list.Content[1]), "")
	case d.offset(entry) == d.open(list)+1:
		d.replace(d.offset(entry), d.flowEnd(entry), "")
	case !isFlow(parent):
		d.removeKeyLines(parent, key, d.entryEnd(key, list))
	case next < len(parent.Content):
		d.replace(d.offset(key), d.offset(parent.Content[next]), "")
	default:
		d.replace(max(strings.LastIndex(d.masked[:d.offset(key)], ","), 0), d.flowEnd(list), "")
	}
}

func (d *document) moveLastInFlow(list *yaml.Node, at int) {
	entry, end := list.Content[at], d.flowEnd(list.Content[len(list.Content)-1])
	d.replace(d.offset(entry), d.offset(list.Content[at+1]), "")
	d.replace(end, end, ", "+d.text[d.offset(entry):d.flowEnd(entry)])
}

// open is the offset of a node's opening bracket, which an anchor may precede.
func (d *document) open(n *yaml.Node) int {
	return d.offset(n) + max(strings.IndexAny(d.masked[d.offset(n):], "[{"), 0)
}

// flowEnd is the offset after a node's closing bracket.
func (d *document) flowEnd(n *yaml.Node) int {
	text, depth := d.masked, 0
	// A quote opens a string only where a value can start.
	previous := byte('[')
	for at := d.open(n); at < len(text); at++ {
		c := text[at]
		switch {
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			if depth--; depth == 0 {
				return at + 1
			}
		case c == '#' && isSpace(text[at-1]):
			at += strings.IndexAny(text[at:], "\r\n")
			continue
		case (c == '"' || c == '\'') && strings.IndexByte("[{,:'", previous) >= 0:
			for at++; at < len(text) && text[at] != c; at++ {
				if c == '"' && text[at] == '\\' {
					at++
				}
			}
		}
		if !isSpace(c) {
			previous = c
		}
	}
	return len(text)
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

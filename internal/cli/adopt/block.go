package adopt

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
)

// wasEmpty marks an entry that was put under a key with no value, so that removing it leaves the key.
// The word that stood for no value, if any, follows it.
const wasEmpty = " # the list was empty"

// item is an entry of a list, with its keys in order.
type item []struct {
	key, value string
	nested     item
}

// style is how a file indents: a mapping under a key, a dash under a key, and an entry after its dash.
type style struct{ step, dash, gap int }

func styleOf(d *document, class *yaml.Node) style {
	s := style{step: 2, gap: 2}
	if key, spec := entry(class, "spec"); !isFlow(spec) {
		s.step = spec.Content[0].Column - key.Column
	}
	for _, path := range [][]string{{"spec", patchesKey}, {"spec", "workers", "machineDeployments"}, {"spec", "workers", "machinePools"}, {"spec", "variables"}} {
		key, list := entry(get(class, path[:len(path)-1]...), path[len(path)-1])
		if first := items(list); len(first) > 0 && !isFlow(list) {
			line, column := d.dash(first[0])
			s.dash = column - (key.Column - 1)
			if first[0].Line-1 == line {
				s.gap = max(first[0].Column-1-column, 2)
			}
			break
		}
	}
	return s
}

func (i item) block(column int, s style) []string {
	var lines []string
	for _, f := range i {
		lines = append(lines, strings.TrimRight(strings.Repeat(" ", column)+f.key+": "+f.value, " "))
		lines = append(lines, f.nested.block(column+s.step, s)...)
	}
	return lines
}

func (i item) afterDash(column int, s style) []string {
	lines := i.block(column+s.gap, s)
	lines[0] = lines[0][:column] + "-" + lines[0][column+1:]
	return lines
}

// add makes an item the last of the list under a key, which may be missing or have no value.
func (d *document) add(parent *yaml.Node, name string, i item, s style) {
	key, list := entry(parent, name)
	switch {
	case isFlow(parent), list != nil && isFlow(list):
		d.addInFlow(parent, name, i)
	case key == nil:
		key = parent.Content[len(parent.Content)-2]
		column := key.Column - 1
		header := strings.Repeat(" ", column) + name + ":"
		d.insertLines(d.entryEnd(key, parent), slices.Insert(i.afterDash(column+s.dash, s), 0, header))
	case list.Tag == nullTag:
		lines := i.afterDash(key.Column-1+s.dash, s)
		lines[0] += wasEmpty
		if list.Value != "" {
			lines[0] += ": " + list.Value
			d.replace(d.offset(list)-1, d.offset(list)+len(list.Value), "")
		}
		d.insertLines(d.entryEnd(key, list), lines)
	default:
		last := list.Content[len(list.Content)-1]
		_, column := d.dash(last)
		_, end := d.itemLines(last)
		d.insertLines(end, i.afterDash(column, s))
	}
}

// remove takes an entry out of the list under a key, and the key too if add would have made it.
func (d *document) remove(parent *yaml.Node, name string, at int) {
	key, list := entry(parent, name)
	if isFlow(list) {
		d.removeInFlow(parent, name, at)
		return
	}
	start, end := d.itemLines(list.Content[at])
	_, word, marked := strings.Cut(manifest.Bare(d.lines[start]), wasEmpty)
	switch {
	case len(list.Content) > 1:
	case !marked:
		d.removeKeyLines(parent, key, key.Line)
	case word != "":
		colon := d.offset(key) + strings.Index(d.text[d.offset(key):], ":") + 1
		d.replace(colon, colon, strings.TrimPrefix(word, ":"))
	}
	d.replace(d.starts[start], d.starts[end], "")
}

// removeKeyLines removes a key's lines up to the line of index end. A key that shares its line with
// a dash hands the dash to the key after it.
func (d *document) removeKeyLines(parent, key *yaml.Node, end int) {
	if indent, _ := d.indent(key.Line - 1); indent == key.Column-1 || len(parent.Content) == 2 {
		d.replace(d.starts[key.Line-1], d.starts[end], "")
		return
	}
	d.replace(d.offset(key), d.offset(parent.Content[2]), "")
}

// moveLast moves an entry, with the comments right above it, to the end of its list.
func (d *document) moveLast(list *yaml.Node, at int) {
	if isFlow(list) {
		d.moveLastInFlow(list, at)
		return
	}
	start, end := d.itemLines(list.Content[at])
	_, column := d.dash(list.Content[at])
	for {
		if indent, content := d.indent(start - 1); indent != column || !strings.HasPrefix(content, "#") {
			break
		}
		start--
	}
	_, last := d.itemLines(list.Content[len(list.Content)-1])
	d.replace(d.starts[start], d.starts[end], "")
	d.replace(d.starts[last], d.starts[last], d.text[d.starts[start]:d.starts[end]])
}

func (d *document) insertLines(before int, lines []string) {
	d.replace(d.starts[before], d.starts[before], strings.Join(lines, d.newline)+d.newline)
}

func (d *document) indent(line int) (int, string) {
	bare := manifest.Bare(d.lines[line])
	return len(bare) - len(strings.TrimLeft(bare, " ")), strings.TrimSpace(bare)
}

func startsWithDash(content string) bool {
	return content == "-" || strings.HasPrefix(content, "- ") || strings.HasPrefix(content, "-\t")
}

// dash returns the line and the column, both from 0, of the dash before an entry of a list.
func (d *document) dash(entry *yaml.Node) (line, column int) {
	for line = entry.Line - 1; line > 0; line-- {
		if indent, content := d.indent(line); startsWithDash(content) {
			return line, indent
		}
	}
	return 0, 0
}

// itemLines returns the index of the first line of an entry of a list, and of the line after its last.
func (d *document) itemLines(entry *yaml.Node) (start, end int) {
	start, column := d.dash(entry)
	return start, d.blockEnd(start, column, false, entry)
}

// entryEnd returns the index of the line after a key's value, which ends as the node last does.
func (d *document) entryEnd(key, last *yaml.Node) int {
	return d.blockEnd(key.Line-1, key.Column-1, true, last)
}

// blockEnd goes by indentation, because the parser tells only where nodes start. Blank lines and
// comments that are no deeper than the column belong to whatever comes next.
func (d *document) blockEnd(start, column int, listMayFollow bool, last *yaml.Node) int {
	end := start + 1
	for line := end; line < len(d.lines); line++ {
		indent, content := d.indent(line)
		switch {
		case content == "":
			if end == line && keepsBlankLines(last) {
				end++
			}
		case indent > column, indent == column && (listMayFollow && startsWithDash(content) || content[0] == ']' || content[0] == '}'):
			end = line + 1
		case content[0] != '#':
			return end
		}
	}
	return end
}

// keepsBlankLines reports whether a node ends in a block scalar whose value holds the blank lines after it.
func keepsBlankLines(n *yaml.Node) bool {
	for len(n.Content) > 0 {
		n = n.Content[len(n.Content)-1]
	}
	tail := n.Value[len(strings.TrimRight(n.Value, " \t\n")):]
	return n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 && strings.Contains(strings.TrimSuffix(tail, "\n"), "\n")
}

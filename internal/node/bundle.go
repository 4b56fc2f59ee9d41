// Package node holds what a node receives: the installers, and the bundles of data that they apply.
//
// Go renders all content. An installer is the same for every node of an operating system.
package node

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
)

// The first line of a bundle is the magic word, the format's version and the bundle's name.
const (
	bundleMagic   = "latchkey-bundle"
	bundleVersion = "1"
	bundleEnd     = "end"
	emptyField    = "-"
)

// Bundle is the data of one feature for the nodes of one pool.
//
// On a node it is lines of text that sh and PowerShell 5.1 can both split: a record's kind, then its
// fields in base64. The last line is "end", so that a bundle that was cut short is not applied.
type Bundle struct {
	// Name is the name of the Part that it was built for.
	Name    string
	Records []Record

	// Previews are the files that "latchkey render --file" prints, by that name. They do not reach the node.
	Previews map[string]Preview
	// Notes are what the user should know although the bundle works. They do not reach the node.
	Notes []string
}

// Record is one instruction to an installer.
type Record struct {
	Kind   string
	Fields []string
}

// Preview is one generated file, for a person to read.
type Preview struct {
	Content []byte
	// Masked is the same file with every secret value replaced by Mask.
	Masked []byte
}

// Mask stands for a secret value in a Preview.
const Mask = "********"

// FileRecord writes a file that only the administrator can read. Fields: path, content.
const FileRecord = "file"

// Add appends a record.
func (b *Bundle) Add(kind string, fields ...string) {
	b.Records = append(b.Records, Record{Kind: kind, Fields: fields})
}

// Encode returns the bundle as a node receives it.
func (b *Bundle) Encode() []byte {
	out := fmt.Appendf(nil, "%s %s %s\n", bundleMagic, bundleVersion, b.Name)
	for _, r := range b.Records {
		out = append(out, r.Kind...)
		for _, f := range r.Fields {
			out = append(out, ' ')
			if f == "" {
				out = append(out, emptyField...)
			}
			out = base64.StdEncoding.AppendEncode(out, []byte(f))
		}
		out = append(out, '\n')
	}
	return append(out, bundleEnd+"\n"...)
}

// ParseBundle reads what Encode wrote.
func ParseBundle(data []byte) (*Bundle, error) {
	lines := strings.Split(string(bytes.TrimSuffix(data, []byte("\n"))), "\n")
	name, ok := strings.CutPrefix(lines[0], bundleMagic+" "+bundleVersion+" ")
	if !ok {
		return nil, errors.New("not a Latchkey bundle of format " + bundleVersion)
	}
	if lines[len(lines)-1] != bundleEnd {
		return nil, fmt.Errorf("the bundle %q is cut short", name)
	}
	b := &Bundle{Name: name}
	for i, line := range lines[1 : len(lines)-1] {
		words := strings.Split(line, " ")
		fields := make([]string, len(words)-1)
		for j, word := range words[1:] {
			if word == emptyField {
				continue
			}
			field, err := base64.StdEncoding.DecodeString(word)
			if err != nil {
				return nil, fmt.Errorf("line %d of the bundle %q is not base64", i+2, name)
			}
			fields[j] = string(field)
		}
		b.Add(words[0], fields...)
	}
	return b, nil
}

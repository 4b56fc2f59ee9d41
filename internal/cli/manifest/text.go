package manifest

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

const byteOrderMark = "\ufeff"

// encoding tells UTF-16, which Windows PowerShell's ">" writes, by its mark or by its first character.
func (f File) encoding() encoding.Encoding {
	switch d := f.Data; {
	case len(d) < 2:
		return encoding.Nop
	case d[0] == 0xff && d[1] == 0xfe, d[0] != 0 && d[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case d[0] == 0xfe && d[1] == 0xff, d[0] == 0 && d[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return encoding.Nop
}

// Lines returns the file as lines of UTF-8, each with its own line ending and any byte order mark.
func (f File) Lines() ([]string, error) {
	data, err := f.decoded()
	if err != nil {
		return nil, err
	}
	// The lines share one string, since a large file has millions.
	text := string(data)
	lines := make([]string, 0, strings.Count(text, "\n")+1)
	for text != "" {
		end := strings.IndexAny(text, "\r\n") + 1
		switch {
		case end == 0:
			end = len(text)
		case strings.HasPrefix(text[end-1:], "\r\n"):
			end++
		}
		if line := text[:end]; !utf8.ValidString(line) || strings.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("%s:%d: the text is neither UTF-8 nor UTF-16. Save the file as UTF-8", f.Name, len(lines)+1)
		}
		lines, text = append(lines, text[:end]), text[end:]
	}
	return lines, nil
}

func (f File) decoded() ([]byte, error) {
	if f.encoding() == encoding.Nop {
		return f.Data, nil
	}
	data, err := f.encoding().NewDecoder().Bytes(f.Data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	return data, nil
}

// Encode undoes Lines: it returns the lines in the encoding that the file has.
func (f File) Encode(lines []string) ([]byte, error) {
	return f.encoding().NewEncoder().Bytes([]byte(strings.Join(lines, "")))
}

// Bare returns a line without its ending and without a byte order mark, which any line may have once
// files have been joined.
func Bare(line string) string {
	return strings.TrimRight(strings.TrimLeft(line, byteOrderMark), "\r\n")
}

// Document is one document of a YAML stream.
type Document struct {
	// Start is the index of its first line in the file.
	Start int
	// Text has plain line endings, and blanks in place of the document's markers.
	Text string
}

// Documents splits a stream. YAML allows the markers nowhere else at the start of a line.
func Documents(lines []string) []Document {
	var (
		documents     []Document
		text          strings.Builder
		start, offset int
	)
	// All documents share one buffer, because growing one to the size of a long List would take several times that.
	size := 0
	for _, line := range lines {
		size += len(line)
	}
	text.Grow(size)
	for i, line := range lines {
		bare := Bare(line)
		switch {
		case isMarker(bare):
			documents = append(documents, Document{start, text.String()[offset:]})
			start, offset, bare = i, text.Len(), "   "+strings.Replace(bare[3:], "\t", " ", 1)
		case strings.HasPrefix(bare, "%YAML "):
			bare = ""
		}
		text.WriteString(bare)
		if strings.HasSuffix(line, "\n") || strings.HasSuffix(line, "\r") {
			text.WriteByte('\n')
		}
	}
	return append(documents, Document{start, text.String()[offset:]})
}

func isMarker(line string) bool {
	return (strings.HasPrefix(line, "---") || strings.HasPrefix(line, "...")) &&
		(len(line) == 3 || line[3] == ' ' || line[3] == '\t')
}

package topology

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// stamp lists what the edits added, as "path=checksum" words.
//
// ValidateTopology sees only the last patch's variables, so it cannot work out what should be there.
// The stamp tells it. It lives in the template's own annotations, which survive a patch that replaces
// the spec and whose change replaces no machine.
func (w *patchWriter) stamp(edits []edit) string {
	words := w.words[:0]
	for _, e := range edits {
		if e.mark == "" {
			continue
		}
		separator := byte(' ')
		for _, step := range e.path {
			words, separator = append(append(words, separator), step...), '/'
		}
		words = append(words, '=')
		// The mark goes through the buffer, which spares a copy of it on the heap.
		end := len(words)
		words = append(words, e.mark...)
		words = appendChecksum(words[:end], words[end:])
	}
	w.words = words
	return strings.TrimPrefix(string(words), " ")
}

func appendChecksum(to, mark []byte) []byte {
	return strconv.AppendUint(to, uint64(crc32.ChecksumIEEE(mark)), 16)
}

// CheckStamp refuses a template that has lost something that Latchkey added to it.
func (o *Object) CheckStamp() error {
	var (
		scanned string
		present []string
	)
	for word := range strings.FieldsSeq(o.Annotation(v1alpha1.PatchedAnnotation)) {
		path, want, _ := strings.Cut(word, "=")
		if path != scanned {
			scanned, present = path, present[:0]
			o.Get(strings.Split(path, "/")...).EachString(func(s string) { present = append(present, string(appendChecksum(nil, []byte(s)))) })
		}
		if !slices.Contains(present, want) {
			return fmt.Errorf("%s: a later patch removed what Latchkey added to %s. List the latchkey patch last in the ClusterClass's spec.patches",
				o, strings.ReplaceAll(path, "/", "."))
		}
	}
	return nil
}

package node

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/vincent-petithory/dataurl"

	"github.com/capi-latchkey/latchkey/topology"
)

// A key's ending says how its value is packed. Values are base64, so that Jinja finds nothing to
// evaluate, and compressed where the node can undo that, because user data is small.
const (
	compressed = ".gz.b64"
	plain      = ".b64"
)

// maxUnpacked bounds what Unpack inflates, since anyone who can edit a derived Secret chooses its input.
const maxUnpacked = 8 << 20

// A gzip writer allocates most of a megabyte, and a fleet's rotation packs thousands of bundles.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

func packingOf(p *topology.Pool) string {
	if p.Bootstrap != nil && p.Bootstrap.Ignition() {
		return plain
	}
	return compressed
}

// Ignition cannot decompress a file, so a bundle is a line that the installer unwraps: these words, and then
// the gzip of the bundle. That is in base64's alphabet for URLs, since Ignition holds a file as one.
const wrappedPrefix = "latchkey-wrapped 1 "

// Pack returns content as the derived Secret keeps it under that key.
func Pack(key string, content []byte) []byte {
	if strings.HasSuffix(key, compressed) {
		content = deflate(content)
	} else if bytes.HasPrefix(content, []byte(bundleMagic+" ")) {
		content = append(base64.URLEncoding.AppendEncode([]byte(wrappedPrefix), deflate(content)), '\n')
	}
	return base64.StdEncoding.AppendEncode(nil, content)
}

// Unpack undoes Pack.
func Unpack(key string, value []byte) ([]byte, error) {
	content, err := base64.StdEncoding.AppendDecode(nil, value)
	if err == nil && strings.HasSuffix(key, compressed) {
		content, err = inflate(content)
	} else if err == nil {
		content, err = Unwrap(content)
	}
	if err != nil {
		return nil, fmt.Errorf("key %s: %w", key, err)
	}
	return content, nil
}

// Unwrap returns the bundle in a file that Ignition has written, and any other file as it is.
func Unwrap(file []byte) ([]byte, error) {
	text, ok := bytes.CutPrefix(file, []byte(wrappedPrefix))
	if !ok {
		return file, nil
	}
	packed, err := base64.URLEncoding.AppendDecode(nil, text)
	if err != nil {
		return nil, err
	}
	return inflate(packed)
}

// UserDataSize returns how many bytes of a machine's user data the value of a key takes.
func UserDataSize(key string, value []byte) int {
	if strings.HasSuffix(key, compressed) {
		return len(value)
	}
	// Pack has encoded it.
	content, _ := base64.StdEncoding.AppendDecode(nil, value)
	return len(dataurl.Escape(content))
}

func deflate(content []byte) []byte {
	var buffer bytes.Buffer
	w := compressors.Get().(*gzip.Writer)
	defer compressors.Put(w)
	w.Reset(&buffer)
	// Writes to a bytes.Buffer cannot fail.
	_, _ = w.Write(content)
	_ = w.Close()
	return buffer.Bytes()
}

func inflate(packed []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(io.LimitReader(r, maxUnpacked+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxUnpacked {
		return nil, fmt.Errorf("it holds more than %d bytes", maxUnpacked)
	}
	return content, nil
}

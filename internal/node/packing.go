package node

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"strings"
	"sync"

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

// Pack returns content as the derived Secret keeps it under that key.
func Pack(key string, content []byte) []byte {
	if strings.HasSuffix(key, compressed) {
		var buffer bytes.Buffer
		w := compressors.Get().(*gzip.Writer)
		defer compressors.Put(w)
		w.Reset(&buffer)
		// Writes to a bytes.Buffer cannot fail.
		_, _ = w.Write(content)
		_ = w.Close()
		content = buffer.Bytes()
	}
	return base64.StdEncoding.AppendEncode(nil, content)
}

// Unpack undoes Pack.
func Unpack(key string, value []byte) ([]byte, error) {
	content, err := base64.StdEncoding.AppendDecode(nil, value)
	if err != nil {
		return nil, fmt.Errorf("key %s: %w", key, err)
	}
	if !strings.HasSuffix(key, compressed) {
		return content, nil
	}
	if content, err = inflate(content); err != nil {
		return nil, fmt.Errorf("key %s: %w", key, err)
	}
	return content, nil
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

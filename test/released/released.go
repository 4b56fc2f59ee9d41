// Package released holds what released versions of Latchkey stored, as they wrote it. Every later version
// must open all of it, so nothing in testdata is ever changed or removed.
//
// The objects are those of the sandbox's OpenStack Cluster default/demo, with one Linux and one Windows worker.
package released

import (
	"embed"
	"encoding/json"
	"path"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

// First is the commit of the first release, which has version 1 of every format.
const First = "810fdb4"

//go:embed all:testdata
var stored embed.FS

// File returns one of the first release's files.
func File(t testing.TB, name string) []byte {
	t.Helper()
	content, err := stored.ReadFile(path.Join("testdata", First, name))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// Object decodes a File of YAML or JSON.
func Object[T any](t testing.TB, name string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.Unmarshal(File(t, name), object); err != nil {
		t.Fatal(err)
	}
	return object
}

// NodeFiles are a node's files by path, before and after the installer ran with a bundle that had every kind of record.
type NodeFiles struct{ Before, After map[string]string }

// Root stands in NodeFiles for the folder below which the installer ran.
const Root = "@ROOT@"

// WantRestored fails the test unless the files are those of Before. A JSON file may be laid out differently.
func (f *NodeFiles) WantRestored(t testing.TB, files map[string]string) {
	t.Helper()
	canonical := cmp.Transformer("JSON", func(content string) []byte {
		if laidOut, err := yaml.YAMLToJSON([]byte(content)); err == nil && json.Valid([]byte(content)) {
			return laidOut
		}
		return []byte(content)
	})
	if diff := cmp.Diff(f.Before, files, canonical); diff != "" {
		t.Errorf("the node's files (-before +now):\n%s", diff)
	}
}

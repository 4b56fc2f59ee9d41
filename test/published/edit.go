package published

import (
	"fmt"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/tidwall/gjson"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/internal/cli/adopt"
	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
)

// OptIn returns a YAML stream as "latchkey adopt" prints it.
func OptIn(stream []byte) ([]byte, error) {
	result, err := adopt.File(manifest.File{Name: "published", Data: stream}, adopt.Options{})
	if err != nil {
		return nil, err
	}
	return []byte(strings.Join(result.Lines, "")), nil
}

// Edit is a change to the objects of a stream.
type Edit struct {
	// Object is a kind, or a kind, a slash and a name.
	Object string
	// Path is a JSON pointer. Parents that are missing are made, and "-" appends to a list.
	Path string
	// Value is YAML. With none the field is removed.
	Value string
}

// Variable returns the Edit that gives a Cluster one more variable.
func Variable(name, value string) Edit {
	return Edit{"Cluster", "/spec/topology/variables/-", fmt.Sprintf("{name: %s, value: %s}", name, value)}
}

// Apply returns the stream with the edits made. An edit that matches no object is an error.
func Apply(stream []byte, edits ...Edit) ([]byte, error) {
	lines, err := manifest.File{Data: stream}.Lines()
	if err != nil {
		return nil, err
	}
	var objects [][]byte
	for _, d := range manifest.Documents(lines) {
		object, err := yaml.YAMLToJSON([]byte(d.Text))
		if err != nil {
			return nil, err
		}
		if string(object) != "null" {
			objects = append(objects, object)
		}
	}
	for _, e := range edits {
		if err := e.apply(objects); err != nil {
			return nil, fmt.Errorf("%s %s: %w", e.Object, e.Path, err)
		}
	}
	var edited []byte
	for _, object := range objects {
		document, err := yaml.JSONToYAML(object)
		if err != nil {
			return nil, err
		}
		edited = append(append(edited, "---\n"...), document...)
	}
	return edited, nil
}

func (e Edit) apply(objects [][]byte) error {
	operation := fmt.Sprintf(`[{"op": "remove", "path": %q}]`, e.Path)
	if e.Value != "" {
		value, err := yaml.YAMLToJSON([]byte(e.Value))
		if err != nil {
			return err
		}
		operation = fmt.Sprintf(`[{"op": "add", "path": %q, "value": %s}]`, e.Path, value)
	}
	patch, err := jsonpatch.DecodePatch([]byte(operation))
	if err != nil {
		return err
	}
	matched := false
	for i, object := range objects {
		kind := gjson.GetBytes(object, "kind").String()
		if e.Object != kind && e.Object != kind+"/"+gjson.GetBytes(object, "metadata.name").String() {
			continue
		}
		if objects[i], err = patch.ApplyWithOptions(object, &jsonpatch.ApplyOptions{EnsurePathExistsOnAdd: true}); err != nil {
			return err
		}
		matched = true
	}
	if !matched {
		return fmt.Errorf("no object is a %s", e.Object)
	}
	return nil
}

package openstack

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxCloudsYAML = 256 << 10
	// maxNodes bounds a document with its aliases expanded. A file within maxCloudsYAML that describes
	// clouds stays far below it.
	maxNodes = 200_000
)

var errorLine = regexp.MustCompile(`^yaml: (line \d+):`)

// mapping is a YAML mapping whose values are still nodes. Decoding them would turn 0123 into 83.
type mapping map[string]*yaml.Node

// parseYAML returns the top of a document. Its errors never quote the document.
func parseYAML(text []byte) (mapping, error) {
	if len(text) > maxCloudsYAML {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d. Remove the clouds that this cluster does not use", len(text), maxCloudsYAML)
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		place := ""
		if match := errorLine.FindStringSubmatch(err.Error()); match != nil {
			place = " near " + match[1]
		}
		return nil, fmt.Errorf("it is not valid YAML%s. Check the indentation, and put the password in quotes", place)
	}
	if expandedSize(&document, map[*yaml.Node]int{}) > maxNodes {
		return nil, errors.New("its aliases expand too far. Write the entries out")
	}
	if len(document.Content) == 0 {
		return nil, nil
	}
	return mappingOf(document.Content[0]), nil
}

// expandedSize counts nodes as if aliases were copies, in time that is linear in the document.
func expandedSize(n *yaml.Node, anchors map[*yaml.Node]int) int {
	if n.Kind == yaml.AliasNode {
		if size, complete := anchors[n.Alias]; complete {
			return size
		}
		// The alias is inside the node that it names.
		return maxNodes + 1
	}
	size := 1
	for _, child := range n.Content {
		if size += expandedSize(child, anchors); size > maxNodes {
			break
		}
	}
	if n.Anchor != "" {
		anchors[n] = size
	}
	return size
}

func resolved(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// mappingOf returns nil for a node that is absent or is no mapping.
func mappingOf(n *yaml.Node) mapping {
	return foldedMappingOf(n, func(key string) string { return key })
}

// settingsOf is mappingOf for keys that OpenStack's clients know, which people spell with dashes too.
func settingsOf(n *yaml.Node) mapping {
	return foldedMappingOf(n, func(key string) string {
		return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "-", "_")
	})
}

func foldedMappingOf(n *yaml.Node, fold func(string) string) mapping {
	if n = resolved(n); n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	m := mapping{}
	m.fill(n, fold)
	return m
}

// fill adds the keys that m lacks. Of two equal keys the later one wins, as it does for CAPO, and a
// mapping's own keys win over those that it merges.
func (m mapping) fill(n *yaml.Node, fold func(string) string) {
	n = resolved(n)
	if n.Kind == yaml.SequenceNode {
		for _, item := range n.Content {
			m.fill(item, fold)
		}
		return
	}
	var merged []*yaml.Node
	for i := len(n.Content) - 2; i >= 0; i -= 2 {
		key, value := resolved(n.Content[i]), resolved(n.Content[i+1])
		if key.Tag == "!!merge" {
			merged = append(merged, value)
		} else if name := fold(key.Value); m[name] == nil {
			m[name] = value
		}
	}
	for _, value := range merged {
		m.fill(value, fold)
	}
}

// fields reads scalars from a mapping, and keeps the first fault.
type fields struct {
	mapping
	prefix string
	err    error
}

// verbatim returns a value exactly as it was typed, or "" if it is absent.
func (f *fields) verbatim(key string) string {
	n := f.mapping[key]
	if n == nil || n.Tag == "!!null" {
		return ""
	}
	var value, fault string
	switch {
	case n.Kind != yaml.ScalarNode || !strings.HasPrefix(n.Tag, "!!") || n.Decode(&value) != nil:
		fault = "is not text. Put it in quotes"
	case len(value) > maxValue:
		fault = fmt.Sprintf("has more than %d bytes. Shorten it", maxValue)
	case !writable(value):
		fault = "holds a carriage return, a NUL or invalid UTF-8, which cloud.conf cannot carry. Choose a value without it"
	default:
		return value
	}
	if f.err == nil {
		f.err = fmt.Errorf("%s%s %s", f.prefix, key, fault)
	}
	return ""
}

// text returns the first of the keys that has a value, without the space around it.
func (f *fields) text(keys ...string) string {
	for _, key := range keys {
		if value := strings.TrimSpace(f.verbatim(key)); value != "" {
			return value
		}
	}
	return ""
}

// says reports whether the key holds that truth value, in any of YAML 1.1's spellings.
func (f *fields) says(key string, want bool) bool {
	switch strings.ToLower(f.text(key)) {
	case "true", "yes", "y", "on":
		return want
	case "false", "no", "n", "off":
		return !want
	}
	return false
}

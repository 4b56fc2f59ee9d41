package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// Parse returns the objects in the files. Documents that are not Kubernetes objects are passed over,
// unless the user named a file that holds nothing else.
func Parse(files ...File) (*Set, error) {
	s := &Set{byName: map[objectKey][]*Entry{}, byKind: map[schema.GroupKind][]*Entry{}}
	for _, f := range files {
		lines, err := f.Lines()
		if err != nil {
			return nil, err
		}
		p := parser{file: f.Name, set: s}
		for _, d := range Documents(lines) {
			if err := p.document(d); err != nil {
				return nil, err
			}
		}
		if p.objects == 0 && p.others > 0 && !f.Found {
			return nil, fmt.Errorf("%s holds no Kubernetes object: nothing in it has an apiVersion and a kind", f.Name)
		}
	}
	s.sort()
	return s, nil
}

type parser struct {
	file            string
	set             *Set
	objects, others int
}

func (p *parser) document(d Document) error {
	at := Object{source: fmt.Sprintf("%s:%d", p.file, d.Start+firstContentLine(d.Text))}
	values, ok := splitJSON(d.Text)
	if !ok {
		// The YAML 1.1 reader of kubectl, so that "yes" and 0644 mean here what they will mean there.
		value, err := yaml.YAMLToJSONStrict([]byte(d.Text))
		if err != nil {
			strictErr := err
			if value, err = yaml.YAMLToJSON([]byte(d.Text)); err != nil {
				return d.SyntaxError(p.file, err)
			}
			// A strict reader also takes a key that overrides a merged one for a repeat.
			if !strings.Contains(d.Text, "<<:") {
				line, _ := errorLine(strictErr)
				at.defect = fmt.Sprintf("the key at line %d is there twice, so one of its values would be lost. Merge them, or add the --- that is missing between two objects", d.Start+line)
			}
		}
		values = []json.RawMessage{value}
	}
	for i, raw := range values {
		// The set keeps a copy of its own.
		values[i] = nil
		var value any
		repeated, err := kjson.UnmarshalStrict(raw, &value, kjson.DisallowDuplicateFields)
		if err != nil {
			return fmt.Errorf("%s: a value is out of range or nested too deeply", at.source)
		}
		if len(repeated) > 0 {
			at.defect = repeated[0].Error() + ", so one of its values would be lost. Merge them"
		}
		if err := p.value(value, at); err != nil {
			return err
		}
	}
	return nil
}

// splitJSON reads JSON values that follow one another, as jq prints them. That is not YAML.
func splitJSON(text string) (values []json.RawMessage, ok bool) {
	if text = strings.TrimSpace(text); !strings.HasPrefix(text, "{") && !strings.HasPrefix(text, "[") {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader([]byte(text)))
	for {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return values, errors.Is(err, io.EOF)
		}
		values = append(values, value)
	}
}

func (p *parser) value(value any, at Object) error {
	switch v := value.(type) {
	case nil:
	case []any:
		for _, item := range v {
			if err := p.value(item, at); err != nil {
				return err
			}
		}
	case map[string]any:
		at.Unstructured = unstructured.Unstructured{Object: v}
		return p.object(&at)
	default:
		p.others++
	}
	return nil
}

func (p *parser) object(o *Object) error {
	kind, apiVersion := o.GetKind(), o.GetAPIVersion()
	items, isList := o.Object["items"].([]any)
	switch {
	case isList && strings.HasSuffix(kind, "List"):
		for _, item := range items {
			// The API server leaves the type out of the items of a typed list.
			if fields, ok := item.(map[string]any); ok && fields["kind"] == nil && kind != "List" {
				fields["kind"], fields["apiVersion"] = strings.TrimSuffix(kind, "List"), apiVersion
			}
		}
		return p.value(items, *o)
	case isMisspelled(apiVersion, kind):
		return fmt.Errorf("%s: %q is not a kind of %q. Check the spelling and the case: Cluster or ClusterClass, of cluster.x-k8s.io", o.source, kind, apiVersion)
	case kind != "" && apiVersion != "":
		p.objects++
		return p.set.add(o)
	case kind == "Cluster", kind == "ClusterClass", strings.Contains(apiVersion, "cluster.x-k8s.io/"):
		return fmt.Errorf("%s: the object needs both an apiVersion and a kind", o.source)
	}
	p.others++
	return nil
}

// isMisspelled notices a Cluster or a class that would otherwise be passed over as another kind.
func isMisspelled(apiVersion, kind string) bool {
	const group = "cluster.x-k8s.io/"
	fold := func(s string) string { return strings.Trim(strings.ToLower(norm.NFKC.String(s)), " .") }
	if !strings.HasPrefix(fold(apiVersion), group) || fold(kind) != "cluster" && fold(kind) != "clusterclass" {
		return false
	}
	return !strings.HasPrefix(apiVersion, group) || kind != "Cluster" && kind != "ClusterClass"
}

// strayCharacter looks around a line for what pasting leaves behind and an editor does not show.
func strayCharacter(text string, near int) (cause string, number int) {
	for line := range strings.Lines(text) {
		if number++; number < near-1 || number > near+1 {
			continue
		}
		switch content := strings.TrimLeft(line, " "); {
		case strings.HasPrefix(content, "\t"):
			return "the line is indented with a tab. Use spaces", number
		case strings.HasPrefix(content, "```"):
			return "the line is a Markdown code fence. Remove it", number
		case strings.HasPrefix(content, "\u00a0"), strings.Contains(content, ":\u00a0"), strings.HasPrefix(content, "-\u00a0"):
			return "the line has a no-break space. Replace it by a plain one", number
		case strings.HasPrefix(content, "//"):
			return "a comment starts with #, and JSON has none. Remove the line", number
		}
	}
	return "", 0
}

func firstContentLine(text string) int {
	number := 1
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			break
		}
		number++
	}
	return number
}

var (
	linePattern = regexp.MustCompile(`line (\d+): `)
	// The scanner's and the parser's messages are fixed text. Every other message may quote the input.
	fixedMessage = regexp.MustCompile(`^yaml: (?:line \d+: )?((?:did not find|found|could not find|mapping values are|mapping keys are|block sequence entries are|control characters|exceeded max depth|document contains excessive)[^\n]*)$`)
)

func errorLine(err error) (int, bool) {
	match := linePattern.FindStringSubmatch(err.Error())
	if match == nil {
		return 1, false
	}
	line, err := strconv.Atoi(match[1])
	return line, err == nil
}

// SyntaxError rewrites a YAML parser's error so that it has the file's line and quotes no value.
func (d Document) SyntaxError(file string, err error) error {
	line, ok := errorLine(err)
	if !ok {
		line = firstContentLine(d.Text)
	}
	if name, at := breakingPlaceholder(d.Text); name != "" {
		return fmt.Errorf("%s:%d: %s", file, d.Start+at, Unfilled(name))
	}
	if cause, at := strayCharacter(d.Text, line); cause != "" {
		return fmt.Errorf("%s:%d: not valid YAML: %s", file, d.Start+at, cause)
	}
	cause := "a value in this document cannot be read. Quote values that start with *, &, ! or {"
	if match := fixedMessage.FindStringSubmatch(err.Error()); match != nil {
		cause = match[1] + ". Check the indentation and the quotes there"
	}
	return fmt.Errorf("%s:%d: not valid YAML: %s", file, d.Start+line, cause)
}

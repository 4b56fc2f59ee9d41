package manifest

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

// Placeholder matches clusterctl's ${NAME} and ${NAME:=default}.
var Placeholder = regexp.MustCompile(`\$\{([A-Za-z_]\w*)(?:[^{}\n]|\{[^{}\n]*\})*\}`)

// wholePlaceholder is strict enough for a Secret: no part of a real password is printed as a name.
var wholePlaceholder = regexp.MustCompile(`^\s*\$\{([A-Z][A-Z0-9_]*)(?::?[-=][^}]*)?\}\s*$`)

var pathStep = regexp.MustCompile(`\[[^]]*\]|[^.[]+`)

// helmAction matches a template action that uses what only Helm supplies.
var helmAction = regexp.MustCompile(`\{\{[^}\n]*(?:\.(?:Values|Release|Chart|Capabilities)\b|\binclude ")`)

// IsHelmTemplate reports whether the file looks like part of a chart.
func (f File) IsHelmTemplate() bool {
	data, _ := f.decoded()
	return helmAction.Match(data)
}

// Unfilled returns the sentence that names a placeholder and the fix.
func Unfilled(name string) string {
	return "the placeholder ${" + name + `} is not filled in. Pass the file through "clusterctl generate yaml --from FILE" first`
}

// breakingPlaceholder returns the placeholder that keeps a document from parsing, and its line.
func breakingPlaceholder(text string) (name string, line int) {
	parsesWith := func(kept int) bool {
		seen := 0
		filled := Placeholder.ReplaceAllStringFunc(text, func(placeholder string) string {
			if seen++; seen <= kept {
				return placeholder
			}
			return "x"
		})
		_, err := yaml.YAMLToJSON([]byte(filled))
		return err == nil
	}
	matches := Placeholder.FindAllStringSubmatchIndex(text, -1)
	if len(matches) == 0 || !parsesWith(0) || parsesWith(len(matches)) {
		return "", 0
	}
	good, bad := 0, len(matches)
	for bad-good > 1 {
		if middle := (good + bad) / 2; parsesWith(middle) {
			good = middle
		} else {
			bad = middle
		}
	}
	match := matches[good]
	// Within a word of a Secret it may be a piece of a password.
	if strings.Contains(text, "Secret") && match[0] > 0 && !strings.ContainsRune(" [{,\n", rune(text[match[0]-1])) {
		return "", 0
	}
	return text[match[2]:match[3]], 1 + strings.Count(text[:match[0]], "\n")
}

// Unfilled returns a sentence that names the placeholder in a field, or "" if there is none. A step
// of the path such as [x] selects from a list by index or by name, and with none every element counts.
func (o *Object) Unfilled(path string) string {
	pattern := Placeholder
	if o.isSecret() {
		pattern = wholePlaceholder
	}
	if name := findPlaceholder(o.Object, pathStep.FindAllString(path, -1), pattern); name != "" {
		return Unfilled(name)
	}
	return ""
}

func findPlaceholder(value any, path []string, pattern *regexp.Regexp) string {
	var children []any
	switch v := value.(type) {
	case string:
		// "$${" is how a template escapes a shell variable.
		if match := pattern.FindStringSubmatch(strings.ReplaceAll(v, "$${", "")); match != nil {
			return match[1]
		}
	case map[string]any:
		if len(path) > 0 {
			return findPlaceholder(v[strings.Trim(path[0], "[]")], path[1:], pattern)
		}
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if !holdsScripts(key) {
				children = append(children, v[key])
			}
		}
	case []any:
		children = v
		if len(path) > 0 && strings.HasPrefix(path[0], "[") {
			children, path = selectElements(v, strings.Trim(path[0], "[]")), path[1:]
		}
	}
	for _, child := range children {
		if name := findPlaceholder(child, path, pattern); name != "" {
			return name
		}
	}
	return ""
}

// holdsScripts reports whether ${NAME} in a field of that name is likely to be meant for a shell.
func holdsScripts(key string) bool {
	key = strings.ToLower(key)
	return strings.Contains(key, "command") || strings.Contains(key, "script") || key == "content" || key == "jsonpatches"
}

func selectElements(list []any, selector string) []any {
	var selected []any
	for i, element := range list {
		fields, _ := element.(map[string]any)
		if fields["name"] == selector || strconv.Itoa(i) == selector {
			selected = append(selected, element)
		}
	}
	return selected
}

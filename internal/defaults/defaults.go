// Package defaults lays a Cluster's variables over those that its class gives in the settings of Latchkey's patch.
package defaults

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/utils/lru"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/schema"
	"github.com/capi-latchkey/latchkey/topology"
)

// maxSize is the most bytes in one default.
const maxSize = 64 << 10

// Defaults holds the YAML text of each default, by the name of its variable.
type Defaults map[string]string

// Of returns the defaults among a patch's settings. A misspelled one is an error, since it may be meant as a gate.
func Of(settings map[string]string) (d Defaults, err error) {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		name, hasPrefix := strings.CutPrefix(key, v1alpha1.DefaultsPrefix)
		switch {
		case hasPrefix && topology.IsVariable(name):
			if d == nil {
				d = Defaults{}
			}
			d[name] = settings[key]
		case looksLikeDefault(key):
			err = cmp.Or(err, fmt.Errorf("the class's setting %q is not the default of a variable. Write %s and then one of %s",
				key, v1alpha1.DefaultsPrefix, strings.Join(topology.VariableNames(), ", ")))
		}
	}
	return d, err
}

func looksLikeDefault(key string) bool {
	key = strings.ToLower(strings.TrimSpace(key))
	prefix, _, _ := strings.Cut(key, ".")
	return prefix == "defaults" || prefix == "default" ||
		slices.ContainsFunc(topology.VariableNames(), func(name string) bool { return strings.HasSuffix(key, strings.ToLower(name)) })
}

// Digest changes with any default, as a Cluster's generation does with its variables. It is empty if there is none.
func (d Defaults) Digest() string {
	if len(d) == 0 {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", map[string]string(d))))
}

// Names lists the variables that have a default.
func (d Defaults) Names() []string { return slices.Sorted(maps.Keys(d)) }

type question struct{ name, text, own string }

type answer struct {
	value []byte
	err   error
}

// answers spares each hook and each reconcile the compiling of a schema's rules. A fleet asks few different questions.
var answers = lru.New(1024)

// Merge lays a Cluster's value, or a pool's, over the variable's default, field by field. The value may be empty.
// The result fits the variable's schema, and must not be changed. With no default it is the value.
func (d Defaults) Merge(ctx context.Context, name string, own []byte) ([]byte, error) {
	text, ok := d[name]
	if !ok {
		return own, nil
	}
	q := question{name, text, string(own)}
	if known, ok := answers.Get(q); ok {
		return known.(answer).value, known.(answer).err
	}
	// A verdict that is kept must not depend on one caller's deadline.
	value, err := merge(context.WithoutCancel(ctx), q)
	answers.Add(q, answer{value, err})
	return value, err
}

type fields map[string]json.RawMessage

func (f fields) isOff() bool { return string(f["enabled"]) == "false" }

func merge(ctx context.Context, q question) ([]byte, error) {
	var own fields
	if q.own != "" {
		if err := json.Unmarshal([]byte(q.own), &own); err != nil {
			return nil, fmt.Errorf("the variable %s does not match its schema: %w", q.name, err)
		}
	}
	// Whoever opts out does not use the default, be it good or bad.
	if own.isOff() {
		return []byte(q.own), nil
	}
	setting := "the class's setting " + v1alpha1.DefaultsPrefix + q.name
	merged, err := parse(q.text)
	if err != nil {
		return nil, fmt.Errorf("%s %w", setting, err)
	}
	maps.Copy(merged, own)
	value, err := json.Marshal(merged)
	if err == nil {
		err = schema.Validate(ctx, q.name, value)
	}
	switch {
	case err == nil:
		return value, nil
	case len(own) > 0:
		setting += ", with the Cluster's own fields laid over it,"
	}
	return nil, fmt.Errorf("%s is not valid: %w", setting, err)
}

func parse(text string) (parsed fields, err error) {
	if len(text) > maxSize {
		return nil, fmt.Errorf("has %d bytes, and the limit is %d. Shorten it", len(text), maxSize)
	}
	if strings.Contains(strings.TrimSpace(text), "\n---") {
		return nil, errors.New("holds more than one YAML document. Remove the line ---")
	}
	raw, err := yaml.YAMLToJSONStrict([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("is not YAML: %w", err)
	}
	if json.Unmarshal(raw, &parsed) != nil || parsed == nil {
		return nil, errors.New("does not hold the variable's fields. Write them as under value: in a Cluster, or {} for none")
	}
	return parsed, nil
}

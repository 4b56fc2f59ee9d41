package topology

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// variable is one field of v1alpha1.Variables.
type variable struct {
	index       int
	clusterWide bool
}

// variablesByName comes from the type, so that a new variable needs no line here.
var variablesByName = func() map[string]variable {
	byName := map[string]variable{}
	for field := range reflect.TypeFor[v1alpha1.Variables]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		byName[name] = variable{index: field.Index[0], clusterWide: field.Tag.Get("latchkey") == "clusterWide"}
	}
	return byName
}()

func (v variable) in(all *v1alpha1.Variables) reflect.Value {
	return reflect.ValueOf(all).Elem().Field(v.index)
}

// IsVariable reports whether a variable of that name is Latchkey's.
func IsVariable(name string) bool {
	_, ok := variablesByName[name]
	return ok
}

// VariableNames lists Latchkey's variables.
func VariableNames() []string { return slices.Sorted(maps.Keys(variablesByName)) }

// SetVariable takes one of the Cluster's variables. It ignores those that are not Latchkey's.
func (c *Cluster) SetVariable(name string, value []byte) error {
	return setVariable(&c.Variables, name, value)
}

// Override takes one of the pool's overrides, which replaces the whole variable.
func (p *Pool) Override(name string, value []byte) error {
	if variablesByName[name].clusterWide {
		return fmt.Errorf("%s overrides %s, which holds for the whole cluster. Move it to spec.topology.variables", p, name)
	}
	if err := setVariable(&p.Variables, name, value); err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	return nil
}

// setVariable leaves nil for a variable that is null or says "enabled: false", so that the rest of the
// code has one way to see that a feature is off.
func setVariable(all *v1alpha1.Variables, name string, value []byte) error {
	v, ok := variablesByName[name]
	if !ok {
		return nil
	}
	// A pool starts with the Cluster's pointer, which the decoder must not write through.
	field := v.in(all)
	field.SetZero()
	if len(value) == 0 {
		return nil
	}
	if err := json.Unmarshal(value, field.Addr().Interface()); err != nil {
		field.SetZero()
		return fmt.Errorf("the variable %s does not match its schema: %w", name, err)
	}
	if valueOf(value).Get("enabled").isFalse() {
		field.SetZero()
	}
	return nil
}

func isSet(all *v1alpha1.Variables, name string) bool {
	v, ok := variablesByName[name]
	return ok && !v.in(all).IsNil()
}

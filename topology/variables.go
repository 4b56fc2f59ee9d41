package topology

import (
	"encoding/json"
	"fmt"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// IsVariable reports whether a variable of that name is Latchkey's.
func IsVariable(name string) bool {
	switch name {
	case v1alpha1.RegistryAuthVariable, v1alpha1.ACRPullVariable, v1alpha1.PullCheckVariable,
		v1alpha1.CloudConfigVariable, v1alpha1.WindowsRuntimeVariable, v1alpha1.WindowsCalicoVariable:
		return true
	}
	return false
}

// SetVariable takes one of the Cluster's variables. It ignores those that are not Latchkey's.
func (c *Cluster) SetVariable(name string, value []byte) error {
	return setVariable(&c.Variables, name, value)
}

// Override takes one of the pool's overrides, which replaces the whole variable.
func (p *Pool) Override(name string, value []byte) error {
	if name == v1alpha1.CloudConfigVariable || name == v1alpha1.WindowsCalicoVariable {
		return fmt.Errorf("%s overrides %s, which holds for the whole cluster. Move it to spec.topology.variables", p, name)
	}
	if err := setVariable(&p.Variables, name, value); err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	return nil
}

func setVariable(v *v1alpha1.Variables, name string, value []byte) (err error) {
	switch name {
	case v1alpha1.RegistryAuthVariable:
		v.RegistryAuth, err = decodeVariable[v1alpha1.RegistryAuth](value)
	case v1alpha1.ACRPullVariable:
		v.ACRPull, err = decodeVariable[v1alpha1.ACRPull](value)
	case v1alpha1.PullCheckVariable:
		v.PullCheck, err = decodeVariable[v1alpha1.PullCheck](value)
	case v1alpha1.CloudConfigVariable:
		v.CloudConfig, err = decodeVariable[v1alpha1.CloudConfig](value)
	case v1alpha1.WindowsRuntimeVariable:
		v.WindowsRuntime, err = decodeVariable[v1alpha1.WindowsRuntime](value)
	case v1alpha1.WindowsCalicoVariable:
		v.WindowsCalico, err = decodeVariable[v1alpha1.WindowsCalico](value)
	}
	if err != nil {
		return fmt.Errorf("the variable %s does not match its schema: %w", name, err)
	}
	return nil
}

// decodeVariable returns nil for a variable that is null or says "enabled: false", so that the rest
// of the code has one way to see that a feature is off.
func decodeVariable[T any](value []byte) (*T, error) {
	if len(value) == 0 {
		return nil, nil
	}
	var decoded *T
	if err := json.Unmarshal(value, &decoded); err != nil {
		return nil, err
	}
	if valueOf(value).Get("enabled").isFalse() {
		return nil, nil
	}
	return decoded, nil
}

func isSet(v *v1alpha1.Variables, name string) bool {
	switch name {
	case v1alpha1.RegistryAuthVariable:
		return v.RegistryAuth != nil
	case v1alpha1.ACRPullVariable:
		return v.ACRPull != nil
	case v1alpha1.PullCheckVariable:
		return v.PullCheck != nil
	case v1alpha1.CloudConfigVariable:
		return v.CloudConfig != nil
	case v1alpha1.WindowsRuntimeVariable:
		return v.WindowsRuntime != nil
	case v1alpha1.WindowsCalicoVariable:
		return v.WindowsCalico != nil
	}
	return false
}

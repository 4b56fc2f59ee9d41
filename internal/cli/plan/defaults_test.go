package plan_test

import (
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/test/published"
)

func TestOnlyADefaultThatPatchesIsSaidToRollTheFleet(t *testing.T) {
	byDefault := func(value string) published.Edit {
		return published.Edit{Object: "ClusterClass", Path: "/spec/patches/1/external/settings", Value: "{defaults.registryAuth: '" + value + "'}"}
	}
	own, moved := example(t, "azure", login), example(t, "azure", noVariables, byDefault("pullSecrets: [{name: a}]"))
	override := topology("workers/machineDeployments/0/variables", "{overrides: [{name: registryAuth, value: {}}]}")
	for name, c := range map[string]struct {
		before, after []byte
		rolls         bool
	}{
		"a value moves to the class":        {own, moved, false},
		"the default names another Secret":  {moved, example(t, "azure", noVariables, byDefault("pullSecrets: [{name: b}]")), false},
		"an override is laid over the same": {own, example(t, "azure", login, override, byDefault("pullSecrets: [{name: a}]")), false},
		"a new default":                     {example(t, "azure", noVariables), moved, true},
	} {
		p, err := compare(t, c.before, c.after)
		must(t, err)
		warnings := strings.Join(p.Clusters[0].Warnings, "\n")
		if p.Disruptive != c.rolls || strings.Contains(warnings, "all of the class's Clusters at once") != c.rolls || strings.Contains(warnings, "overrides") {
			t.Errorf("%s: disruptive is %t, with the warnings %q", name, p.Disruptive, warnings)
		}
	}
}

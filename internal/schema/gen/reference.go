package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const referenceIntro = `# Variables

<!-- Generated from api/v1alpha1 by "make generate". -->

Each variable is optional and switches on one feature. Set it under ` + "`spec.topology.variables`" + ` of a Cluster.
A pool's override replaces the Cluster's whole value. A class can [give defaults](fleet.md), and those below live in Latchkey: none is written into your Cluster.
`

// reference returns the manual's page on the variables.
func reference(schemas map[string]*clusterv1.JSONSchemaProps) string {
	var page strings.Builder
	page.WriteString(referenceIntro)
	for _, name := range slices.Sorted(maps.Keys(schemas)) {
		schema := schemas[name]
		fmt.Fprintf(&page, "\n## %s\n\n%s\n", name, schema.Description)
		page.WriteString("\n| field | type | meaning |\n|---|---|---|\n")
		writeFields(&page, "", schema)
	}
	return page.String()
}

func writeFields(page *strings.Builder, prefix string, schema *clusterv1.JSONSchemaProps) {
	switch {
	case schema.Items != nil:
		writeFields(page, strings.TrimSuffix(prefix, ".")+"[].", schema.Items)
	case schema.AdditionalProperties != nil:
		writeFields(page, prefix+"NAME.", schema.AdditionalProperties)
	}
	for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
		field := schema.Properties[name]
		kind := typeOf(&field)
		if slices.Contains(schema.Required, name) {
			kind += ", required"
		}
		meaning := strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`).Replace(field.Description)
		fmt.Fprintf(page, "| `%s%s` | %s | %s |\n", prefix, name, kind, meaning)
		writeFields(page, prefix+name+".", &field)
	}
}

func typeOf(field *clusterv1.JSONSchemaProps) string {
	switch {
	case len(field.Enum) > 0:
		values := make([]string, len(field.Enum))
		for i, value := range field.Enum {
			values[i] = strings.ReplaceAll(string(value.Raw), `"`, "`")
		}
		return strings.Join(values, ", ")
	case field.Items != nil && field.MaxItems != nil:
		return fmt.Sprintf("list of up to %d: %s", *field.MaxItems, typeOf(field.Items))
	case field.Items != nil:
		return "list: " + typeOf(field.Items)
	case field.Minimum != nil && field.Maximum != nil:
		return fmt.Sprintf("%s, %d to %d", field.Type, *field.Minimum, *field.Maximum)
	default:
		return field.Type
	}
}

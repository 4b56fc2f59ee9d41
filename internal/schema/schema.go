// Package schema serves the variables' schemas, which are generated from the types in api/v1alpha1.
package schema

import (
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"

	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

//go:generate go run ./gen -controller-gen ../../.cache/bin/controller-gen -out variables -page ../../docs/variables.md

//go:embed variables/*.json
var files embed.FS

// Definitions returns every variable, sorted by name.
func Definitions() ([]clusterv1.ClusterClassVariable, error) {
	entries, err := fs.ReadDir(files, "variables")
	if err != nil {
		return nil, err
	}
	variables := make([]clusterv1.ClusterClassVariable, len(entries))
	for i, entry := range entries {
		raw, err := files.ReadFile("variables/" + entry.Name())
		if err != nil {
			return nil, err
		}
		variables[i] = clusterv1.ClusterClassVariable{Name: strings.TrimSuffix(entry.Name(), ".json"), Required: ptr.To(false)}
		if err := json.Unmarshal(raw, &variables[i].Schema.OpenAPIV3Schema); err != nil {
			return nil, fmt.Errorf("reading the schema %s: %w", entry.Name(), err)
		}
	}
	return variables, nil
}

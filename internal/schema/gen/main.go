// Command gen writes one schema file for each variable, and the manual's page on them.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"
)

func main() {
	controllerGen := flag.String("controller-gen", "controller-gen", "path of controller-gen")
	out := flag.String("out", "", "folder for the schemas")
	page := flag.String("page", "", "file for the reference")
	flag.Parse()
	if err := generate(*controllerGen, *out, *page); err != nil {
		log.Fatal(err)
	}
}

func generate(controllerGen, out, page string) error {
	schemas, err := readSchemas(controllerGen)
	if err != nil {
		return err
	}
	decoded := map[string]*clusterv1.JSONSchemaProps{}
	for name, raw := range schemas {
		// A marker that a ClusterClass cannot express must fail here, not vanish.
		decoder := json.NewDecoder(bytes.NewReader(raw))
		decoder.DisallowUnknownFields()
		var schema clusterv1.JSONSchemaProps
		if err := decoder.Decode(&schema); err != nil {
			return fmt.Errorf("the schema of %s does not fit a ClusterClass variable: %w", name, err)
		}
		unwrapDescriptions(&schema)
		decoded[name] = &schema

		var file bytes.Buffer
		encoder := json.NewEncoder(&file)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(&schema); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(out, name+".json"), file.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(page, []byte(reference(decoded)), 0o644)
}

func readSchemas(controllerGen string) (map[string]json.RawMessage, error) {
	cmd := exec.CommandContext(context.Background(), controllerGen, "crd", "paths=./gen/holder", "output:crd:stdout")
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmd, err)
	}
	var crd struct {
		Spec struct {
			Versions [1]struct {
				Schema struct {
					OpenAPIV3Schema struct {
						Properties struct {
							Spec struct{ Properties map[string]json.RawMessage }
						}
					}
				}
			}
		}
	}
	if err := yaml.Unmarshal(output, &crd); err != nil {
		return nil, err
	}
	return crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties.Spec.Properties, nil
}

// unwrapDescriptions drops the line breaks that Go comments have only because of their width.
func unwrapDescriptions(schema *clusterv1.JSONSchemaProps) {
	if schema == nil {
		return
	}
	schema.Description = strings.Join(strings.Fields(schema.Description), " ")
	for name, property := range schema.Properties {
		unwrapDescriptions(&property)
		schema.Properties[name] = property
	}
	unwrapDescriptions(schema.Items)
	unwrapDescriptions(schema.AdditionalProperties)
}

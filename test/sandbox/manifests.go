package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Decode splits a YAML stream into objects.
func Decode(manifests []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifests), 4096)
	for {
		var document runtime.RawExtension
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Raw) == 0 {
			continue
		}
		o := &unstructured.Unstructured{}
		if err := utiljson.Unmarshal(document.Raw, &o.Object); err != nil {
			return nil, err
		}
		objects = append(objects, o)
	}
}

func decodeFiles(pattern string) ([]*unstructured.Unstructured, error) {
	paths, err := filepath.Glob(pattern)
	if err != nil {
		return nil, err
	}
	var all []*unstructured.Unstructured
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		objects, err := Decode(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		all = append(all, objects...)
	}
	return all, nil
}

// Apply applies a YAML stream on the server side, in its order. Objects that name no namespace get the given one.
func (a *APIServer) Apply(ctx context.Context, namespace string, manifests []byte) error {
	objects, err := Decode(manifests)
	if err != nil {
		return err
	}
	return a.ApplyObjects(ctx, namespace, objects...)
}

// ApplyObjects is Apply for decoded objects, which it does not change.
func (a *APIServer) ApplyObjects(ctx context.Context, namespace string, objects ...*unstructured.Unstructured) error {
	for _, o := range objects {
		o = o.DeepCopy()
		if o.GetNamespace() == "" {
			o.SetNamespace(namespace)
		}
		err := a.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(o), client.FieldOwner("sandbox"), client.ForceOwnership)
		if err != nil {
			return fmt.Errorf("applying %s %s: %w", o.GetKind(), o.GetName(), err)
		}
	}
	return nil
}

package manifest

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "sigs.k8s.io/json"
)

// Object is one object of the input, without the metadata that an API server added to it.
type Object struct {
	unstructured.Unstructured
	source string
	// defect is reported only if the object is used, since other kinds are ignored.
	defect string
}

// String gives the file, the line and the object, to start a message with.
func (o *Object) String() string {
	name := o.GetName()
	if o.GetNamespace() != "" {
		name = o.GetNamespace() + "/" + name
	}
	return strings.TrimSpace(fmt.Sprintf("%s: %s %s", o.source, o.GetKind(), name))
}

// Source is the file and the line at which the object's document starts.
func (o *Object) Source() string { return o.source }

func (o *Object) isSecret() bool { return o.GetKind() == "Secret" && o.GetAPIVersion() == "v1" }

func (o *Object) dropServerFields() {
	for _, field := range []string{
		"creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "finalizers", "generation",
		"managedFields", "ownerReferences", "resourceVersion", "selfLink", "uid",
	} {
		unstructured.RemoveNestedField(o.Object, "metadata", field)
	}
	unstructured.RemoveNestedField(o.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	if annotations, ok, _ := unstructured.NestedMap(o.Object, "metadata", "annotations"); ok && len(annotations) == 0 {
		unstructured.RemoveNestedField(o.Object, "metadata", "annotations")
	}
}

// check refuses an object that no API server would take, whatever its kind.
func (o *Object) check() error {
	if o.defect != "" {
		return fmt.Errorf("%s: %s", o, o.defect)
	}
	for _, path := range []string{"metadata.name", "metadata.namespace"} {
		if hint := o.Unfilled(path); hint != "" {
			return fmt.Errorf("%s: %s: %s", o, path, hint)
		}
	}
	if o.GetName() == "" {
		return fmt.Errorf("%s: metadata.name is missing or is not text", o)
	}
	return nil
}

// Decode fills an API type from all but the object's status. Like kubectl it refuses unknown fields.
func (o *Object) Decode(into any) error {
	fields := maps.Clone(o.Object)
	delete(fields, "status")
	if o.isSecret() {
		if err := o.mergeStringData(fields); err != nil {
			return err
		}
	}
	raw, err := json.Marshal(fields)
	if err != nil {
		return fmt.Errorf("%s: %w", o, err)
	}
	unknown, err := kjson.UnmarshalStrict(raw, into, kjson.DisallowUnknownFields)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %s", o, o.explain(err))
	case len(unknown) > 0 && o.isSecret():
		// With a slip of indentation the name of a field may be a line of the Secret's content.
		return fmt.Errorf("%s has a field that a Secret does not have. Check the spelling and the indentation of data and stringData", o)
	case len(unknown) > 0:
		return fmt.Errorf("%s: %w. Check its spelling and indentation against %s", o, unknown[0], o.GetAPIVersion())
	}
	return nil
}

func (o *Object) explain(err error) string {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		if o.isSecret() {
			return "a field has a value of the wrong form"
		}
		// Durations and the like have their own parsers, which quote the value but give no field.
		if match := Placeholder.FindStringSubmatch(err.Error()); match != nil {
			return Unfilled(match[1])
		}
		return err.Error()
	}
	if hint := o.Unfilled(mismatch.Field); hint != "" && mismatch.Value == "string" {
		return mismatch.Field + ": " + hint
	}
	return fmt.Sprintf("%s must be %s", mismatch.Field, describeType(mismatch.Type))
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "text. Put it in quotes"
	case reflect.Bool:
		return "true or false, without quotes"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "a mapping"
	default:
		return "a whole number, without quotes"
	}
}

// mergeStringData does what the API server does on a write.
func (o *Object) mergeStringData(fields map[string]any) error {
	if fields["sops"] != nil {
		return fmt.Errorf(`%s is encrypted with SOPS. Pass it through "sops decrypt" first`, o)
	}
	merged := map[string][]byte{}
	for _, section := range []string{"data", "stringData"} {
		values, ok := fields[section].(map[string]any)
		if !ok && fields[section] != nil {
			return fmt.Errorf("%s: %s must be a mapping of keys to text", o, section)
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			text, ok := values[key].(string)
			if !ok && values[key] != nil {
				return fmt.Errorf("%s, key %s: the value must be text. Put it in quotes, or in a block that starts with |", o, key)
			}
			merged[key] = []byte(text)
			if section == "stringData" {
				continue
			}
			var err error
			if merged[key], err = base64.StdEncoding.DecodeString(text); err == nil {
				continue
			}
			if hint := o.Unfilled("data[" + key + "]"); hint != "" {
				return fmt.Errorf("%s, key %s: %s", o, key, hint)
			}
			return fmt.Errorf("%s, key %s: the value is not base64. Encode it, or move it to stringData", o, key)
		}
	}
	fields["data"] = merged
	delete(fields, "stringData")
	return nil
}

package render

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
)

// store stands in for the management cluster of one Cluster. It serves what has been rendered, and
// behind that the input. Nothing that runs offline writes to it.
type store struct {
	client.Client
	input   *manifest.Set
	objects []*unstructured.Unstructured
	// versions are by the name of a CRD.
	versions map[string][]string
	// served lists the objects of the input that have been read.
	served []*manifest.Object
}

func newStore(input *manifest.Set) *store {
	return &store{input: input, versions: map[string][]string{}}
}

// serve makes up the CRDs of a kind and of its template, from which Cluster API learns their contract.
func (s *store) serve(kind schema.GroupKind, version string) {
	for _, name := range []string{kind.Kind, strings.TrimSuffix(kind.Kind, clusterv1.TemplateSuffix)} {
		if crd := contract.CalculateCRDName(kind.Group, name); !slices.Contains(s.versions[crd], version) {
			s.versions[crd] = append(s.versions[crd], version)
		}
	}
}

// contractLabels assumes that a provider's v1beta2 API follows the v1beta2 contract, and any other the one before.
func (s *store) contractLabels(crd string) map[string]string {
	labels := map[string]string{}
	for _, version := range s.versions[crd] {
		label := clusterv1.GroupVersion.Group + "/v1beta1"
		if version == clusterv1.GroupVersion.Version {
			label = clusterv1.GroupVersion.String()
		}
		labels[label] = strings.TrimPrefix(labels[label]+"_"+version, "_")
	}
	return labels
}

// put adds an object, which hides any earlier one of that name.
func (s *store) put(o *unstructured.Unstructured) {
	s.serve(o.GroupVersionKind().GroupKind(), o.GroupVersionKind().Version)
	s.objects = slices.Insert(s.objects, 0, o)
}

func (s *store) putTyped(o client.Object, kind string) error {
	converted, err := coreObject(o, kind)
	if err == nil {
		s.put(converted)
	}
	return err
}

func coreObject(o client.Object, kind string) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(o)
	if err != nil {
		return nil, fmt.Errorf("encoding %s %s: %w", kind, o.GetName(), err)
	}
	converted := &unstructured.Unstructured{Object: fields}
	converted.SetGroupVersionKind(clusterv1.GroupVersion.WithKind(kind))
	return converted, nil
}

// kindOf needs no scheme, because Go types are named after their kinds.
func kindOf(o runtime.Object) string {
	if kind := o.GetObjectKind().GroupVersionKind().Kind; kind != "" {
		return kind
	}
	return reflect.TypeOf(o).Elem().Name()
}

func (s *store) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	kind := kindOf(into)
	if kind == "CustomResourceDefinition" && s.versions[key.Name] != nil {
		into.SetLabels(s.contractLabels(key.Name))
		return nil
	}
	for _, o := range s.objects {
		if o.GetKind() == kind && client.ObjectKeyFromObject(o) == key {
			return recode(o.Object, into)
		}
	}

	o, err := s.input.Find(s.input.GroupKind(kind, into.GetObjectKind().GroupVersionKind().Group), key.Namespace, key.Name)
	if err != nil {
		return err
	}
	if o == nil {
		return apierrors.NewNotFound(schema.GroupResource{Resource: kind}, key.Name)
	}
	s.served = append(s.served, o)
	switch into.(type) {
	case *unstructured.Unstructured, *metav1.PartialObjectMetadata:
		err = recode(o.Object, into)
	default:
		err = o.Decode(into)
	}
	into.SetNamespace(key.Namespace)
	return err
}

// List needs no selector: all that has been rendered belongs to the one Cluster.
func (s *store) List(_ context.Context, into client.ObjectList, _ ...client.ListOption) error {
	var items []map[string]any
	for _, o := range s.objects {
		if o.GetKind()+"List" == kindOf(into) {
			items = append(items, o.Object)
		}
	}
	return recode(map[string]any{"items": items}, into)
}

func recode(fields map[string]any, into runtime.Object) error {
	raw, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	return json.Unmarshal(raw, into)
}

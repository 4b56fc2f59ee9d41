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
	objects map[storeKey]client.Object
	// lists are by kind.
	lists map[string][]client.Object
	// versions are by the name of a CRD.
	versions map[string][]string
	// served lists the objects of the input that have been read.
	served []*manifest.Object
}

type storeKey struct {
	kind string
	client.ObjectKey
}

func newStore(input *manifest.Set) *store {
	return &store{input: input, objects: map[storeKey]client.Object{}, lists: map[string][]client.Object{}, versions: map[string][]string{}}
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
func (s *store) put(o client.Object) {
	kind := o.GetObjectKind().GroupVersionKind()
	s.serve(kind.GroupKind(), kind.Version)
	s.objects[storeKey{kind.Kind, client.ObjectKeyFromObject(o)}] = o
	s.lists[kind.Kind] = append(s.lists[kind.Kind], o)
}

// putClass keeps the class in its type, since its variables' schemas make it slow to convert.
func (s *store) putClass(class *clusterv1.ClusterClass) {
	typed := *class
	typed.SetGroupVersionKind(clusterv1.GroupVersion.WithKind(clusterv1.ClusterClassKind))
	s.put(&typed)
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
	if o := s.objects[storeKey{kind, key}]; o != nil {
		if class, ok := into.(*clusterv1.ClusterClass); ok {
			o.(*clusterv1.ClusterClass).DeepCopyInto(class)
			return nil
		}
		return recode(o, into)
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
	return recode(map[string]any{"items": s.lists[strings.TrimSuffix(kindOf(into), "List")]}, into)
}

func recode(from any, into runtime.Object) error {
	raw, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(raw, into)
}

// Package source reads the Secrets and ConfigMaps that one Cluster's variables name.
//
// Use a Set rather than a client wherever a tenant chooses the name: it leaves the Cluster's namespace only with the owner's consent.
package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// Set reads each source once, so that every pool of a Cluster is derived from the same content.
// It serves one reconcile, and is not safe for concurrent use.
type Set struct {
	reader     client.Reader
	namespace  string
	secrets    map[client.ObjectKey]*corev1.Secret
	configMaps map[client.ObjectKey]*corev1.ConfigMap
}

// NewSet returns a Set for a Cluster in that namespace.
func NewSet(reader client.Reader, namespace string) *Set {
	return &Set{
		reader:     reader,
		namespace:  namespace,
		secrets:    map[client.ObjectKey]*corev1.Secret{},
		configMaps: map[client.ObjectKey]*corev1.ConfigMap{},
	}
}

// The kinds of source.
const (
	SecretKind    = "Secret"
	ConfigMapKind = "ConfigMap"
)

// Ref is a source, and the field that names it.
type Ref struct{ Kind, Namespace, Name, Field string }

func (r Ref) String() string { return r.Kind + " " + r.Namespace + "/" + r.Name }

// Object is Secret or ConfigMap, by the reference's kind.
func (s *Set) Object(ctx context.Context, ref Ref) (client.Object, error) {
	if ref.Kind == ConfigMapKind {
		return s.ConfigMap(ctx, ref.Namespace, ref.Name, ref.Field)
	}
	return s.Secret(ctx, ref.Namespace, ref.Name, ref.Field)
}

// Content returns the data of a Secret or a ConfigMap, in a form to compare.
func Content(object client.Object) (content []byte) {
	// Maps of strings and bytes always encode.
	switch o := object.(type) {
	case *corev1.Secret:
		content, _ = json.Marshal(o.Data) //nolint:errchkjson
	case *corev1.ConfigMap:
		content, _ = json.Marshal(corev1.ConfigMap{Data: o.Data, BinaryData: o.BinaryData}) //nolint:errchkjson
	}
	return content
}

// Secret returns a Secret. No namespace means the Cluster's. One that cannot be had is a Problem that names the field that asked for it.
func (s *Set) Secret(ctx context.Context, namespace, name, field string) (*corev1.Secret, error) {
	key := client.ObjectKey{Namespace: cmp.Or(namespace, s.namespace), Name: name}
	if s.secrets[key] == nil {
		secret := &corev1.Secret{}
		if err := s.get(ctx, SecretKind, key, field, secret); err != nil {
			return nil, err
		}
		s.secrets[key] = secret
	}
	return s.secrets[key], nil
}

// ConfigMap is Secret for a ConfigMap.
func (s *Set) ConfigMap(ctx context.Context, namespace, name, field string) (*corev1.ConfigMap, error) {
	key := client.ObjectKey{Namespace: cmp.Or(namespace, s.namespace), Name: name}
	if s.configMaps[key] == nil {
		configMap := &corev1.ConfigMap{}
		if err := s.get(ctx, ConfigMapKind, key, field, configMap); err != nil {
			return nil, err
		}
		s.configMaps[key] = configMap
	}
	return s.configMaps[key], nil
}

func (s *Set) get(ctx context.Context, kind string, key client.ObjectKey, field string, into client.Object) error {
	if len(validation.IsDNS1123Subdomain(key.Name)) > 0 {
		return problem.New(v1alpha1.SourceInvalidReason,
			"%s is %q, which is not the name of a %s. Name one in the namespace %s.", field, key.Name, kind, key.Namespace)
	}
	if key.Namespace != s.namespace {
		return s.getShared(ctx, kind, key, field, into)
	}
	err := s.reader.Get(ctx, key, into)
	if apierrors.IsNotFound(err) {
		return problem.New(v1alpha1.SourceMissingReason,
			"%s %s does not exist, but %s names it. Create it in the Cluster's namespace, or correct the name.", kind, key, field)
	}
	if err != nil {
		return fmt.Errorf("reading %s %s: %w", kind, key, err)
	}
	return nil
}

// Package source reads the Secrets and ConfigMaps that one Cluster's variables name.
//
// Use a Set rather than a client wherever a tenant chooses the name: it cannot leave the Cluster's namespace.
package source

import (
	"context"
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
	secrets    map[string]*corev1.Secret
	configMaps map[string]*corev1.ConfigMap
}

// NewSet returns a Set for a Cluster in that namespace.
func NewSet(reader client.Reader, namespace string) *Set {
	return &Set{
		reader:     reader,
		namespace:  namespace,
		secrets:    map[string]*corev1.Secret{},
		configMaps: map[string]*corev1.ConfigMap{},
	}
}

// Secret returns a Secret. One that does not exist is a Problem that names the field that asked for it.
func (s *Set) Secret(ctx context.Context, name, field string) (*corev1.Secret, error) {
	if s.secrets[name] == nil {
		secret := &corev1.Secret{}
		if err := s.get(ctx, "Secret", name, field, secret); err != nil {
			return nil, err
		}
		s.secrets[name] = secret
	}
	return s.secrets[name], nil
}

// ConfigMap returns a ConfigMap. One that does not exist is a Problem that names the field that asked for it.
func (s *Set) ConfigMap(ctx context.Context, name, field string) (*corev1.ConfigMap, error) {
	if s.configMaps[name] == nil {
		configMap := &corev1.ConfigMap{}
		if err := s.get(ctx, "ConfigMap", name, field, configMap); err != nil {
			return nil, err
		}
		s.configMaps[name] = configMap
	}
	return s.configMaps[name], nil
}

func (s *Set) get(ctx context.Context, kind, name, field string, into client.Object) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return problem.New(v1alpha1.SourceInvalidReason,
			"%s is %q, which is not the name of a %s. Name one in the namespace %s.", field, name, kind, s.namespace)
	}
	key := client.ObjectKey{Namespace: s.namespace, Name: name}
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

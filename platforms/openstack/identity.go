package openstack

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	infrav1alpha1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1alpha1"
	infrav1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// The keys of CAPO's Secret.
const (
	cloudsKey = "clouds.yaml"
	caKey     = "cacert"
)

const sourceField = "cloudConfig.source.name"

// findCloud returns the cloud that the workload cluster is to use, and the Secret that it came from.
func findCloud(ctx context.Context, c *topology.Cluster, reader client.Reader) (*cloud, *corev1.Secret, error) {
	var ref infrav1.OpenStackIdentityReference
	if err := c.Infrastructure.Get("identityRef").Decode(&ref); err != nil {
		return nil, nil, problem.New(v1alpha1.TopologyInvalidReason, "%s: identityRef is not a reference to an identity. Give it a name and a cloudName.", c.Infrastructure)
	}
	field, namespace := "the identityRef of "+c.Infrastructure.String(), c.Namespace
	if own := c.Variables.CloudConfig.Source; own != nil {
		field, namespace = sourceField, own.Namespace
		ref = infrav1.OpenStackIdentityReference{
			Name: own.Name, CloudName: cmp.Or(string(own.CloudName), ref.CloudName), Region: cmp.Or(string(own.Region), ref.Region),
		}
	}
	if ref.Name == "" || ref.CloudName == "" || !writable(ref.Region) {
		return nil, nil, problem.New(v1alpha1.TopologyInvalidReason, "%s has no usable identityRef. Give it a name and a cloudName, or set cloudConfig.source.", c.Infrastructure)
	}

	var secret *corev1.Secret
	var err error
	if ref.Type == "ClusterIdentity" {
		secret, err = sharedSecret(ctx, reader, ref.Name, c.Namespace)
	} else {
		secret, err = source.NewSet(reader, c.Namespace).Secret(ctx, namespace, ref.Name, field)
	}
	if err != nil {
		return nil, nil, err
	}
	found, err := readSecret(secret, ref.CloudName)
	if err != nil {
		return nil, nil, err
	}
	found.region = cmp.Or(strings.TrimSpace(ref.Region), found.region)
	return found, secret, nil
}

// readSecret reads one cloud and the CA. With no name it checks what all clouds share, and returns only the CA.
func readSecret(secret *corev1.Secret, cloudName string) (found *cloud, err error) {
	invalid := func(key string, err error) error {
		return problem.New(v1alpha1.SourceInvalidReason, "Secret %s, key %s: %v.", client.ObjectKeyFromObject(secret), key, err)
	}
	text, ok := secret.Data[cloudsKey]
	if !ok {
		return nil, problem.New(v1alpha1.SourceMissingReason,
			"Secret %s has no key %s. Store the file under that key.", client.ObjectKeyFromObject(secret), cloudsKey)
	}
	if cloudName == "" {
		found = &cloud{}
		_, err = readClouds(text)
	} else {
		found, err = readCloud(text, cloudName)
	}
	if err != nil {
		return nil, invalid(cloudsKey, err)
	}
	if found.ca, err = readCA(secret.Data[caKey]); err != nil {
		return nil, invalid(caKey, err)
	}
	return found, nil
}

// sharedSecret returns the Secret of a cluster-wide identity. CAPO's selector lets a tenant
// use an identity without seeing it, so copying it takes a second consent from the identity's owner.
func sharedSecret(ctx context.Context, reader client.Reader, name, namespace string) (*corev1.Secret, error) {
	identity, err := getIdentity(ctx, reader, name)
	if err != nil {
		return nil, err
	}
	allowed, err := selects(ctx, reader, identity, namespace)
	switch {
	case err != nil:
		return nil, err
	case !allowed:
		return nil, problem.New(v1alpha1.IdentityNotSharedReason,
			"The namespaceSelector of OpenStackClusterIdentity %s does not select the namespace %s. Ask its owner, or name a Secret of your own in cloudConfig.source.", name, namespace)
	case !strings.EqualFold(strings.TrimSpace(identity.Annotations[v1alpha1.AllowCopyAnnotation]), "true"):
		return nil, problem.New(v1alpha1.IdentityNotSharedReason,
			"OpenStackClusterIdentity %s may not be copied into a workload cluster, whose users could read it. Name a Secret of your own in cloudConfig.source, or have its owner annotate it with %s=true.",
			name, v1alpha1.AllowCopyAnnotation)
	}
	ref := identity.Spec.SecretRef
	secret, err := source.NewSet(reader, ref.Namespace).Secret(ctx, ref.Namespace, ref.Name, "OpenStackClusterIdentity "+name)
	if problem.As(err) != nil {
		return nil, problem.New(v1alpha1.SourceMissingReason,
			"Secret %s/%s does not exist, but OpenStackClusterIdentity %s names it. Have the identity's owner create it.", ref.Namespace, ref.Name, name)
	}
	return secret, err
}

// getIdentity reads an unstructured object, so that callers need not know CAPO's scheme.
func getIdentity(ctx context.Context, reader client.Reader, name string) (*infrav1alpha1.OpenStackClusterIdentity, error) {
	missing := problem.New(v1alpha1.SourceMissingReason,
		"OpenStackClusterIdentity %.253q does not exist, but the cluster's identityRef names it. Create it, or correct the name.", name)
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, missing
	}
	raw := &unstructured.Unstructured{}
	raw.SetGroupVersionKind(infrav1alpha1.SchemeGroupVersion.WithKind("OpenStackClusterIdentity"))
	err := reader.Get(ctx, client.ObjectKey{Name: name}, raw)
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return nil, missing
	}
	identity := &infrav1alpha1.OpenStackClusterIdentity{}
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, identity)
	}
	if err != nil {
		return nil, fmt.Errorf("reading OpenStackClusterIdentity %s: %w", name, err)
	}
	return identity, nil
}

// selects follows CAPO, for which an identity without a selector is open to every namespace.
func selects(ctx context.Context, reader client.Reader, identity *infrav1alpha1.OpenStackClusterIdentity, namespace string) (bool, error) {
	if identity.Spec.NamespaceSelector == nil {
		return true, nil
	}
	selector, err := metav1.LabelSelectorAsSelector(identity.Spec.NamespaceSelector)
	if err != nil {
		return false, problem.New(v1alpha1.SourceInvalidReason,
			"The namespaceSelector of OpenStackClusterIdentity %s is not valid: %v. Have its owner correct it.", identity.Name, err)
	}
	has, err := source.NamespaceLabels(ctx, reader, namespace)
	return err == nil && selector.Matches(has), err
}

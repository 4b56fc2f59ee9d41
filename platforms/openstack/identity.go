package openstack

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
	"sigs.k8s.io/yaml"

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

// locator says where a login is kept: in an identity, or in a Secret. It is stored.
type locator struct {
	Identity  string `json:"identity,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Secret    string `json:"secret,omitempty"`
	Cloud     string `json:"cloud"`
	Region    string `json:"region,omitempty"`
}

// account is one cloud of a clouds.yaml, and where it came from.
type account struct {
	locator locator
	secret  *corev1.Secret
	cloud   *cloud
}

// findAccount returns the cloud that the workload cluster is to use, or that is to mint its credential.
func findAccount(ctx context.Context, c *topology.Cluster, reader client.Reader) (*account, error) {
	var ref infrav1.OpenStackIdentityReference
	if err := c.Infrastructure.Get("identityRef").Decode(&ref); err != nil {
		return nil, problem.New(v1alpha1.TopologyInvalidReason, "%s: identityRef is not a reference to an identity. Give it a name and a cloudName.", c.Infrastructure)
	}
	config, field := c.Variables.CloudConfig, "the identityRef of "+c.Infrastructure.String()
	at := locator{Secret: ref.Name, Cloud: ref.CloudName, Region: ref.Region}
	if own := config.Source; own != nil {
		field, at = sourceField, locator{Namespace: own.Namespace, Secret: own.Name, Cloud: cmp.Or(string(own.CloudName), at.Cloud), Region: cmp.Or(string(own.Region), at.Region)}
	} else if ref.Type == "ClusterIdentity" {
		at.Identity, at.Secret = ref.Name, ""
	}
	if at.Identity+at.Secret == "" || at.Cloud == "" || !writable(at.Region) {
		return nil, problem.New(v1alpha1.TopologyInvalidReason, "%s has no usable identityRef. Give it a name and a cloudName, or set cloudConfig.source.", c.Infrastructure)
	}
	return at.read(ctx, reader, c.Namespace, field, func(terms identityTerms) error { return terms.allow(at.Cloud, config.ApplicationCredential) })
}

// read follows the locator for a Cluster in that namespace. Consent is asked only about an identity.
func (at locator) read(ctx context.Context, reader client.Reader, namespace, field string, consent func(identityTerms) error) (_ *account, err error) {
	a := &account{locator: at}
	if at.Identity != "" {
		a.secret, err = sharedSecret(ctx, reader, at.Identity, namespace, consent)
	} else {
		a.secret, err = source.NewSet(reader, namespace).Secret(ctx, at.Namespace, at.Secret, field)
	}
	if err == nil {
		a.cloud, err = readSecret(a.secret, at.Cloud, at.Region)
	}
	return a, err
}

// identityTerms is what the owner of an identity has said in its annotations. CAPO's selector lets a tenant
// use an identity without seeing it, so copying it or minting from it takes a second consent.
type identityTerms struct{ name, copy, mint string }

// allow takes nil to ask for a copy.
func (t identityTerms) allow(cloudName string, minted *v1alpha1.ApplicationCredential) error {
	refuse := func(format string, args ...any) error {
		return problem.New(v1alpha1.IdentityNotSharedReason, "OpenStackClusterIdentity %s %s", t.name, fmt.Sprintf(format, args...))
	}
	var allowed struct{ Clouds, Roles []string }
	switch {
	case strings.EqualFold(strings.TrimSpace(t.copy), "true"):
		return nil
	case minted == nil && t.mint != "":
		return refuse("may not be copied into a workload cluster, but its owner allows minting from it. Set cloudConfig.applicationCredential.")
	case minted == nil:
		return refuse("may not be copied into a workload cluster, whose users could read it. Name a Secret of your own in cloudConfig.source, or have its owner annotate it with %s=true.", v1alpha1.AllowCopyAnnotation)
	case yaml.UnmarshalStrict([]byte(t.mint), &allowed) != nil || !slices.Contains(allowed.Clouds, cloudName):
		return refuse("may not mint credentials for the cloud %.64q. Have its owner give the annotation %s a value such as {clouds: [%.64[1]q], roles: [%[3]s]}.", cloudName, v1alpha1.AllowMintAnnotation, defaultRole)
	}
	for _, role := range rolesOf(minted) {
		if !slices.ContainsFunc(allowed.Roles, func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), role) }) {
			return refuse("may not mint the role %.64q. Its owner allows %s. Correct cloudConfig.applicationCredential.roles.", role, problem.List(allowed.Roles))
		}
	}
	return nil
}

// readSecret reads one cloud and the CA. With no name it checks what all clouds share, and returns only the CA.
func readSecret(secret *corev1.Secret, cloudName, region string) (found *cloud, err error) {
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
		found, err = readCloud(text, cloudName, region)
	}
	if err != nil {
		return nil, invalid(cloudsKey, err)
	}
	if found.ca, err = readCA(secret.Data[caKey]); err != nil {
		return nil, invalid(caKey, err)
	}
	return found, nil
}

// sharedSecret returns the Secret of a cluster-wide identity.
func sharedSecret(ctx context.Context, reader client.Reader, name, namespace string, consent func(identityTerms) error) (*corev1.Secret, error) {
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
	}
	if err := consent(identityTerms{name, identity.Annotations[v1alpha1.AllowCopyAnnotation], identity.Annotations[v1alpha1.AllowMintAnnotation]}); err != nil {
		return nil, err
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

// Package store reads and writes the Secrets that Latchkey keeps beside a Cluster.
package store

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
)

var clusterKind = clusterv1.GroupVersion.WithKind(clusterv1.ClusterKind)

// Derived describes one of those Secrets.
type Derived struct {
	// Name returns the Secret's name from the Cluster's.
	Name func(cluster string) string
	// Purpose is the value of v1alpha1.DerivedLabel.
	Purpose string
	// Format is the version of the layout that this release reads and writes.
	Format string
}

// The derived Secrets.
var (
	// Nodes holds the installers and the bundles.
	Nodes = Derived{Name: node.SecretName, Purpose: "nodes", Format: "1"}
	// Cloud holds the last good cloud config.
	Cloud = Derived{Name: platform.CloudSecretName, Purpose: "cloud-config", Format: "1"}
	// Proof holds the state of the pull check.
	Proof = Derived{Name: func(cluster string) string { return cluster + "-latchkey-proof" }, Purpose: "proof", Format: "1"}
)

// Key returns the Secret's namespace and name.
func (d Derived) Key(cluster *clusterv1.Cluster) client.ObjectKey {
	return client.ObjectKey{Namespace: cluster.Namespace, Name: d.Name(cluster.Name)}
}

// Metadata reads the Secret's metadata, which is all that a cache holds of it. For a Secret that does not
// exist, or is someone else's, it is empty and has no resource version.
func (d Derived) Metadata(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster) (metav1.ObjectMeta, error) {
	secret := source.MetadataOf("Secret")
	if err := reader.Get(ctx, d.Key(cluster), secret); client.IgnoreNotFound(err) != nil {
		return metav1.ObjectMeta{}, fmt.Errorf("reading Secret %s: %w", d.Key(cluster), err)
	}
	if !d.owns(cluster, secret) {
		return metav1.ObjectMeta{}, nil
	}
	return secret.ObjectMeta, nil
}

// Read reads the whole Secret. One that does not exist is returned empty,
// with no resource version. Someone else's Secret of that name is a Problem.
func (d Derived) Read(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster) (*corev1.Secret, error) {
	key, secret := d.Key(cluster), &corev1.Secret{}
	err := reader.Get(ctx, key, secret)
	switch format := secret.Annotations[v1alpha1.FormatAnnotation]; {
	case apierrors.IsNotFound(err):
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Type: clusterv1.ClusterSecretType}, nil
	case err != nil:
		return nil, fmt.Errorf("reading Secret %s: %w", key, err)
	case secret.Type == clusterv1.ClusterSecretType && !d.owns(cluster, secret) && util.IsOwnedByObject(secret, cluster, clusterKind.GroupKind()):
		return nil, problem.New(v1alpha1.SecretConflictReason,
			"Secret %s lacks Latchkey's labels. If Latchkey made it, label it %s=%s and %s=%s. Otherwise copy it to another name, and delete it.",
			key, v1alpha1.DerivedLabel, d.Purpose, clusterv1.ClusterNameLabel, cluster.Name)
	case secret.Type != clusterv1.ClusterSecretType || !d.owns(cluster, secret):
		return nil, problem.New(v1alpha1.SecretConflictReason,
			"Secret %s is not one that Latchkey made for this Cluster, but Latchkey needs that name. Copy it to another name, and delete it.", key)
	case ptr.Deref(secret.Immutable, false):
		return nil, problem.New(v1alpha1.SecretConflictReason,
			"Secret %s is immutable, so Latchkey cannot update it. Check its sources, since it may be the last good copy. Then delete it to have it derived again.", key)
	case format != "" && format != d.Format:
		return nil, problem.New(v1alpha1.SecretConflictReason,
			"Secret %s has the format %.8q, and this release of Latchkey knows %q. Upgrade Latchkey, or delete the Secret to have it derived again.",
			key, format, d.Format)
	}
	return secret, nil
}

// Write reads the Secret, lets change edit it, and writes it if that made a difference.
// A Secret that is left with no data is deleted. The Cluster owns it, so that it is deleted and moved with it.
func (d Derived) Write(ctx context.Context, c client.Client, cluster *clusterv1.Cluster, change func(*corev1.Secret) error) error {
	before, err := d.Read(ctx, c, cluster)
	if err != nil {
		return err
	}
	secret := before.DeepCopy()
	if err := change(secret); err != nil {
		return err
	}
	metav1.SetMetaDataLabel(&secret.ObjectMeta, v1alpha1.DerivedLabel, d.Purpose)
	metav1.SetMetaDataLabel(&secret.ObjectMeta, clusterv1.ClusterNameLabel, cluster.Name)
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha1.FormatAnnotation, d.Format)
	secret.OwnerReferences = util.EnsureOwnerRef(secret.OwnerReferences, metav1.OwnerReference{
		APIVersion: clusterKind.GroupVersion().String(), Kind: clusterKind.Kind, Name: cluster.Name, UID: cluster.UID,
	})

	switch exists, wanted := before.ResourceVersion != "", len(secret.Data) > 0; {
	case wanted && !exists:
		err = c.Create(ctx, secret)
	case wanted && !Equal(before, secret):
		err = c.Update(ctx, secret)
	case exists && !wanted:
		err = client.IgnoreNotFound(c.Delete(ctx, secret, client.Preconditions{ResourceVersion: &before.ResourceVersion}))
	default:
		return nil
	}
	if err != nil {
		return fmt.Errorf("writing Secret %s/%s: %w", secret.Namespace, secret.Name, err)
	}
	if keys := changedKeys(before.Data, secret.Data); len(keys) > 0 {
		ctrl.LoggerFrom(ctx).Info("Changed the derived Secret", "Secret", klog.KObj(secret), "keys", keys)
	}
	return nil
}

// Equal is the API machinery's semantic equality, which by itself would compare the data by reflection, byte by byte.
func Equal(a, b *corev1.Secret) bool {
	restA, restB := *a, *b
	restA.Data, restB.Data = nil, nil
	return maps.EqualFunc(a.Data, b.Data, bytes.Equal) && equality.Semantic.DeepEqual(&restA, &restB)
}

func changedKeys(before, after map[string][]byte) []string {
	keys := sets.List(sets.KeySet(before).Union(sets.KeySet(after)))
	return slices.DeleteFunc(keys, func(key string) bool { return bytes.Equal(before[key], after[key]) })
}

// owns goes by labels, because a restore from a backup drops owner references.
func (d Derived) owns(cluster *clusterv1.Cluster, secret metav1.Object) bool {
	labels := secret.GetLabels()
	return labels[v1alpha1.DerivedLabel] == d.Purpose && labels[clusterv1.ClusterNameLabel] == cluster.Name
}

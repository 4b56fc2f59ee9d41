package controllers

import (
	"bytes"
	"context"
	"fmt"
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
	"github.com/capi-latchkey/latchkey/internal/problem"
)

var clusterKind = clusterv1.GroupVersion.WithKind(clusterv1.ClusterKind)

// Derived describes a Secret that Latchkey keeps beside a Cluster.
type Derived struct {
	Name string
	// Purpose is the value of v1alpha1.DerivedLabel.
	Purpose string
	// Format is the version of the layout that the caller reads and writes.
	Format string
}

// SecretMetadata returns an empty object through which a Secret's metadata is read from the cache, or watched.
func SecretMetadata() *metav1.PartialObjectMetadata { return metadataOf("Secret") }

func metadataOf(kind string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind}}
}

// HasDerived tells from the cache whether the derived Secret exists.
func (e *Env) HasDerived(ctx context.Context, cluster *clusterv1.Cluster, d Derived) (bool, error) {
	secret := SecretMetadata()
	if err := e.Client.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: d.Name}, secret); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return d.owns(cluster, secret), nil
}

// ReadDerived reads the derived Secret from the API server. One that does not exist is returned empty,
// with no resource version. Someone else's Secret of that name is a Problem.
func (e *Env) ReadDerived(ctx context.Context, cluster *clusterv1.Cluster, d Derived) (*corev1.Secret, error) {
	key, secret := client.ObjectKey{Namespace: cluster.Namespace, Name: d.Name}, &corev1.Secret{}
	err := e.APIReader.Get(ctx, key, secret)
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

// WriteDerived reads the derived Secret, lets change edit it, and writes it if that made a difference.
// A Secret that is left with no data is deleted. The Cluster owns it, so that it is deleted and moved with it.
func (e *Env) WriteDerived(ctx context.Context, cluster *clusterv1.Cluster, d Derived, change func(*corev1.Secret) error) error {
	before, err := e.ReadDerived(ctx, cluster, d)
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
		err = e.Client.Create(ctx, secret)
	case wanted && !equality.Semantic.DeepEqual(before, secret):
		err = e.Client.Update(ctx, secret)
	case exists && !wanted:
		err = client.IgnoreNotFound(e.Client.Delete(ctx, secret, client.Preconditions{ResourceVersion: &before.ResourceVersion}))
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

func changedKeys(before, after map[string][]byte) []string {
	keys := sets.List(sets.KeySet(before).Union(sets.KeySet(after)))
	return slices.DeleteFunc(keys, func(key string) bool { return bytes.Equal(before[key], after[key]) })
}

// owns goes by labels, because a restore from a backup drops owner references.
func (d Derived) owns(cluster *clusterv1.Cluster, secret metav1.Object) bool {
	labels := secret.GetLabels()
	return labels[v1alpha1.DerivedLabel] == d.Purpose && labels[clusterv1.ClusterNameLabel] == cluster.Name
}

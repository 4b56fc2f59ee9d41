package cloudconfig

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

// Only a Cluster that mints gets the finalizer.
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=patch

const (
	// claimAnnotation on a Cluster holds its claim. Its name carries the format's version.
	claimAnnotation = v1alpha1.Prefix + "minted-v1"
	// giveUpAfter is how long a revocation that fails may delay a deletion, or the removal of the variable.
	giveUpAfter = 10 * time.Minute
)

// claim is all that is needed to revoke a Cluster's credentials. It holds no secret. The Cluster has a copy beside
// the finalizer, since a foreground deletion takes the derived Secret first.
type claim struct {
	// Tag tells the Cluster from one of the same name in another management cluster.
	Tag string `json:"tag"`
	// Accounts are the locators of the sources that have minted, the current one last.
	Accounts []string `json:"accounts,omitempty"`
	// Users are the IDs of those who may own a credential. A source can be edited to log in as another.
	Users []string `json:"users,omitempty"`
	// Ending is when the last revocation was first tried.
	Ending time.Time `json:"ending,omitzero"`
}

// claimOf returns the Cluster's copy, or nil.
func claimOf(object *clusterv1.Cluster) *claim {
	var c claim
	if json.Unmarshal([]byte(object.Annotations[claimAnnotation]), &c) != nil || c.Tag == "" || len(c.Accounts) == 0 {
		return nil
	}
	return &c
}

// saveClaim stores the state, and puts the claim and the finalizer on the Cluster.
func (s *stored) saveClaim(ctx context.Context) error {
	encoded, err := json.Marshal(&s.Minted.claim)
	// A Cluster that is being deleted gets no new Secret.
	if err == nil && s.pass.Cluster.DeletionTimestamp.IsZero() {
		err = s.save(ctx)
	}
	if err != nil {
		return err
	}
	return s.patchCluster(ctx, func(object *clusterv1.Cluster) {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, claimAnnotation, string(encoded))
		controllerutil.AddFinalizer(object, v1alpha1.CloudCredentialFinalizer)
	})
}

func (s *stored) dropClaim(ctx context.Context) error {
	err := s.patchCluster(ctx, func(object *clusterv1.Cluster) {
		delete(object.Annotations, claimAnnotation)
		controllerutil.RemoveFinalizer(object, v1alpha1.CloudCredentialFinalizer)
	})
	if err == nil {
		s.Minted = nil
	}
	return client.IgnoreNotFound(err)
}

// patchCluster locks on the resource version, because a patch replaces the whole list of finalizers.
func (s *stored) patchCluster(ctx context.Context, change func(*clusterv1.Cluster)) error {
	before, after := s.pass.Cluster, s.pass.Cluster.DeepCopy()
	if change(after); equality.Semantic.DeepEqual(before.ObjectMeta, after.ObjectMeta) {
		return nil
	}
	if err := s.pass.Client.Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("updating the finalizer of Cluster %s: %w", s.pass.Key, err)
	}
	// The pass goes on with the spec and the generation that it began with.
	before.Annotations, before.Finalizers, before.ResourceVersion = after.Annotations, after.Finalizers, after.ResourceVersion
	return nil
}

// finalize waits until Cluster API has torn the Cluster down, since its cloud controller needs the credential until then.
// "clusterctl move" pauses a Cluster and takes its finalizers off, so that never comes here.
func (r *reconciler) finalize(ctx context.Context, p *reconcile.Pass) error {
	if !controllerutil.ContainsFinalizer(p.Cluster, v1alpha1.CloudCredentialFinalizer) || controllerutil.ContainsFinalizer(p.Cluster, clusterv1.ClusterFinalizer) {
		return nil
	}
	s, err := open(ctx, p)
	if err != nil {
		s = fresh(p)
	}
	if s.Minted == nil {
		return s.dropClaim(ctx)
	}
	if c := claimOf(p.Cluster); c != nil {
		s.Minted.Ending = c.Ending
	}
	if err := r.revokeAll(ctx, s); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Failed to revoke the Cluster's credentials")
		p.Requeue(rolloutInterval)
	}
	return nil
}

// revokeAll ends the minting. If it cannot revoke, it leaves the rest to the expiry after a while.
func (r *reconciler) revokeAll(ctx context.Context, s *stored) error {
	m := s.Minted
	// The current one stays on record, in case the variable comes back.
	m.Pending = ""
	err := r.revoke(ctx, s, nil)
	if err == nil {
		return nil
	}
	if m.Ending = cmp.Or(m.Ending, s.pass.Now.UTC()); s.pass.Now.Sub(m.Ending) < giveUpAfter {
		return cmp.Or(s.saveClaim(ctx), err)
	}
	s.giveUp(err)
	return s.dropClaim(ctx)
}

package render

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// Excess is output that is right, but that Latchkey would hold back for its size.
type Excess struct {
	Message string
	// built is nil if the whole derived Secret is too large.
	built *derive.Result
}

// HoldsBack reports whether the pool would not get that part. The part's sources must be in the input.
func (e *Excess) HoldsBack(part *node.Part, p *topology.Pool) bool {
	if e.built == nil {
		return true
	}
	entry, wanted := e.built.Entries[part.Key(p)]
	return wanted && entry == nil
}

// CheckSize returns nil if all that the input gives would fit, and otherwise adds to Warnings.
// It does not count the revisions that a live Secret also holds.
func (r *Result) CheckSize(ctx context.Context) *Excess {
	if r.View == nil {
		return nil
	}
	var excess *Excess
	built := r.Derive(ctx)
	if built.TooLarge != nil {
		excess = &Excess{Message: built.TooLarge.Error(), built: built}
		r.warn(excess.Message)
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.Cluster.Namespace, Name: node.SecretName(r.Cluster.Name)}}
	if err := built.Apply(secret, nil, time.Now()); err != nil {
		excess = &Excess{Message: err.Error()}
		r.warn(excess.Message)
	}
	return excess
}

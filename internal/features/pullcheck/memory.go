package pullcheck

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// memory is what is kept about one Cluster between reconciles. Losing it costs reads, never a decision.
// Only that Cluster's reconcile touches the plain fields.
type memory struct {
	uid     types.UID
	session atomic.Pointer[session]
	// size is the number of nodes or Machines at the last survey.
	size atomic.Int64

	// state is the state Secret's content, and secret its metadata. They are nil until it has been read.
	state  *proof.State
	secret *metav1.ObjectMeta

	// admitted holds when each Machine was let through, until the cache shows that.
	admitted map[types.UID]time.Time
	// reported is when the Cluster's condition was last written.
	reported time.Time
	// warned holds the warnings, and skipped the version, that Events have told of.
	warned, skipped string
}

func (r *reconciler) recall(key client.ObjectKey) *memory {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.clusters[key]
}

func (r *reconciler) remember(object *clusterv1.Cluster) *memory {
	key := client.ObjectKeyFromObject(object)
	if m := r.recall(key); m != nil && m.uid == object.UID {
		return m
	}
	r.forget(key)
	m := &memory{uid: object.UID, admitted: map[types.UID]time.Time{}}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clusters[key] = m
	return m
}

func (r *reconciler) forget(key client.ObjectKey) {
	if m := r.recall(key); m != nil {
		m.disconnect()
	}
	gauges.forget(key)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.clusters, key)
}

func (m *memory) disconnect() {
	if s := m.session.Swap(nil); s != nil {
		s.cancel()
	}
}

// shutDown gives the probes in flight time to delete their pods.
func (r *reconciler) shutDown(ctx context.Context) error {
	<-ctx.Done()
	r.mu.Lock()
	var sessions []*session
	for _, m := range r.clusters {
		if s := m.session.Load(); s != nil {
			s.cancel()
			sessions = append(sessions, s)
		}
	}
	r.mu.Unlock()
	for _, s := range sessions {
		s.wait()
	}
	return nil
}

func (r *reconciler) gatherFor(key client.ObjectKey) time.Duration {
	wait := 20 * time.Millisecond
	if m := r.recall(key); m != nil {
		wait += time.Duration(m.size.Load()) * time.Millisecond
	}
	return wait
}

// loadState reads the state Secret, unless the cache says that the copy in memory is current.
func (p *pass) loadState(ctx context.Context) error {
	cached, err := store.Proof.Metadata(ctx, p.Client, p.Cluster)
	if err == nil && p.state != nil && p.secret != nil && cached.ResourceVersion == p.secret.ResourceVersion {
		return nil
	}
	p.state, p.secret = nil, nil
	secret, err := store.Proof.Read(ctx, p.Client, p.Cluster)
	if err != nil {
		return err
	}
	p.secret = &metav1.ObjectMeta{ResourceVersion: secret.ResourceVersion, Annotations: secret.Annotations}
	if state, ok := decodeState(secret); ok {
		p.state = &state
	}
	return nil
}

// currentState returns a copy of the state, which is a new one if the Secret holds none.
func (p *pass) currentState() proof.State {
	if p.state == nil {
		return proof.NewState(p.view, []byte(rand.Text()))
	}
	return *p.state
}

// saveState writes the state and the permit, where "" is none, if either is news.
func (p *pass) saveState(ctx context.Context, state proof.State, permit string) error {
	if p.state != nil && reflect.DeepEqual(*p.state, state) && p.permit() == permit {
		return nil
	}
	encoded, err := json.Marshal(state)
	if err != nil {
		return err
	}
	var written *corev1.Secret
	err = store.Proof.Write(ctx, p.Client, p.Cluster, func(secret *corev1.Secret) error {
		if secret.ResourceVersion != p.secret.ResourceVersion {
			return reconcile.Quiet(errors.New("the state Secret was changed by someone else"))
		}
		secret.Data = map[string][]byte{stateKey: encoded}
		delete(secret.Annotations, v1alpha1.ReleaseAnnotation)
		if permit != "" {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha1.ReleaseAnnotation, permit)
		}
		written = secret
		return nil
	})
	if err != nil {
		p.state, p.secret = nil, nil
		return err
	}
	p.state, p.secret = &state, &metav1.ObjectMeta{ResourceVersion: written.ResourceVersion, Annotations: written.Annotations}
	return nil
}

func (m *memory) permit() string {
	if m.secret == nil {
		return ""
	}
	return m.secret.Annotations[v1alpha1.ReleaseAnnotation]
}

// revoke takes back the permit, if there is one.
func (p *pass) revoke(ctx context.Context) error {
	if p.state == nil {
		return nil
	}
	return p.saveState(ctx, *p.state, "")
}

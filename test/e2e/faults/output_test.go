package faults

import (
	"bytes"
	"context"
	"maps"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/test/sandbox"
)

// These keys hold random salt, so no two derivations give the same value. Nor do the ledger's, which hold times.
const (
	saltKey       = "salt"
	cloudStateKey = "state.json"
)

// output is a Secret that Latchkey writes. It tells the run's own damage from any other change.
type output struct {
	server *sandbox.APIServer
	key    client.ObjectKey
	source *source
	// good is the data that each of the source's passwords gives.
	good [2]map[string][]byte

	// mu is held during the run's own writes, so that they are on record before the watch judges them.
	mu      sync.Mutex
	damaged sets.Set[string]
	deleted sets.Set[types.UID]
	last    map[string][]byte
	// shaken is set from the run's own damage until the Secret has a stable revision.
	shaken bool
}

func newOutput(server *sandbox.APIServer, namespace, name string, from *source) *output {
	return &output{
		server: server, key: client.ObjectKey{Namespace: namespace, Name: name}, source: from,
		damaged: sets.New[string](), deleted: sets.New[types.UID](),
	}
}

func (o *output) read(ctx context.Context) (map[string][]byte, error) {
	secret := &corev1.Secret{}
	err := o.server.Client.Get(ctx, o.key, secret)
	maps.DeleteFunc(secret.Data, func(key string, _ []byte) bool {
		return key == saltKey || key == cloudStateKey || strings.HasPrefix(key, ledger.KeyPrefix)
	})
	return secret.Data, err
}

// damage edits the Secret, if it exists.
func (o *output) damage(ctx context.Context, edit func(*corev1.Secret)) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		secret := &corev1.Secret{}
		if err := o.server.Client.Get(ctx, o.key, secret); err != nil {
			return err
		}
		edit(secret)
		err := o.server.Client.Update(ctx, secret)
		if err == nil {
			o.damaged.Insert(secret.ResourceVersion)
		}
		return err
	}))
}

// remove deletes the Secret, if it exists.
func (o *output) remove(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	secret := &corev1.Secret{}
	if err := o.server.Client.Get(ctx, o.key, secret); err != nil {
		return client.IgnoreNotFound(err)
	}
	o.deleted.Insert(secret.UID)
	return o.server.Client.Delete(ctx, secret)
}

// judge takes the Secret's next version. It returns the keys that someone other than the run has removed
// or given a value that no good password gives, and whether that someone has undone any damage.
func (o *output) judge(secret *corev1.Secret, gone bool) (lost []string, repaired bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	before, own := o.last, o.damaged.Has(secret.ResourceVersion)
	if o.last = secret.Data; gone {
		o.last, own = nil, o.deleted.Has(secret.UID)
	}
	if own {
		o.shaken = true
		return nil, false
	}
	for key := range o.good[0] {
		good := func(value []byte) bool {
			return bytes.Equal(value, o.good[0][key]) || bytes.Equal(value, o.good[1][key])
		}
		switch {
		case bytes.Equal(before[key], o.last[key]):
		case o.last[key] == nil && !good(before[key]):
			// What the run had damaged is withheld until its source is back.
		case !good(o.last[key]):
			lost = append(lost, key)
		case !good(before[key]):
			repaired = true
		}
	}
	return lost, repaired
}

// unstable takes whether the version that was last judged has a stable revision. It reports whether the run's
// own damage had left the version before it without one.
func (o *output) unstable(stableNow bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	before := o.shaken
	o.shaken = o.shaken && !stableNow
	return before
}

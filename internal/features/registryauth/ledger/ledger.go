// Package ledger keeps a revision.State, and the settings of each revision, in the nodes' derived Secret.
// One write so changes a verdict and what it serves together.
package ledger

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/store"
	"github.com/capi-latchkey/latchkey/topology"
)

// The keys carry their format's version.
const (
	// KeyPrefix starts each key of the ledger's.
	KeyPrefix = "revision"
	stateKey  = KeyPrefix + "s.v1.json"
)

func contentKey(id revision.ID) string { return KeyPrefix + "." + string(id) + ".v1.gz.b64" }

// Ledger is the revisions of one Cluster.
type Ledger struct {
	revision.State
	secret *corev1.Secret
	salt   []byte
	// contents hold an encoded registry.Keyring, or the bundle of a revision that has Only set.
	contents map[revision.ID][]byte
}

// Open reads the ledger of a Secret, to which it adds a salt if there is none. A pool whose record is
// damaged is left out, and so starts again from the bundle that the Secret serves.
func Open(secret *corev1.Secret) *Ledger {
	l := &Ledger{secret: secret, salt: store.Salt(secret), contents: map[revision.ID][]byte{}}
	if json.Unmarshal(secret.Data[stateKey], &l.State) != nil {
		l.State = revision.State{}
	}
	for id, r := range l.Revisions {
		content, err := node.Unpack(contentKey(id), secret.Data[contentKey(id)])
		if l.contents[id] = content; err != nil || r == nil || l.Digest(content) != string(id) {
			delete(l.Revisions, id)
		}
	}
	maps.DeleteFunc(l.Pools, func(_ string, p *revision.Pool) bool {
		return p == nil || p.Latest == "" || p.Served == "" || slices.ContainsFunc(p.IDs(), func(id revision.ID) bool { return l.Revisions[id] == nil })
	})
	return l
}

// Save puts the ledger back in its Secret, and returns the keys that it has there.
func (l *Ledger) Save() (keys []string) {
	data := l.secret.Data
	if len(l.Pools) > 0 {
		// Strings, booleans and times that came from JSON or from the clock always encode.
		data[stateKey], _ = json.Marshal(&l.State) //nolint:errchkjson
		keys = append(keys, stateKey)
		for id := range l.Revisions {
			key := contentKey(id)
			if stored, _ := node.Unpack(key, data[key]); !bytes.Equal(stored, l.contents[id]) {
				data[key] = node.Pack(key, l.contents[id])
			}
			keys = append(keys, key)
		}
	}
	maps.DeleteFunc(data, func(key string, _ []byte) bool {
		return strings.HasPrefix(key, KeyPrefix) && !slices.Contains(keys, key)
	})
	return keys
}

// Digest identifies content within this Cluster.
func (l *Ledger) Digest(content []byte) string { return store.Digest(l.salt, content) }

// IDOf returns the revision that the settings are.
func (l *Ledger) IDOf(k *registry.Keyring) revision.ID { return revision.ID(l.Digest(k.Encode())) }

// AddSettings makes the settings known as a revision.
func (l *Ledger) AddSettings(k *registry.Keyring, now time.Time) revision.ID {
	return l.add(k.Encode(), k, "", now)
}

// AddBundle makes a revision of a bundle whose settings are not known, such as one that an earlier release
// stored. It returns the revision that renders as that bundle if there is one, and "" if the bundle is damaged.
func (l *Ledger) AddBundle(p *topology.Pool, content []byte, since time.Time) revision.ID {
	for _, id := range slices.Sorted(maps.Keys(l.Revisions)) {
		if r := l.Revisions[id]; r.Only == "" && len(content) > 0 && bytes.Equal(l.Keyring(id).FirstReleaseBundle(p), content) {
			l.name(r, p, content)
		}
		if l.Render(id, p); slices.Contains(l.Revisions[id].Bundles[registry.Shape(p)], l.Digest(content)) {
			if r := l.Revisions[id]; since.Before(r.LoginsSince) {
				r.LoginsSince = since
			}
			return id
		}
	}
	k, ok := loginsOf(content)
	if !ok {
		return ""
	}
	id := l.add(content, k, registry.Shape(p), since)
	l.Render(id, p)
	return id
}

func (l *Ledger) add(content []byte, k *registry.Keyring, only string, now time.Time) revision.ID {
	id, r := revision.ID(l.Digest(content)), &revision.Revision{Only: only, LoginsSince: now.UTC().Truncate(time.Second)}
	logins, others := k.Items()
	for _, item := range slices.Concat(logins, others) {
		r.Items = append(r.Items, l.Digest([]byte(item)))
	}
	if len(logins) > 0 {
		r.Logins = l.Digest([]byte(strings.Join(logins, "")))
	}
	l.Add(id, r)
	l.contents[id] = content
	return id
}

func loginsOf(content []byte) (*registry.Keyring, bool) {
	bundle, err := node.ParseBundle(content)
	if err != nil {
		return nil, false
	}
	logins, err := registry.FromBundle(bundle)
	if err != nil {
		return nil, false
	}
	return logins.Keyring(), true
}

// Keyring returns a revision's settings. For no revision they are empty.
func (l *Ledger) Keyring(id revision.ID) *registry.Keyring {
	decode := registry.Decode
	if r := l.Revisions[id]; r != nil && r.Only != "" {
		decode = loginsOf
	}
	if k, ok := decode(l.contents[id]); ok {
		return k
	}
	return &registry.Keyring{}
}

// Render returns a revision's bundle for the pool, and its name on nodes. That stays when another
// release renders it differently. The bundle is nil if the revision cannot serve the pool.
func (l *Ledger) Render(id revision.ID, p *topology.Pool) (bundle []byte, name string) {
	r := l.Revisions[id]
	switch {
	case r == nil, r.Only != "" && r.Only != registry.Shape(p):
		return nil, ""
	case r.Only != "":
		bundle = l.contents[id]
	default:
		bundle = l.Keyring(id).Bundle(p).Encode()
	}
	return bundle, l.name(r, p, bundle)
}

// name records one rendering of a revision, and returns the digest of its first.
func (l *Ledger) name(r *revision.Revision, p *topology.Pool, bundle []byte) string {
	shape := registry.Shape(p)
	if r.Bundles == nil {
		r.Bundles = map[string][]string{}
	}
	if hash := l.Digest(bundle); !slices.Contains(r.Bundles[shape], hash) {
		r.Bundles[shape] = append(r.Bundles[shape], hash)
	}
	return r.Bundles[shape][0]
}

// Named returns the newest of a pool's revisions that has been rendered as the bundle with that digest, or "".
func (l *Ledger) Named(pool, digest string) revision.ID {
	if p := l.Pools[pool]; p != nil {
		for _, id := range p.IDs() {
			if slices.Contains(l.Revisions[id].Bundles[p.Shape], digest) {
				return id
			}
		}
	}
	return ""
}

// Attempt is the digest of the Cluster's retry annotation. It is part of each order to an updater.
func Attempt(object *clusterv1.Cluster) string {
	sum := sha256.Sum256([]byte(object.Annotations[v1alpha1.RetryDeliveryAnnotation]))
	return hex.EncodeToString(sum[:3])
}

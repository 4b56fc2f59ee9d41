package store

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// Revision identifies the content of one bundle.
type Revision struct {
	ID string `json:"id"`
	// Since is when the derived Secret got this content.
	Since time.Time `json:"since"`
	// LoginsSince is when the logins in it last changed, if that is known.
	LoginsSince time.Time `json:"loginsSince,omitzero"`
}

// Revisions are by key of the derived Secret. They live in an annotation, so that hooks can read
// them from a cache that holds no Secret's data.
type Revisions map[string]Revision

// ReadRevisions reads the derived Secret's annotations. A damaged annotation reads as no revisions:
// that holds the gate until the credentials controller has rewritten it.
func ReadRevisions(annotations map[string]string) Revisions {
	var revisions Revisions
	if err := json.Unmarshal([]byte(annotations[v1alpha1.RevisionsAnnotation]), &revisions); err != nil || revisions == nil {
		return Revisions{}
	}
	return revisions
}

// OldestLogins returns when the logins that have gone unchanged the longest, in the bundles of that name, last changed.
func (r Revisions) OldestLogins(bundle string) (since time.Time, ok bool) {
	for key, revision := range r {
		if at := cmp.Or(revision.LoginsSince, revision.Since); strings.HasPrefix(key, bundle+".") && (!ok || at.Before(since)) {
			since, ok = at, true
		}
	}
	return since, ok
}

// Record gives the key that revision. Since stays unless the ID changes.
func (r Revisions) Record(key string, revision Revision, now time.Time) {
	if revision.Since = r[key].Since; r[key].ID != revision.ID {
		revision.Since = now.UTC().Truncate(time.Second)
	}
	r[key] = revision
}

// SaltKey holds the key of each Digest. Digests appear on Nodes and in annotations, where a plain hash
// would let a reader test guesses at a password.
const SaltKey = "salt"

// Salt returns the salt of the nodes' Secret, and adds one if it has none.
func Salt(secret *corev1.Secret) []byte {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	if len(secret.Data[SaltKey]) == 0 {
		secret.Data[SaltKey] = []byte(rand.Text())
	}
	return secret.Data[SaltKey]
}

// Digest identifies content without telling anything about it.
func Digest(salt, content []byte) string {
	mac := hmac.New(sha256.New, salt)
	mac.Write(content)
	return hex.EncodeToString(mac.Sum(nil)[:6])
}

// Encode returns the value of the annotation.
func (r Revisions) Encode() string {
	// Strings and times that came from JSON or from the clock always encode.
	encoded, _ := json.Marshal(r) //nolint:errchkjson
	return string(encoded)
}

package store

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// Revision identifies the content of one bundle.
type Revision struct {
	ID string `json:"id"`
	// Since is when the derived Secret got this content.
	Since time.Time `json:"since"`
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

// Oldest returns when the bundle of that name that has gone unchanged the longest last changed.
func (r Revisions) Oldest(bundle string) (since time.Time, ok bool) {
	for key, revision := range r {
		if strings.HasPrefix(key, bundle+".") && (!ok || revision.Since.Before(since)) {
			since, ok = revision.Since, true
		}
	}
	return since, ok
}

// Record gives the key a new revision if its content has changed.
func (r Revisions) Record(key string, salt, content []byte, now time.Time) {
	mac := hmac.New(sha256.New, salt)
	mac.Write(content)
	if id := hex.EncodeToString(mac.Sum(nil)[:6]); r[key].ID != id {
		r[key] = Revision{ID: id, Since: now.UTC().Truncate(time.Second)}
	}
}

// Encode returns the value of the annotation.
func (r Revisions) Encode() string {
	// Strings and times that came from JSON or from the clock always encode.
	encoded, _ := json.Marshal(r) //nolint:errchkjson
	return string(encoded)
}

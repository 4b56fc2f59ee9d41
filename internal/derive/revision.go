package derive

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/registry"
	"github.com/capi-latchkey/latchkey/topology"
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

// Registry returns the revision of a pool's registry bundle, or false if it has none.
func (r Revisions) Registry(p *topology.Pool) (Revision, bool) {
	part, ok := registry.Part(p)
	if !ok {
		return Revision{}, false
	}
	revision, ok := r[part.Key(p)]
	return revision, ok
}

// OldestLogins returns when the registry bundle that has gone unchanged the longest last changed.
func (r Revisions) OldestLogins() (since time.Time, ok bool) {
	for key, revision := range r {
		if strings.HasPrefix(key, registry.PartName+".") && (!ok || revision.Since.Before(since)) {
			since, ok = revision.Since, true
		}
	}
	return since, ok
}

// Pull returns a hash of all that decides whether the pool's nodes can pull, or false if the
// derived Secret does not hold all of it yet. The installer is not part of it.
func (r Revisions) Pull(platforms platform.List, c *topology.Cluster, p *topology.Pool) (string, bool) {
	if p.OS == "" {
		return "", false
	}
	var inputs []string
	// A managed pool gets its identity without a bundle.
	if v := p.Variables.ACRPull; v != nil {
		inputs = append(inputs, strings.ToLower(v1alpha1.ARMID(v.IdentityID)))
	}
	for _, part := range storedParts(platforms, c, p) {
		if !part.AffectsPulls {
			continue
		}
		revision, ok := r[part.Key(p)]
		if !ok {
			return "", false
		}
		inputs = append(inputs, revision.ID)
	}
	sum := sha256.Sum256([]byte(strings.Join(inputs, "\x00")))
	return hex.EncodeToString(sum[:6]), true
}

// PullRevision is Revisions.Pull for a caller that asks about one pool.
func PullRevision(platforms platform.List, c *topology.Cluster, p *topology.Pool, secretAnnotations map[string]string) (string, bool) {
	return ReadRevisions(secretAnnotations).Pull(platforms, c, p)
}

func (r Revisions) record(key string, salt, content []byte, now time.Time) {
	mac := hmac.New(sha256.New, salt)
	mac.Write(content)
	if id := hex.EncodeToString(mac.Sum(nil)[:6]); r[key].ID != id {
		r[key] = Revision{ID: id, Since: now.UTC().Truncate(time.Second)}
	}
}

func (r Revisions) encode() string {
	// Strings and times that came from JSON or from the clock always encode.
	encoded, _ := json.Marshal(r) //nolint:errchkjson
	return string(encoded)
}

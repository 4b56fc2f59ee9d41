package derive

import (
	"bytes"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// Unwanted lists the Secret's keys that no variable asks for any more.
func (r *Result) Unwanted(secret *corev1.Secret) []string {
	var keys []string
	for key := range secret.Data {
		if _, wanted := r.Entries[key]; !wanted && key != store.SaltKey {
			keys = append(keys, key)
		}
	}
	return keys
}

// Apply brings the derived Secret up to date, and removes the given keys. A key that could not be built
// keeps its last good value. If it has none, it is left out, so that a machine waits for it rather than
// boot with garbage, and Err says so. If the Secret would grow too large, it is left as it is.
func (r *Result) Apply(secret *corev1.Secret, remove []string, now time.Time) error {
	salt := store.Salt(secret)
	data := maps.Clone(secret.Data)
	revisions := store.ReadRevisions(secret.Annotations)
	for _, key := range remove {
		delete(data, key)
	}
	var lacking []string
	for key, entry := range r.Entries {
		if r.keepsEarlier(key, secret.Data) {
			continue
		}
		// An earlier release's installer may not know what is in today's bundles.
		if entry == nil || r.keepsEarlier(r.installers[key], secret.Data) {
			if !isBundle(key, data[key]) {
				delete(data, key)
				lacking = append(lacking, key)
			}
			continue
		}
		data[key] = entry.Packed
		if entry.Revision.ID != "" {
			revisions.Record(key, entry.Revision, now)
		} else if entry.plain != nil {
			revisions.Record(key, store.Revision{ID: store.Digest(salt, entry.plain)}, now)
		}
	}
	maps.DeleteFunc(revisions, func(key string, _ store.Revision) bool { return data[key] == nil })

	size := 0
	for key, value := range data {
		size += len(key) + len(value)
	}
	if size > corev1.MaxSecretSize {
		return problem.New(v1alpha1.TooLargeReason,
			"Secret %s/%s would hold %d bytes, but a Secret may hold %d. Give fewer pools these logins and certificates.",
			secret.Namespace, secret.Name, size, corev1.MaxSecretSize)
	}
	if len(data) == 1 {
		data = nil
	}
	secret.Data = data
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha1.RevisionsAnnotation, revisions.Encode())
	if p := problem.As(r.Err); p != nil && len(lacking) > 0 {
		r.Err = problem.New(p.Reason, "%s Secret %s/%s has no good copy of %s to fall back on, so new machines that need it wait.",
			p.Message, secret.Namespace, secret.Name, slices.Min(lacking))
	}
	return nil
}

// keepsEarlier reports whether the key is that of an installer whose earlier, smaller version stays.
func (r *Result) keepsEarlier(key string, data map[string][]byte) bool {
	entry := r.Entries[key]
	if entry == nil || !entry.ifAbsent || bytes.Equal(entry.Packed, data[key]) {
		return false
	}
	stored, err := node.Unpack(key, data[key])
	return err == nil && len(stored) > 0
}

func isBundle(key string, value []byte) bool {
	plain, err := node.Unpack(key, value)
	if err == nil {
		_, err = node.ParseBundle(plain)
	}
	return err == nil
}

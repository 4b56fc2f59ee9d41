package cloudconfig

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// The derived Secret holds the state under stateKey. Its other keys are the node files.
const stateKey = "state.json"

// state is all that outlives a restart or a move. It holds no UID, and lives in the Secret's data, not its
// metadata. A change that an older release would misread needs a new format in store.Cloud.
type state struct {
	Salt string `json:"salt"`

	// Secrets, by "namespace/name", and NodeFiles are the last good config. They map keys to digests in
	// Files, so that a large CA is stored once.
	Secrets   map[string]map[string]string `json:"secrets,omitempty"`
	NodeFiles map[string]string            `json:"nodeFiles,omitempty"`
	Files     map[string][]byte            `json:"files,omitempty"`

	// Login is the answer on the login in the last good config.
	Login loginRecord `json:"login,omitzero"`
	// Asked is a login whose answer is being sought.
	Asked askedRecord `json:"trial,omitzero"`
	// Refused lists the revisions of the latest logins that the cloud refused.
	Refused []string `json:"refused,omitempty"`

	// Deliveries, by "namespace/name", are the workload Secrets that were written or are being taken over.
	Deliveries map[string]delivery `json:"deliveries,omitempty"`

	// Minted is nil unless the cloud may hold a credential that was made for this Cluster.
	Minted *minted `json:"minted,omitempty"`
}

type loginRecord struct {
	Revision string          `json:"revision"`
	Answer   platform.Answer `json:"verdict"`
	// Dated says that the cloud has told when the login expires, which is zero for never.
	Dated   bool      `json:"dated,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

type askedRecord struct {
	Revision string `json:"revision"`
	Attempts int    `json:"attempts"`
}

type delivery struct {
	// Keys are the keys that Latchkey owns.
	Keys []string `json:"keys,omitempty"`
	// Stale means that the config has changed since the last write, so the next write is not a repair.
	Stale bool `json:"stale,omitempty"`
	// Restart is a name for a restart that is due. It is random, because many more people can read a pod than a Secret. Workloads that carry it have had it.
	Restart string `json:"restart,omitempty"`
}

// stored is one Cluster's state and the Secret that keeps it.
type stored struct {
	state
	pass *reconcile.Pass
	// saved is what this reconcile has last written, or found to be there already.
	saved []byte
}

// open starts afresh if the state is absent or damaged. The marks on the workload Secrets then tell what is ours.
func open(ctx context.Context, p *reconcile.Pass) (*stored, error) {
	secret, err := store.Cloud.Read(ctx, p.Client, p.Cluster)
	if err != nil {
		return nil, err
	}
	s := &stored{pass: p}
	if json.Unmarshal(secret.Data[stateKey], &s.state) != nil || !s.intact() {
		s = fresh(p)
	}
	if s.Deliveries == nil {
		s.Deliveries = map[string]delivery{}
	}
	return s, nil
}

// fresh takes the Cluster's claim to mean that pods hold a credential of which nothing else is known.
func fresh(p *reconcile.Pass) *stored {
	s := &stored{pass: p, state: state{Salt: rand.Text(), Deliveries: map[string]delivery{}}}
	if c := claimOf(p.Cluster); c != nil {
		s.Minted = &minted{claim: *c, Leftovers: true, Holders: map[string]map[string]string{}}
	}
	return s
}

// expires returns when the first credential that the workload cluster may be using ends, or zero.
func (s *state) expires() time.Time {
	if s.Minted == nil {
		return s.Login.Expires
	}
	return earlier(s.Minted.OldExpires, s.currentExpires())
}

func (s *state) currentExpires() time.Time {
	if s.Minted != nil && s.Minted.Current != nil {
		return s.Minted.Current.Expires
	}
	return s.Login.Expires
}

// earlier takes zero for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// describeExpiry returns a sentence with a space in front, or nothing.
func (s *state) describeExpiry() string {
	if s.currentExpires().IsZero() {
		return ""
	}
	return " The application credential expires at " + s.currentExpires().UTC().Format(time.RFC3339) + "."
}

func (s *state) intact() bool {
	for _, digests := range append(slices.Collect(maps.Values(s.Secrets)), s.NodeFiles) {
		for _, digest := range digests {
			if s.digest(s.Files[digest]) != digest {
				return false
			}
		}
	}
	// A credential is stored only after the account that can revoke it.
	return s.Salt != "" && (s.Minted == nil || s.Minted.Current == nil || len(s.Minted.Accounts) > 0)
}

// digest is salted, so that a refused password cannot be looked up from its record.
func (s *state) digest(content []byte) string {
	mac := hmac.New(sha256.New, []byte(s.Salt))
	mac.Write(content)
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// accept makes a config the last good one, and notes the restarts that it will need.
func (s *state) accept(config *platform.CloudConfig) {
	before, nodeFiles := s.Secrets, config.NodeFiles
	if nodeFiles == nil {
		nodeFiles = s.contents(s.NodeFiles)
	}
	s.Secrets, s.Files = map[string]map[string]string{}, map[string][]byte{}
	s.NodeFiles = s.keep(nodeFiles)
	for _, secret := range config.Secrets {
		id := secret.String()
		s.Secrets[id] = s.keep(secret.Data)
		if d, delivered := s.Deliveries[id]; delivered && !maps.Equal(before[id], s.Secrets[id]) {
			d.Stale, d.Restart = true, randomWord()
			s.Deliveries[id] = d
		}
	}
}

func (s *state) keep(data map[string][]byte) map[string]string {
	digests := make(map[string]string, len(data))
	for key, content := range data {
		digests[key] = s.digest(content)
		s.Files[digests[key]] = content
	}
	return digests
}

func (s *state) contents(digests map[string]string) map[string][]byte {
	data := make(map[string][]byte, len(digests))
	for key, digest := range digests {
		data[key] = s.Files[digest]
	}
	return data
}

// pending reports whether the workload cluster is known to lack some of the last good config.
func (s *state) pending() bool {
	for id := range s.Secrets {
		if d, delivered := s.Deliveries[id]; !delivered || d.Stale {
			return true
		}
	}
	return false
}

func (s *state) describeSecrets() string {
	noun := "Secret "
	if len(s.Secrets) > 1 {
		noun = "the Secrets "
	}
	return noun + strings.Join(slices.Sorted(maps.Keys(s.Secrets)), ", ")
}

func objectKey(id string) client.ObjectKey {
	namespace, secretName, _ := strings.Cut(id, "/")
	return client.ObjectKey{Namespace: namespace, Name: secretName}
}

// save never removes a node file, to which a template may refer. It creates no Secret for a state that says nothing.
func (s *stored) save(ctx context.Context) error {
	if len(s.Secrets) == 0 && len(s.Refused) == 0 && s.Asked.Attempts == 0 && s.Minted == nil {
		return nil
	}
	encoded, err := json.Marshal(&s.state)
	if err != nil || bytes.Equal(encoded, s.saved) {
		return err
	}
	err = store.Cloud.Write(ctx, s.pass.Client, s.pass.Cluster, func(secret *corev1.Secret) error {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		maps.Copy(secret.Data, s.contents(s.NodeFiles))
		secret.Data[stateKey] = encoded
		if delete(secret.Annotations, v1alpha1.CredentialExpiresAnnotation); !s.expires().IsZero() {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha1.CredentialExpiresAnnotation, s.expires().UTC().Format(time.RFC3339))
		}
		return nil
	})
	if err == nil {
		s.saved = encoded
	}
	return err
}

// discard empties the derived Secret, and so deletes it, but for the node files that a machine may still ask for.
func (s *stored) discard(ctx context.Context) error {
	return store.Cloud.Write(ctx, s.pass.Client, s.pass.Cluster, func(secret *corev1.Secret) error {
		delete(secret.Data, stateKey)
		delete(secret.Annotations, v1alpha1.CredentialExpiresAnnotation)
		unused, err := cluster.Unreferenced(ctx, s.pass.Client, s.pass.Cluster, slices.Sorted(maps.Keys(secret.Data)))
		for _, key := range unused {
			delete(secret.Data, key)
		}
		if len(secret.Data) > 0 {
			s.pass.Requeue(rolloutInterval)
		}
		return err
	})
}

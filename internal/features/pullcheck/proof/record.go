package proof

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// recordFormat starts the annotation. A record in any other format is no proof, and a probe replaces it.
const recordFormat = "v1"

// maxRecord is well above what eight images with their details need.
const maxRecord = 64 << 10

// Subject is what a probe was made under. A change to any of it voids the proof.
type Subject struct {
	// Node is a UID, because names are reused.
	Node types.UID `json:"node"`
	// Machine is a name, because UIDs change in a move. It tells apart two Machines that had one host.
	Machine string `json:"machine,omitempty"`
	// Version is the Cluster's topology version.
	Version string `json:"version"`
	// Kubelet is a hash of the kubelet's version, which changes when a node is upgraded in place.
	Kubelet string `json:"kubelet,omitempty"`
	// Revision is the hash of the pool's credentials and settings.
	Revision string `json:"revision"`
	// Live identifies the last live update that the node took.
	Live string `json:"live,omitempty"`
}

// Record is the outcome of a node's last probe. It is kept on the Node, where it outlives Latchkey's
// process and "clusterctl move", and goes away with the node.
type Record struct {
	Subject
	// Request is a hash of the recheck annotation when the probe began.
	Request string    `json:"request,omitempty"`
	Ended   time.Time `json:"ended"`
	Results []Result  `json:"results"`
	// Failures counts the probes in a row that failed for this subject.
	Failures int `json:"failures,omitempty"`
	// FailedBefore says that an earlier probe definitely failed, and that none has passed since.
	FailedBefore bool `json:"failedBefore,omitempty"`
	// Older says that the probe failed on a node that holds an older bundle than the derived Secret.
	Older bool `json:"older,omitempty"`
}

// Encode returns the value of the Node's annotation. A kubelet may write its own Node's annotations,
// so the record is signed with a key that never leaves the management cluster.
func (r *Record) Encode(key []byte) string {
	// Strings, numbers and a time from the clock always encode.
	body, _ := json.Marshal(r) //nolint:errchkjson
	return recordFormat + " " + sign(key, string(body)) + " " + string(body)
}

func sign(key []byte, body string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(body))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// ReadRecord returns the node's record, or nil if it has none that was signed with the key for this Node.
func ReadRecord(node *corev1.Node, key []byte) *Record {
	return readRecord(node, v1alpha1.ProofAnnotation, key)
}

func readRecord(node *corev1.Node, annotation string, key []byte) *Record {
	mac, body := splitRecord(node, annotation)
	if len(key) == 0 || !hmac.Equal([]byte(mac), []byte(sign(key, body))) {
		return nil
	}
	return decodeRecord(node, body)
}

func splitRecord(node *corev1.Node, annotation string) (mac, body string) {
	value, ok := strings.CutPrefix(node.Annotations[annotation], recordFormat+" ")
	if !ok || len(value) > maxRecord {
		return "", ""
	}
	mac, body, _ = strings.Cut(value, " ")
	return mac, body
}

func decodeRecord(node *corev1.Node, body string) *Record {
	r := &Record{}
	if err := json.Unmarshal([]byte(body), r); err != nil || r.Node != node.UID || len(r.Results) == 0 {
		return nil
	}
	return r
}

// Failure returns the result that best explains a failed probe, or nil if every image was pulled.
func (r *Record) Failure() *Result {
	at := slices.IndexFunc(r.Results, func(result Result) bool { return definite(result.Failure) })
	if at < 0 {
		at = slices.IndexFunc(r.Results, func(result Result) bool { return result.Failure != "" })
	}
	if at < 0 {
		return nil
	}
	return &r.Results[at]
}

// hasFailed reports whether the node has definitely failed since it last pulled. A time-out or a rate
// limit, which repeated wrong logins invite, takes nothing back. The record may be nil.
func (r *Record) hasFailed() bool {
	if r == nil {
		return false
	}
	failure := r.Failure()
	return failure != nil && (r.FailedBefore || definite(failure.Failure))
}

// LiveMark returns the Subject.Live of a probe that begins on the node now. It changes with each live
// update. The node can write both parts, so it is hashed.
func LiveMark(node *corev1.Node) string {
	revision, updated := node.Annotations[v1alpha1.NodeRevisionAnnotation], node.Annotations[v1alpha1.NodeUpdatedAnnotation]
	if updated == "" {
		return ""
	}
	return shortHash(revision + "@" + updated)
}

func shortHash(text string) string {
	if text == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:6])
}

// SinceLiveUpdate returns the node's last probe if that cannot have used a login from before its last live
// update, and otherwise nil. No probe starts while the kubelet may still cache one.
//
// It does not check the signature. The caller already takes the node's word for the revision that it holds.
func SinceLiveUpdate(node *corev1.Node) *Record {
	_, body := splitRecord(node, v1alpha1.ProofAnnotation)
	if r := decodeRecord(node, body); r != nil && r.Live == LiveMark(node) {
		return r
	}
	return nil
}

// maxSkew is how far the clock of the replica that marked a node may be ahead.
const maxSkew = time.Minute

// CacheExpiry returns when the node's kubelet has forgotten the logins from before its last live update.
// A time in the future is not one that Latchkey wrote, and counts for nothing.
func CacheExpiry(node *corev1.Node, cache time.Duration, now time.Time) time.Time {
	updated, err := time.Parse(time.RFC3339, node.Annotations[v1alpha1.NodeUpdatedAnnotation])
	if err != nil || updated.After(now.Add(maxSkew)) {
		return time.Time{}
	}
	// The annotation drops fractions of a second.
	return updated.Add(cache + time.Second)
}

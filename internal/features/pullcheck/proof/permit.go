package proof

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

const (
	// PermitLife is how long a permit is honoured. It bounds what a controller that has died, or has
	// lost sight of the workload cluster, can leave behind.
	PermitLife = 30 * time.Second
	// PermitRenewal is the age at which a permit that Cluster API has not used yet is renewed.
	PermitRenewal = 10 * time.Second
)

// Permit is the controller's word to the hook that the gate is open. It exists only between the
// moment when every pool has the version and the end of the upgrade, so a Cluster at rest costs no writes.
type Permit struct {
	At time.Time `json:"at"`
	// Fingerprint covers all that the decision took from the management cluster.
	Fingerprint string `json:"fingerprint"`
	// Cutoff leaves newer Machines out of the fingerprint, so that an autoscaler cannot keep voiding it.
	Cutoff time.Time `json:"cutoff"`
}

// Permit returns the permit of a survey that Decide has found open.
func (s *Survey) Permit(now time.Time) Permit {
	var cutoff time.Time
	for i := range s.Rows {
		if r := &s.Rows[i]; r.Counts && r.Machine != nil && r.Machine.CreationTimestamp.After(cutoff) {
			cutoff = r.Machine.CreationTimestamp.UTC()
		}
	}
	return Permit{At: now.UTC(), Fingerprint: s.fingerprint(cutoff), Cutoff: cutoff}
}

// Encode returns the value of ReleaseAnnotation.
func (p Permit) Encode() string {
	// A string and two times from the clock always encode.
	encoded, _ := json.Marshal(p) //nolint:errchkjson
	return string(encoded)
}

// Permitted returns the age of the permit among the annotations, or false if there is none that holds
// for the Cluster as it is now.
func (v *View) Permitted(annotations map[string]string, now time.Time) (time.Duration, bool) {
	var p Permit
	if err := json.Unmarshal([]byte(annotations[v1alpha1.ReleaseAnnotation]), &p); err != nil {
		return 0, false
	}
	// Another replica's clock may be ahead.
	age := now.Sub(p.At)
	return age, age.Abs() <= PermitLife && p.Fingerprint == v.fingerprint(p.Cutoff)
}

func (v *View) fingerprint(cutoff time.Time) string {
	text := fmt.Appendln(nil, recordFormat, v.Cluster.UID, v.Edition(), v.Cluster.Spec.Topology.Version,
		shortHash(v.Cluster.Annotations[v1alpha1.RecheckAnnotation]), v.credentialsProblem(), v.External.Revision)
	for _, p := range v.Pools {
		text = fmt.Appendln(text, p.ID(), p.OS, p.Version, p.Revision)
		if p.MachinePool != nil && mayBeInScope(p.Pool) {
			for i := range p.MachinePool.Status.NodeRefs {
				text = fmt.Appendln(text, p.MachinePool.Status.NodeRefs[i].Name, p.MachinePool.Status.NodeRefs[i].UID)
			}
		}
	}
	for _, m := range v.Machines {
		if m.Pool != nil && mayBeInScope(m.Pool.Pool) && !m.Deleting() && !m.CreationTimestamp.After(cutoff) {
			text = fmt.Appendln(text, m.UID, m.Status.NodeRef.Name)
		}
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

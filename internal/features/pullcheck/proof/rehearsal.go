package proof

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
)

// RehearsalField is named by each hold for a rehearsal.
const RehearsalField = "pullCheck.beforeUpgrade"

// Rehearsed is the controller's word to the hook about an upgrade that has not begun.
type Rehearsed struct {
	// Fingerprint covers what the outcome depends on in the management cluster.
	Fingerprint string `json:"fingerprint"`
	// Message is empty once each node has pulled. Holds is false if it only warns.
	Message string `json:"message,omitempty"`
	Holds   bool   `json:"holds,omitempty"`
}

func withVersion(images []v1alpha1.ProbeImage, version string) []v1alpha1.ProbeImage {
	images = slices.Clone(images)
	for i := range images {
		images[i].Image = strings.ReplaceAll(images[i].Image, "{version}", strings.ReplaceAll(version, "+", "_"))
	}
	return images
}

func rehearses(p *cluster.Pool) bool {
	return p.Variables.PullCheck != nil && p.Variables.PullCheck.BeforeUpgrade != nil
}

// rehearsing reports whether an upgrade waits to begin, and some pool has images to try first.
func (v *View) rehearsing() bool {
	return v.UpgradePending() && slices.ContainsFunc(v.AllPools(), rehearses)
}

func (v *View) rehearsalFingerprint() string {
	text := v.Edition() + v.Cluster.Spec.Topology.Version + v.Cluster.Annotations[v1alpha1.RecheckAnnotation]
	for _, p := range v.AllPools() {
		text += " " + p.Revision
	}
	return shortHash(text)
}

// Rehearsal returns one row for each kind of node that must pull an upgrade's images first, and what they come to.
// Nodes are of one kind if they have the same operating system, build, credentials and images.
func (s *Survey) Rehearsal(key []byte) (rows []Row, outcome *Rehearsed) {
	if !s.rehearsing() {
		return nil, nil
	}
	failing := sets.New[*corev1.Node]()
	for i := range s.Rows {
		if s.Rows[i].Verdict == Failed {
			failing.Insert(s.Rows[i].Node)
		}
	}
	// The choice stays with a node that has begun, unless that cannot pull at all.
	merit := func(r *Row) int {
		return slices.Index([]bool{r.Proven(), Ready(r.Node) && !failing.Has(r.Node) && r.Current, Ready(r.Node) && !failing.Has(r.Node), Ready(r.Node), true}, true)
	}
	chosen := map[string]Row{}
	for _, m := range s.members {
		if m.Node == nil || !m.Served() || m.Unclaimed || !rehearses(m.Pool) {
			continue
		}
		images := withVersion(m.Pool.Variables.PullCheck.BeforeUpgrade.Images, s.Cluster.Spec.Topology.Version)
		r := Row{Member: m, Rehearsal: true, Images: forBuild(forPool(asRunning(m.Pool.Pool, m.Node), images), m.Node)}
		if len(r.Images) == 0 {
			continue
		}
		r.judge(s.View, key)
		kind := fmt.Sprint(platformOf(&r), m.Pool.Revision, r.Images, Enforces(m.Pool.Pool))
		if other, ok := chosen[kind]; !ok || merit(&r) < merit(&other) {
			chosen[kind] = r
		}
	}

	outcome = &Rehearsed{Fingerprint: s.rehearsalFingerprint()}
	var gravest finding
	for _, kind := range slices.Sorted(maps.Keys(chosen)) {
		r := chosen[kind]
		rows = append(rows, r)
		if f := (finding{enforced: Enforces(r.Pool.Pool), failed: r.Verdict == Failed}); !r.Proven() && (outcome.Message == "" || f.weight() > gravest.weight()) {
			gravest, outcome.Holds = f, f.enforced
			outcome.Message = "Before the upgrade, nodes must pull the images in " + RehearsalField + ". " +
				strings.ReplaceAll(s.Explain(&r), "pullCheck.images", RehearsalField+".images")
		}
	}
	return rows, outcome
}

// NeedsRehearsal reports whether the upgrade may be held for its images. Only then is the state needed.
func (v *View) NeedsRehearsal() bool {
	return v.rehearsing() && slices.ContainsFunc(v.AllPools(), func(p *cluster.Pool) bool { return rehearses(p) && Enforces(p.Pool) })
}

// RehearsalHold returns why an upgrade that needs a rehearsal must not begin, or "".
func (v *View) RehearsalHold(state State) string {
	switch r := state.Rehearsed; {
	case r == nil || r.Fingerprint != v.rehearsalFingerprint():
		return "Waiting for Latchkey to have nodes pull the images in " + RehearsalField + ". If this lasts, see the condition " + v1alpha1.RegistryPullVerifiedCondition
	case r.Holds:
		return r.Message
	}
	return ""
}

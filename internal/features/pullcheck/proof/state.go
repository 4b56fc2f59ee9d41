package proof

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
)

// State is what a Cluster's check must remember and cannot work out again. It holds no management
// cluster's UIDs or times, since "clusterctl move" changes those. Its methods never edit shared slices or maps.
type State struct {
	// Key signs the nodes' records.
	Key []byte `json:"key"`
	// Unchecked lists the pools that were out of scope when last seen.
	Unchecked []string `json:"unchecked,omitempty"`
	// Serving lists, sorted, the Machines that had a node when their pool came into scope.
	Serving []string `json:"serving,omitempty"`
	// Tainted says that some pool has had the start-up taint.
	Tainted bool `json:"tainted,omitempty"`
	// Skipped is the last version whose skip-checks annotation was announced.
	Skipped string   `json:"skipped,omitempty"`
	Reached *Reached `json:"reached,omitempty"`
	// Rehearsed is set while an upgrade waits to begin.
	Rehearsed *Rehearsed `json:"rehearsed,omitempty"`
}

// Reached is how a Cluster stood when every pool first had an upgrade's version.
type Reached struct {
	Version string    `json:"version"`
	At      time.Time `json:"at"`
	// Members are the Machines' names, and the UIDs of the nodes that had no Machine.
	Members []string `json:"members,omitempty"`
	// Replicas are by pool. They only ever go down.
	Replicas map[string]int `json:"replicas,omitempty"`
}

// NewState returns the state of a check that has just been set.
func NewState(v *View, key []byte) State {
	s := State{Key: key}
	// A Cluster that has the condition has been checked before and has lost its state. Its Machines
	// that never passed must not pass now.
	checked := meta.FindStatusCondition(v.Cluster.Status.Conditions, v1alpha1.RegistryPullVerifiedCondition)
	if checked == nil || checked.Reason == v1alpha1.SecretConflictReason {
		for _, p := range v.Pools {
			s.Unchecked = append(s.Unchecked, p.ID())
		}
	}
	return s
}

// TrackScope notes the Machines of the pools that have come into scope. A pool that is born in
// scope has none that served before, however late this is called.
func (s *State) TrackScope(v *View) {
	var unchecked []string
	entered := map[*cluster.Pool]bool{}
	for _, p := range v.Pools {
		s.Tainted = s.Tainted || Taints(p.Pool)
		if !mayBeInScope(p.Pool) {
			unchecked = append(unchecked, p.ID())
		} else if slices.Contains(s.Unchecked, p.ID()) {
			entered[p] = true
		}
	}
	s.Unchecked = unchecked
	if len(entered) == 0 {
		return
	}
	var serving []string
	for _, m := range v.Machines {
		failed := conditionOf(m) != nil && conditionOf(m).Status == metav1.ConditionFalse
		if s.serving(m.Name) || entered[m.Pool] && m.Status.NodeRef.IsDefined() && !failed {
			serving = append(serving, m.Name)
		}
	}
	s.Serving = serving
}

func (s *State) serving(machine string) bool {
	_, found := slices.BinarySearch(s.Serving, machine)
	return found
}

// TrackUpgrade notes what the upgrade must wait for, at the moment when every pool has its version.
func (s *State) TrackUpgrade(survey *Survey, now time.Time) {
	version := survey.Cluster.Spec.Topology.Version
	if !cluster.Upgrading(survey.Cluster) || s.Reached != nil && s.Reached.Version != version {
		s.Reached = nil
	}
	if !cluster.Upgrading(survey.Cluster) || s.Reached == nil && !survey.reached(survey.Rows) {
		return
	}

	reached := &Reached{Version: version, At: now.UTC().Truncate(time.Second)}
	if s.Reached != nil {
		reached.At, reached.Members = s.Reached.At, s.Reached.Members
	} else {
		reached.Members = survey.identities()
	}
	// Pools and Machines that are out of scope are noted too: they may come into it during the hold.
	for _, p := range survey.Pools {
		if replicas := s.Reached.required(p); replicas > 0 {
			if reached.Replicas == nil {
				reached.Replicas = map[string]int{}
			}
			reached.Replicas[p.ID()] = replicas
		}
	}
	s.Reached = reached
}

func (s *Survey) identities() []string {
	var members []string
	for _, m := range s.Machines {
		members = append(members, m.Name)
	}
	for i := range s.Rows {
		if machine, node := s.Rows[i].identities(); machine == "" {
			members = append(members, node)
		}
	}
	return members
}

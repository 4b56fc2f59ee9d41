package proof

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
)

var admissions = map[string]string{
	v1alpha1.VerifiedReason:           "The node has pulled its probe images.",
	v1alpha1.NotRequiredReason:        "No pull check covers this Machine.",
	v1alpha1.ServingBeforeCheckReason: "The Machine was in service before the pull check was set.",
	v1alpha1.WarnOnlyReason:           "The pull check holds nothing, because its mode is Warn.",
	v1alpha1.SkippedReason:            "The pull check was skipped for this upgrade.",
}

// Readiness is what must be written to a Machine.
type Readiness struct {
	Machine *clusterv1.Machine
	// Admitted, unless it is empty, is a new value for AdmittedAnnotation. It is written first.
	Admitted string
	// Condition is nil if the Machine's own is right.
	Condition *metav1.Condition
}

// Readiness lists the Machines that need a write. The state and the survey may be nil: most Machines
// need neither. Nothing is written to a Machine that merely awaits its probe.
func (v *View) Readiness(state *State, survey *Survey) []Readiness {
	rows := map[string]*Row{}
	if survey != nil {
		for i := range survey.Rows {
			if r := &survey.Rows[i]; r.Machine != nil {
				rows[r.Machine.Name] = r
			}
		}
	}
	var writes []Readiness
	for _, m := range v.Machines {
		if m.Deleting() {
			continue
		}
		if write := v.readiness(m, state, rows[m.Name]); write.Admitted != "" || write.Condition != nil {
			writes = append(writes, write)
		}
	}
	return writes
}

func (v *View) readiness(m cluster.Machine, state *State, row *Row) Readiness {
	write, have := Readiness{Machine: m.Machine}, conditionOf(m)
	inScope := v.Topology != nil && (m.Pool != nil && mayBeInScope(m.Pool.Pool) || m.Pool == nil && m.ClaimsPool())
	if !inScope && have == nil && !Gated(m.Spec.ReadinessGates) {
		return write
	}

	want := metav1.Condition{Type: v1alpha1.RegistryPullVerifiedCondition, ObservedGeneration: m.Generation}
	if reason := v.admission(m, inScope, state, row); reason != "" {
		if inScope && admissions[m.Annotations[v1alpha1.AdmittedAnnotation]] == "" {
			write.Admitted = reason
		}
		if have != nil && have.Status == metav1.ConditionTrue {
			return write
		}
		want.Status, want.Reason, want.Message = metav1.ConditionTrue, reason, admissions[reason]
		write.Condition = &want
	} else if row != nil && row.Verdict == Failed {
		want.Status, want.Reason, want.Message = metav1.ConditionFalse, row.Reason(), v.Explain(row)
		if have == nil || have.Reason != want.Reason || have.Message != want.Message {
			write.Condition = &want
		}
	}
	return write
}

// admission returns the reason for which the Machine passes its gate, or "" if it does not.
func (v *View) admission(m cluster.Machine, inScope bool, state *State, row *Row) string {
	if reason := m.Annotations[v1alpha1.AdmittedAnnotation]; admissions[reason] != "" {
		return reason
	}
	// A gate that turned false would make a serving Machine the first to be deleted.
	if have := conditionOf(m); have != nil && have.Status == metav1.ConditionTrue {
		if have.Reason == v1alpha1.NotRequiredReason || admissions[have.Reason] == "" {
			return v1alpha1.ServingBeforeCheckReason
		}
		return have.Reason
	}
	switch {
	case !inScope:
		return v1alpha1.NotRequiredReason
	case state != nil && state.serving(m.Name):
		return v1alpha1.ServingBeforeCheckReason
	case row != nil && row.Proven():
		return v1alpha1.VerifiedReason
	case m.Pool != nil && !Enforces(m.Pool.Pool):
		return v1alpha1.WarnOnlyReason
	case cluster.Skipping(v.Cluster):
		return v1alpha1.SkippedReason
	}
	return ""
}

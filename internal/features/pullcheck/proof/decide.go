package proof

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/topology"
)

// Decision is what a survey means for the Cluster.
type Decision struct {
	// Verified means that every node that counts has current proof.
	Verified bool
	// Open means that what is missing, if anything, holds nothing, because its mode is Warn.
	Open bool
	// Reason and Message tell of the gravest finding. They stay the same while that does.
	Reason, Message string
}

// finding is one thing that keeps the Cluster from being verified.
type finding struct {
	enforced, failed bool
	reason           string
	// message is called for one finding of thousands.
	message func() string
}

func (f *finding) weight() (weight int) {
	if f.enforced {
		weight += 2
	}
	if f.failed {
		weight++
	}
	return weight
}

// Decide marks the rows that count, and decides. Reached is nil until every pool is at the upgrade's
// version, and outside an upgrade: then every row counts.
func (s *Survey) Decide(reached *Reached) Decision {
	if !cluster.Upgrading(s.Cluster) || reached != nil && reached.Version != s.Cluster.Spec.Topology.Version {
		reached = nil
	}
	var gravest *finding
	report := func(f finding) {
		if gravest == nil || f.weight() > gravest.weight() {
			gravest = &f
		}
	}
	if problem := s.credentialsProblem(); problem != "" {
		report(finding{Enforced(s.Topology), true, v1alpha1.CredentialsNotReadyReason, func() string { return problem }})
	}

	missing := s.count(reached)
	late := false
	for i := range s.Rows {
		switch r := &s.Rows[i]; {
		case r.Verdict == Verified:
		case !r.Counts:
			late = true
		default:
			report(finding{Enforces(r.Pool.Pool), r.Verdict == Failed, r.Reason(), func() string { return s.Explain(r) }})
		}
	}
	for _, p := range s.Pools {
		if missing[p] > 0 {
			report(finding{Enforces(p.Pool), false, v1alpha1.ProofPendingReason, func() string {
				return fmt.Sprintf("Waiting for %s, which has fewer nodes than replicas. If that lasts, see its conditions.", p)
			}})
		}
	}

	switch {
	case gravest != nil:
		return Decision{Open: !gravest.enforced, Reason: gravest.reason, Message: gravest.message()}
	case late:
		return verified("Every node that the upgrade waits for has pulled. Newer nodes count only if they fail.")
	case len(s.Rows) == 0:
		return verified(NoneInScope)
	default:
		return verified("Every node in scope has pulled.")
	}
}

// NoneInScope is the message of a decision that opens the gate although nothing has been checked.
const NoneInScope = "No node is in scope."

func verified(message string) Decision {
	return Decision{Verified: true, Open: true, Reason: v1alpha1.VerifiedReason, Message: message}
}

// count marks the rows that count, and returns how many nodes each pool is short of.
func (s *Survey) count(reached *Reached) map[*cluster.Pool]int {
	missing := map[*cluster.Pool]int{}
	for _, p := range s.Pools {
		if mayBeInScope(p.Pool) {
			missing[p] = reached.required(p)
		}
	}
	var members sets.Set[string]
	if reached != nil {
		members = sets.New(reached.Members...)
	}
	for i := range s.Rows {
		r := &s.Rows[i]
		machine, node := r.identities()
		r.Counts = reached == nil || members.Has(machine) || members.Has(node) || r.Verdict == Verified || r.hasFailed()
		if r.Counts {
			missing[r.Pool]--
		}
	}
	// A newer node that stands in for one that has gone counts as that one did.
	for i := range s.Rows {
		if r := &s.Rows[i]; !r.Counts && missing[r.Pool] > 0 {
			r.Counts = true
			missing[r.Pool]--
		}
	}
	return missing
}

// required is how many verified nodes the pool must have.
func (r *Reached) required(p *cluster.Pool) int {
	if r == nil {
		return p.Replicas
	}
	return min(p.Replicas, r.Replicas[p.ID()])
}

// Reason is the reason of a condition that tells of this row.
func (r *Row) Reason() string {
	if failure := r.Failure(); failure != nil {
		return string(failure.Failure)
	}
	if r.Verdict == Verified {
		return v1alpha1.VerifiedReason
	}
	return v1alpha1.ProofPendingReason
}

// Warnings lists the MachineDeployments in which a bad key could cost more than one machine.
func (v *View) Warnings() []string {
	var warnings []string
	for _, p := range v.Pools {
		if p.Kind != topology.MachineDeployment || p.Deployment == nil || !Enforces(p.Pool) || len(Images(p.Pool)) == 0 {
			continue
		}
		switch {
		case !Gated(p.Deployment.Spec.Template.Spec.ReadinessGates):
			warnings = append(warnings, fmt.Sprintf(
				"%s lacks the readiness gate %s, so a rollout will not stop at a node that cannot pull. Add it to the class, and to the pool's own readinessGates if it has any.",
				p, v1alpha1.RegistryPullVerifiedCondition))
		case deletesFirst(p):
			warnings = append(warnings, fmt.Sprintf(
				"%s deletes old machines before new ones have pulled. Give it the RollingUpdate strategy with maxUnavailable 0.", p))
		}
	}
	for _, p := range v.Pools {
		byIdentity := func(probe v1alpha1.ProbeImage) bool {
			return v.Advisor.RefusedPullFix(v.Topology, p.Pool, cmp.Or(onlyMirror(p.Pool, probe.Image), Registry(probe.Image))) != ""
		}
		if v.Advisor != nil && slices.ContainsFunc(Images(p.Pool), byIdentity) {
			return append(warnings, v.Advisor.ProofCaveat())
		}
	}
	return warnings
}

func deletesFirst(p *cluster.Pool) bool {
	strategy := p.Deployment.Spec.Rollout.Strategy
	if strategy.Type == clusterv1.OnDeleteMachineDeploymentStrategyType {
		return true
	}
	if strategy.RollingUpdate.MaxUnavailable == nil {
		return false
	}
	// Cluster API rounds a percentage down, and makes it 1 if there may be no surge either.
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(strategy.RollingUpdate.MaxUnavailable, p.Replicas, false)
	surge, _ := intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(strategy.RollingUpdate.MaxSurge, intstr.FromInt32(1)), max(p.Replicas, 1), true)
	return unavailable > 0 || surge == 0
}

package revision

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-latchkey/latchkey/internal/platform"
)

// Finding is a registry's answer to one question about a revision.
type Finding struct {
	Host string
	// Subject is what was asked about, whatever the login. Question is a digest that also covers the login.
	Subject, Question string
	Answer            platform.Answer
	// Anonymous says that there was no login to give, and Missing that the answer is about the image, not the login.
	Anonymous, Missing bool
	// Fault is whole sentences, for an answer that is Refused.
	Fault string
}

// Checked takes the registry check's findings. A revision that is not in the map keeps its verdicts. One
// that is there needs its pools' Served and Fallback beside it, for its findings are judged against theirs.
func (s *State) Checked(findings map[ID][]Finding) {
	accepted, current := sets.New(s.Accepted...), sets.New[string]()
	for _, list := range findings {
		for _, f := range list {
			if current.Insert(f.Subject, f.Question); f.Answer == platform.Accepted {
				accepted.Insert(f.Subject, f.Question)
			}
		}
	}
	if len(findings) == len(s.Revisions) {
		accepted = accepted.Intersection(current)
	}
	s.Accepted, s.checking = sets.List(accepted), true

	for id, list := range findings {
		r, unchecked, silent, refusal := s.Revisions[id], sets.New[string](), false, ""
		for _, f := range list {
			if !f.Anonymous && !accepted.Has(f.Question) {
				unchecked.Insert(f.Host)
			}
			if f.Answer == platform.Refused && !f.Missing && !f.Anonymous && accepted.Has(f.Question) {
				refusal = cmp.Or(refusal, f.Fault)
			}
			silent = silent || f.Answer == platform.Unanswered && accepted.Has(f.Question)
		}
		r.Asked, r.Unchecked = true, sets.List(unchecked)
		r.Doubted = slices.ContainsFunc(list, func(f Finding) bool { return f.Answer == platform.Refused && !f.Missing && !f.Anonymous })
		if refusal != "" || !silent {
			r.Refusal = refusal
		}
		s.judge(id, findings, accepted)
	}
}

// judge makes or lifts the registry's rejection of a revision.
func (s *State) judge(id ID, findings map[ID][]Finding, accepted sets.Set[string]) {
	r := s.Revisions[id]
	if r.Rejection != nil && r.Rejection.By != ByRegistry {
		return
	}
	for _, p := range s.present() {
		before := p.Served
		if before == id {
			before = p.Fallback
		}
		// With no stable revision to go back to, a refusal only warns.
		if id != p.Latest && id != p.Next && id != p.Served || before == "" && !p.Replaced {
			continue
		}
		var rejection *Rejection
		for _, f := range findings[id] {
			// A login that has worked and is in use makes its revision one that is known to fail.
			if f.Answer == platform.Refused && (id != p.Served || !accepted.Has(f.Question)) && counts(f, findings[before], before != "", accepted) {
				rejection = cmp.Or(rejection, &Rejection{By: ByRegistry, Cause: f.Fault, Changes: append(s.changes(p, id), f.Question), Attempt: s.Attempt})
				rejection.Refused = sets.List(sets.New(rejection.Refused...).Insert(f.Question))
			}
		}
		if rejection != nil {
			r.Rejection = rejection
			return
		}
	}
	// Silence is no verdict, so it lifts a rejection only if the user has asked for another try.
	if r.Rejection != nil && (r.Rejection.Attempt != s.Attempt || !slices.ContainsFunc(findings[id], func(f Finding) bool {
		return f.Answer != platform.Accepted && slices.Contains(r.Rejection.Changes, f.Question)
	})) {
		r.Rejection = nil
	}
}

// counts reports whether a refusal says something about the change. A registry that has always refused
// the management cluster may do so for its address.
func counts(f Finding, before []Finding, hasBefore bool, accepted sets.Set[string]) bool {
	if slices.ContainsFunc(before, func(old Finding) bool { return old.Question == f.Question }) {
		return false
	}
	isNew := hasBefore && !slices.ContainsFunc(before, func(old Finding) bool { return old.Subject == f.Subject && old.Anonymous == f.Anonymous })
	return accepted.Has(f.Subject) || isNew && (!f.Anonymous || f.Missing)
}

// NotChecked says that the registry check is off, which takes back all that it has said.
func (s *State) NotChecked() {
	s.checking = false
	for _, r := range s.Revisions {
		if r.Asked, r.Doubted, r.Unchecked, r.Refusal = false, false, nil, ""; r.Rejection != nil && r.Rejection.By == ByRegistry {
			r.Rejection = nil
		}
	}
}

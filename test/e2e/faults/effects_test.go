package faults

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// effect is a thing that must happen in a run, or its checks have had nothing to judge.
type effect string

const (
	deliveredLive    effect = "live rotations"
	canaryRejected   effect = "rejections by a canary"
	registryRejected effect = "rejections by the registry"
	waveStopped      effect = "stopped waves"
	cloudRefused     effect = "refused cloud passwords"
	revoked          effect = "revoked credentials"
	mintCutShort     effect = "crashes while minting"
	keystoneMissed   effect = "calls to a Keystone that was down"
)

// note counts an effect once for each subject.
func (a *audit) note(e effect, subject string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.seen[e] = sets.New(subject).Union(a.seen[e])
}

// forgetEffects keeps the set-up from counting as an event's doing.
func (a *audit) forgetEffects() {
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.seen)
}

func (a *audit) lacks(effects []effect) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, e := range effects {
		if a.seen[e].Len() == 0 {
			err = errors.Join(err, fmt.Errorf("there have been no %s", e))
		}
	}
	return err
}

func (a *audit) describeEffects() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	var counts []string
	for _, e := range slices.Sorted(maps.Keys(a.seen)) {
		counts = append(counts, fmt.Sprint(e, ": ", a.seen[e].Len()))
	}
	return strings.Join(counts, ", ")
}

// replay lets each fault that has had no effect, as when no leader saw it, happen alone until it has.
func (r *run) replay(faults []fault) {
	ctx, replayed := r.t.Context(), false
	for _, f := range faults {
		if r.audit.lacks(f.effects) == nil {
			continue
		}
		r.logStep("alone: " + f.name)
		must(r.t, f.begin(ctx, 0))
		sandboxtest.Eventually(r.t, fmt.Sprintf("%q to have an effect", f.name), func() error { return r.audit.lacks(f.effects) })
		if replayed = true; f.end != nil {
			must(r.t, f.end(ctx))
		}
	}
	if replayed {
		r.converge()
	}
}

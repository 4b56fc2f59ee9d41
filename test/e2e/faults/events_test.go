package faults

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
)

// fault is one thing that can happen.
type fault struct {
	name string
	// begin takes a random number, with which it picks among its variants.
	begin func(ctx context.Context, pick int) error
	// end is nil if the repair is Latchkey's job or the kubelet's.
	end func(ctx context.Context) error
	// grace is added to the pause that follows. Without it there would hardly ever be a leader to test.
	grace time.Duration
	// lingers is added to the number of events that it lasts for.
	lingers int
	// effects are what it must have led to by the end of the run.
	effects []effect
	// long keeps a fault that is slow to recover from out of the short run.
	long bool
}

// event is a fault with all that the seed decides about it.
type event struct {
	fault
	pick int
	// lasts is how many further events begin before this one ends.
	lasts int
	pause time.Duration
}

// deal shuffles the faults again and again, so that each happens once before any happens twice.
func deal(faults []fault, seed uint64, count int) []event {
	random := rand.New(rand.NewPCG(seed, 0))
	var events []event
	for len(events) < count {
		for _, i := range random.Perm(len(faults)) {
			events = append(events, event{
				fault: faults[i], pick: random.IntN(1 << 16), lasts: faults[i].lingers + random.IntN(5),
				pause: faults[i].grace + time.Duration(random.IntN(800))*time.Millisecond,
			})
		}
	}
	return events[:count]
}

func (r *run) faults() []fault {
	faults := slices.Concat(r.processFaults(), linkFaults("the management cluster", r.s.Management.Link), []fault{r.registryFault()})
	for _, m := range r.members {
		proof := newOutput(r.s.Management, m.Namespace, m.Name+proofSuffix, nil)
		faults = slices.Concat(faults, linkFaults("the workload cluster "+m.Name, m.Workload.Link), m.sourceFaults(),
			derivedFaults(m.nodes), derivedFaults(m.cloud), derivedFaults(proof))
	}
	return slices.DeleteFunc(faults, func(f fault) bool { return f.long && !isLong() })
}

func (r *run) processFaults() []fault {
	// Between two leaders, any replica will do.
	roles := func(ctx context.Context, pick int) (first, second *sandbox.Latchkey) {
		at := slices.Index(r.replicas, leader(ctx, r.replicas...))
		if at < 0 {
			at = pick % 2
		}
		return r.replicas[at], r.replicas[1-at]
	}
	process := func(name string, grace time.Duration, act func(ctx context.Context, first, second *sandbox.Latchkey)) fault {
		return fault{name: name, grace: grace, begin: func(ctx context.Context, pick int) error {
			first, second := roles(ctx, pick)
			act(ctx, first, second)
			return nil
		}}
	}
	return []fault{
		process("kill the leader", leaseDuration, func(_ context.Context, first, _ *sandbox.Latchkey) { first.Kill() }),
		process("kill the follower", 0, func(_ context.Context, _, second *sandbox.Latchkey) { second.Kill() }),
		process("kill both replicas", leaseDuration, func(_ context.Context, first, second *sandbox.Latchkey) {
			first.Kill()
			second.Kill()
		}),
		process("stop the leader", 0, func(ctx context.Context, first, _ *sandbox.Latchkey) {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			// Another fault may have ended it already, or may slow its exit.
			_ = first.Stop(ctx)
		}),
		{name: "take the Lease from the leader", grace: leaseDuration, begin: func(ctx context.Context, _ int) error {
			lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.LatchkeyNamespace, Name: "latchkey"}}
			return r.s.Client.Patch(ctx, lease, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"holderIdentity": "nobody"}}`)))
		}},
	}
}

func linkFaults(name string, link *sandbox.Link) []fault {
	restore := func(context.Context) error { link.Restore(); return nil }
	return []fault{
		{name: "cut " + name, end: restore, begin: func(context.Context, int) error { link.Cut(); return nil }},
		{name: "hang " + name, end: restore, begin: func(context.Context, int) error { link.Hang(); return nil }},
	}
}

func (r *run) registryFault() fault {
	closed := false
	return fault{
		name: "cut the registry",
		begin: func(context.Context, int) error {
			if !closed {
				r.s.Registry.Close()
			}
			closed = true
			return nil
		},
		end: func(context.Context) error {
			if !closed {
				return nil
			}
			closed = false
			return r.s.Registry.Reopen()
		},
	}
}

func (m *member) sourceFaults() []fault {
	faults := append(m.clouds.faults(), fault{
		name: "mistype " + m.clouds.String(), effects: []effect{cloudRefused}, end: m.clouds.correct,
		begin: func(ctx context.Context, _ int) error { return m.clouds.mistype(ctx) },
	})
	if m.follows == nil {
		faults = append(faults, m.pull.faults()...)
	}
	for _, s := range m.rotating() {
		f := fault{name: "rotate " + s.String(), begin: func(ctx context.Context, _ int) error { return s.rotate(ctx) }}
		if m.live && s == m.pull {
			f.effects = []effect{deliveredLive}
		}
		faults = append(faults, f)
	}
	// With bootstrap delivery alone, new machines may get a wrong password.
	if m.live {
		faults = append(faults, m.wrongPullPassword(true), m.wrongPullPassword(false))
	}
	if m.mints {
		faults = append(faults, m.minter.faults()...)
	}
	return faults
}

func (s *source) faults() []fault {
	return []fault{
		{name: "delete " + s.String(), end: s.mend, begin: func(ctx context.Context, _ int) error {
			return client.IgnoreNotFound(s.owner.DeleteSecret(ctx, s.name))
		}},
		{name: "corrupt " + s.String(), end: s.mend, begin: func(ctx context.Context, pick int) error {
			data := s.content(s.password())
			whole := data[s.key]
			data[s.key] = []string{whole[:len(whole)-2], "", "{}", "\x00\xff" + whole}[pick%4]
			return s.put(ctx, data)
		}},
	}
}

func derivedFaults(o *output) []fault {
	return []fault{
		{name: "delete " + o.key.Name, begin: func(ctx context.Context, _ int) error { return o.remove(ctx) }},
		{name: "corrupt " + o.key.Name, begin: func(ctx context.Context, pick int) error {
			return o.damage(ctx, func(secret *corev1.Secret) { corrupt(secret, pick) })
		}},
	}
}

func corrupt(secret *corev1.Secret, pick int) {
	keys := slices.Sorted(maps.Keys(secret.Data))
	if len(keys) == 0 {
		return
	}
	switch one := keys[pick/4%len(keys)]; pick % 4 {
	case 0:
		delete(secret.Data, one)
	case 1:
		secret.Data[one] = secret.Data[one][:len(secret.Data[one])/2]
	case 2:
		for _, key := range keys {
			secret.Data[key] = []byte("garbage")
		}
	case 3:
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha1.RevisionsAnnotation, "garbage")
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha1.ReleaseAnnotation, "{}")
	}
}

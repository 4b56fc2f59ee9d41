package registrycheck

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/netguard"
)

const (
	// Each account may be refused this often in a row, and then once for each refusalInterval. That stays
	// below the five failures at which directories commonly lock one.
	refusalBurst    = 4
	refusalInterval = 5 * time.Minute
	// patience is how long a login waits for its turn before it goes on as unchecked.
	patience = 10 * time.Minute

	// The wait after a refusal, or after silence, doubles each time.
	firstSilence = 15 * time.Second
	maxSilence   = 10 * time.Minute

	// freshFor is how old a good answer may be to let a change through. A Secret may go back to a login that was revoked since.
	freshFor = time.Minute

	// parallelQuestions bounds what one pass has in flight.
	parallelQuestions = 16
)

// asker asks each question once, however many Clusters have it, and never makes a caller wait.
type asker struct {
	dialer   netguard.Dialer
	clock    clock.PassiveClock
	interval time.Duration

	mu sync.Mutex
	// inquiries are by a hash of the question, and accounts by host and user.
	inquiries, accounts *cache.Expiring
}

// inquiry is one question over time.
type inquiry struct {
	answer
	// began is when the answer was asked for, and expires when it must be asked for again.
	began, expires time.Time
	// setbacks counts the answers in a row that were not good.
	setbacks int
	// queued is when it began to wait for its account's turn.
	queued time.Time
	// waiters is not nil while it is in flight.
	waiters map[string]func()
}

// account bounds the refused logins of one user at one host.
type account struct {
	refusals *rate.Limiter
	inFlight int
}

func newAsker(dialer netguard.Dialer, c clock.PassiveClock, interval time.Duration) *asker {
	return &asker{dialer: dialer, clock: c, interval: interval, inquiries: cache.NewExpiring(), accounts: cache.NewExpiring()}
}

// round is the questions of one pass.
type round struct {
	*asker
	// retried voids the answers from before it, and goodSince only the good ones.
	retried, goodSince time.Time
	// wake is called when an answer that was missing has come. A later one of the same name replaces it.
	name string
	wake func()

	// next is when an answer that was given, or a turn that was waited for, may change.
	next     time.Time
	inFlight int
}

func (r *round) lookAgain(at time.Time) {
	if r.next.IsZero() || at.Before(r.next) {
		r.next = at
	}
}

// ask returns the answer, or false while it is on its way.
func (r *round) ask(q question) (answer, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, key := r.clock.Now(), sha256.Sum256(fmt.Appendf(nil, "%q", []string{q.url, q.login.Username, q.login.Password, q.login.IdentityToken, q.ca, q.image}))
	i := recall(r.inquiries, key, 2*r.interval+patience, func() *inquiry { return &inquiry{} })
	switch {
	case i.waiters != nil:
	case now.Before(i.expires) && !i.began.Before(r.retried) && (i.setbacks > 0 || !i.began.Before(r.goodSince)):
		r.lookAgain(i.expires)
		return i.answer, true
	case r.inFlight >= parallelQuestions:
		return answer{}, false
	default:
		a := recall(r.accounts, [2]string{q.host(), q.login.Username}, refusalBurst*refusalInterval, func() *account {
			return &account{refusals: rate.NewLimiter(rate.Every(refusalInterval), refusalBurst)}
		})
		// A login that was accepted the last time is not made to wait for others' mistakes.
		risky := q.image == "" && q.login != registry.Login{} && (i.began.IsZero() || i.setbacks > 0)
		needed := a.inFlight + 1
		if i.refused {
			// Retries of a wrong password leave a turn for its correction.
			needed++
		}
		if risky && a.refusals.TokensAt(now) < float64(needed) {
			return r.queue(i, a, now)
		}
		i.queued, i.waiters = time.Time{}, map[string]func(){}
		if risky {
			a.inFlight++
		}
		go r.fly(q, i, a, risky)
	}
	r.inFlight++
	i.waiters[r.name] = r.wake
	return answer{}, false
}

func (r *round) queue(i *inquiry, a *account, now time.Time) (answer, bool) {
	i.queued = cmp.Or(i.queued, now)
	wait := time.Minute
	if a.inFlight > 0 {
		wait = time.Second
	}
	r.lookAgain(now.Add(wait))
	if i.refused {
		return i.answer, true
	}
	return answer{silence: "too many logins of that user have been refused"}, now.Sub(i.queued) >= patience
}

func (a *asker) fly(q question, i *inquiry, user *account, risky bool) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	began := a.clock.Now()
	result, err := askRegistry(ctx, a.dialer, q)
	if err != nil {
		result = silenceOf(err)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	now, life := a.clock.Now(), a.interval
	if result.refused != i.refused {
		i.setbacks = 0
	}
	switch {
	case result.silence != "" && !result.forbidden:
		life, i.setbacks = min(firstSilence<<min(i.setbacks, 10), maxSilence), i.setbacks+1
	case result.refused, result.forbidden, result.missing:
		life, i.setbacks = refusalInterval<<min(i.setbacks, 10), i.setbacks+1
	default:
		i.setbacks = 0
	}
	if risky {
		user.inFlight--
	}
	if (result.refused || result.forbidden) && q.image == "" && q.login != (registry.Login{}) {
		user.refusals.AllowN(now, 1)
	}
	i.answer, i.began, i.expires = result, began, now.Add(min(life, a.interval))
	for _, wake := range i.waiters {
		wake()
	}
	i.waiters = nil
}

// recall returns the cache's value, or a new one, and keeps it for that much longer.
func recall[Key comparable, Value any](c *cache.Expiring, key Key, life time.Duration, fresh func() *Value) *Value {
	value, ok := c.Get(key)
	if !ok {
		value = fresh()
	}
	c.Set(key, value, life)
	return value.(*Value)
}

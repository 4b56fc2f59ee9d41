package cloudconfig

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

const (
	loginTimeout = 10 * time.Second

	// A refusal is shared for longer than other answers, because only refusals count towards a lockout.
	shareAnswerFor  = 5 * time.Minute
	shareRefusalFor = time.Hour

	// maxAttempts allows one more attempt if a crash lost the first one's answer, and no more in a crash loop.
	maxAttempts = 2
	maxRefused  = 8
)

// loginChecks shares answers between Clusters. One mistyped password in a Secret that a fleet uses would
// otherwise be tried once for each Cluster, and lock the account.
type loginChecks struct {
	dialer  netguard.Dialer
	running singleflight.Group
	answers *cache.Expiring
	// retryAfter is how long a failure of the cloud is not tried again.
	retryAfter time.Duration
}

func newLoginChecks(dialer netguard.Dialer) *loginChecks {
	return &loginChecks{dialer: dialer, answers: cache.NewExpiring(), retryAfter: time.Minute}
}

// admit returns a Problem for a login that the cloud refuses, and records the answer in the store.
func (t *loginChecks) admit(ctx context.Context, s *stored, login *platform.Login) error {
	revision := s.digest(login.Digest[:])
	if revision == s.Login.Revision {
		return nil
	}
	if !slices.Contains(s.Refused, revision) {
		answer, err := t.answer(ctx, s, login, revision)
		if err != nil {
			return err
		}
		s.Asked = askedRecord{}
		switch {
		case answer == platform.Failing && len(s.Secrets) > 0:
			return problem.New(v1alpha1.CloudFailingReason,
				"The cloud answers the source's new login with a server error, so Latchkey tries it again each minute. If this lasts, check the login and the cloud's log.")
		case answer == platform.Failing:
			// With nothing better to deliver, it goes as unverified.
			s.Login = loginRecord{Revision: revision, Answer: platform.Unanswered}
			return nil
		case answer != platform.Refused:
			s.Login = loginRecord{Revision: revision, Answer: answer}
			return nil
		}
		s.noteRefusal(revision)
	}
	return refusal(login)
}

func (s *state) noteRefusal(revision string) {
	s.Refused = append(s.Refused[max(0, len(s.Refused)-maxRefused+1):], revision)
}

func refusal(login *platform.Login) error {
	return problem.New(v1alpha1.CloudLoginRefusedReason, "%s", login.Refusal)
}

// refuse records the refusal of a login that the cloud had accepted before.
func (t *loginChecks) refuse(s *stored, login *platform.Login) {
	t.answers.Set(login.Digest, platform.Refused, shareRefusalFor)
	s.noteRefusal(s.digest(login.Digest[:]))
	s.Login = loginRecord{}
}

func (t *loginChecks) isRefused(s *stored, login *platform.Login) bool {
	known, _ := t.answers.Get(login.Digest)
	return known == platform.Refused || slices.Contains(s.Refused, s.digest(login.Digest[:]))
}

// expiryKey is where the answers keep what a login has said of its expiry, as a loginRecord.
type expiryKey [32]byte

// date asks once when an accepted login expires.
func (t *loginChecks) date(ctx context.Context, s *stored, login *platform.Login) {
	if login.Expiry == nil || s.Login.Dated || s.Login.Answer != platform.Accepted {
		return
	}
	known, ok := t.answers.Get(expiryKey(login.Digest))
	if !ok {
		defer reconcile.Outside(ctx)()
		ctx, cancel := context.WithTimeout(ctx, loginTimeout)
		defer cancel()
		var found loginRecord
		found.Expires, found.Dated = login.Expiry(ctx, t.dialer)
		t.answers.Set(expiryKey(login.Digest), found, shareRefusalFor)
		known = found
	}
	s.Login.Dated, s.Login.Expires = known.(loginRecord).Dated, known.(loginRecord).Expires
}

func (t *loginChecks) answer(ctx context.Context, s *stored, login *platform.Login, revision string) (platform.Answer, error) {
	if known, ok := t.answers.Get(login.Digest); ok {
		return known.(platform.Answer), nil
	}
	if s.Asked.Revision != revision {
		s.Asked = askedRecord{Revision: revision}
	}
	if s.Asked.Attempts >= maxAttempts {
		return platform.Unanswered, nil
	}
	// An attempt that cannot be recorded is not made.
	s.Asked.Attempts++
	if err := s.save(ctx); err != nil {
		s.Asked.Attempts--
		return "", err
	}
	return t.ask(ctx, login), nil
}

// ask returns a recent answer, or gets one.
func (t *loginChecks) ask(ctx context.Context, login *platform.Login) platform.Answer {
	defer reconcile.Outside(ctx)()
	answer, _, _ := t.running.Do(string(login.Digest[:]), func() (any, error) { return t.try(ctx, login), nil })
	return answer.(platform.Answer)
}

func (t *loginChecks) try(ctx context.Context, login *platform.Login) platform.Answer {
	if known, ok := t.answers.Get(login.Digest); ok {
		return known.(platform.Answer)
	}
	// A cancelled reconcile must not pass for a cloud that does not answer.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loginTimeout)
	defer cancel()
	answer, keep := login.Try(ctx, t.dialer), shareAnswerFor
	switch answer {
	case platform.Refused:
		keep = shareRefusalFor
	case platform.Failing:
		keep = t.retryAfter
	default:
	}
	t.answers.Set(login.Digest, answer, keep)
	return answer
}

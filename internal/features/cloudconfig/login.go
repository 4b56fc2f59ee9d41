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
}

func newLoginChecks(dialer netguard.Dialer) *loginChecks {
	return &loginChecks{dialer: dialer, answers: cache.NewExpiring()}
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
		if answer != platform.Refused {
			s.Login = loginRecord{Revision: revision, Answer: answer}
			return nil
		}
		s.Refused = append(s.Refused[max(0, len(s.Refused)-maxRefused+1):], revision)
	}
	return problem.New(v1alpha1.CloudLoginRefusedReason, "%s", login.Refusal)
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
	defer reconcile.Outside(ctx)()
	answer, err, _ := t.running.Do(string(login.Digest[:]), func() (any, error) { return t.try(ctx, login), nil })
	return answer.(platform.Answer), err
}

func (t *loginChecks) try(ctx context.Context, login *platform.Login) platform.Answer {
	if known, ok := t.answers.Get(login.Digest); ok {
		return known.(platform.Answer)
	}
	// A cancelled reconcile must not pass for a cloud that does not answer.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loginTimeout)
	defer cancel()
	answer, keep := login.Try(ctx, t.dialer), shareAnswerFor
	if answer == platform.Refused {
		keep = shareRefusalFor
	}
	t.answers.Set(login.Digest, answer, keep)
	return answer
}

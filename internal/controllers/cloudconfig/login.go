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
)

const (
	loginTimeout = 10 * time.Second

	// A refusal is shared for longer than other verdicts, because only refusals count towards a lockout.
	shareVerdictFor = 5 * time.Minute
	shareRefusalFor = time.Hour

	// maxAttempts allows one more attempt if a crash lost the first one's verdict, and no more in a crash loop.
	maxAttempts = 2
	maxRefused  = 8
)

// loginTrials shares verdicts between Clusters. One mistyped password in a Secret that a fleet uses would
// otherwise be tried once for each Cluster, and lock the account.
type loginTrials struct {
	dialer   netguard.Dialer
	running  singleflight.Group
	verdicts *cache.Expiring
}

func newLoginTrials(dialer netguard.Dialer) *loginTrials {
	return &loginTrials{dialer: dialer, verdicts: cache.NewExpiring()}
}

// admit returns a Problem for a login that the cloud refuses, and records the verdict in the store.
func (t *loginTrials) admit(ctx context.Context, s *store, login *platform.Login) error {
	revision := s.digest(login.Digest[:])
	if revision == s.Login.Revision {
		return nil
	}
	if !slices.Contains(s.Refused, revision) {
		verdict, err := t.verdict(ctx, s, login, revision)
		if err != nil {
			return err
		}
		s.Trial = trialRecord{}
		if verdict != platform.Refused {
			s.Login = loginRecord{Revision: revision, Verdict: verdict}
			return nil
		}
		s.Refused = append(s.Refused[max(0, len(s.Refused)-maxRefused+1):], revision)
	}
	return problem.New(v1alpha1.CloudLoginRefusedReason, "%s", login.Refusal)
}

func (t *loginTrials) verdict(ctx context.Context, s *store, login *platform.Login, revision string) (platform.Verdict, error) {
	if known, ok := t.verdicts.Get(login.Digest); ok {
		return known.(platform.Verdict), nil
	}
	if s.Trial.Revision != revision {
		s.Trial = trialRecord{Revision: revision}
	}
	if s.Trial.Attempts >= maxAttempts {
		return platform.Unanswered, nil
	}
	// An attempt that cannot be recorded is not made.
	s.Trial.Attempts++
	if err := s.save(ctx); err != nil {
		s.Trial.Attempts--
		return "", err
	}
	verdict, err, _ := t.running.Do(string(login.Digest[:]), func() (any, error) { return t.try(ctx, login), nil })
	return verdict.(platform.Verdict), err
}

func (t *loginTrials) try(ctx context.Context, login *platform.Login) platform.Verdict {
	if known, ok := t.verdicts.Get(login.Digest); ok {
		return known.(platform.Verdict)
	}
	// A cancelled reconcile must not pass for a cloud that does not answer.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loginTimeout)
	defer cancel()
	verdict, keep := login.Try(ctx, t.dialer), shareVerdictFor
	if verdict == platform.Refused {
		keep = shareRefusalFor
	}
	t.verdicts.Set(login.Digest, verdict, keep)
	return verdict
}

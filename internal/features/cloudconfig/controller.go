package cloudconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/store"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	// restInterval covers what is not watched: cluster-wide identities, and their Secrets outside the watched namespaces.
	restInterval = 10 * time.Minute
	// rolloutInterval is the wait for the end of a rollout that still needs a node file.
	rolloutInterval = 15 * time.Second
	// holdersInterval is the wait for pods to be replaced, which are not watched.
	holdersInterval = 10 * time.Second
)

const unverified = "The login is unverified: the management cluster got no definite answer from the cloud. "

type reconciler struct {
	logins  *loginChecks
	repairs *repairLog
	// failures holds the errors of recent jobs at the cloud.
	failures *cache.Expiring
}

func newReconciler(env *reconcile.Env) *reconciler {
	return &reconciler{logins: newLoginChecks(env.Dialer), repairs: newRepairLog(env.Clock), failures: cache.NewExpiring()}
}

// run reads no pool's templates, so that a fault in one cannot stop a rotation.
func (r *reconciler) run(ctx context.Context, p *reconcile.Pass) (reconcile.Outcome, error) {
	c, err := cluster.Declared(ctx, p.Client, p.Cluster, v1alpha1.CloudConfigVariable)
	switch {
	case c == nil && err == nil:
		return r.retire(ctx, p)
	case c == nil || c.Variables.CloudConfig == nil:
		return reconcile.Outcome{}, err
	}
	if err := p.Deriver.Platforms.Check(c); err != nil {
		return reconcile.Outcome{}, problem.Wrap(v1alpha1.TopologyInvalidReason, err)
	}
	if err := cluster.Fill(ctx, p.Client, c.Namespace, p.Cluster.Spec.InfrastructureRef, c.Infrastructure); err != nil {
		return reconcile.Outcome{}, err
	}
	if err := p.WatchProvider(ctx, c.Infrastructure); err != nil {
		return reconcile.Outcome{}, err
	}
	// A control plane that is missing concerns only a platform that reads it.
	if err := cluster.Fill(ctx, p.Client, c.Namespace, p.Cluster.Spec.ControlPlaneRef, c.ControlPlane); err != nil && problem.As(err) == nil {
		return reconcile.Outcome{}, err
	}
	if err := p.WatchProvider(ctx, c.ControlPlane, predicate.GenerationChangedPredicate{}); err != nil {
		return reconcile.Outcome{}, err
	}
	p.Requeue(restInterval)
	return r.sync(ctx, p, c)
}

func (r *reconciler) sync(ctx context.Context, p *reconcile.Pass, c *topology.Cluster) (outcome reconcile.Outcome, err error) {
	s, err := open(ctx, p)
	if err != nil {
		return outcome, err
	}
	note, sourceErr := r.refresh(ctx, s, c)
	// What is delivered must be on record first: a crash would otherwise lose the restart that it needs.
	if err := s.save(ctx); err != nil || len(s.Secrets) == 0 {
		return outcome, cmp.Or(err, sourceErr)
	}
	if fault := problem.As(sourceErr); fault != nil {
		kept := "last good config"
		if s.Minted != nil && s.Minted.Current != nil {
			kept = "current credential"
		}
		sourceErr = problem.New(fault.Reason, "%s The %s stays in place.", fault.Message, kept)
	}
	w, err := r.connect(ctx, s)
	var waiting string
	if err == nil {
		err = w.deliver(ctx, c.Variables.CloudConfig)
		var revokeErr error
		if w.replaced {
			waiting, revokeErr = r.revokeLeftovers(ctx, w)
		} else if fault := problem.As(err); fault != nil && s.Minted != nil && s.Minted.Holders != nil {
			err = problem.New(fault.Reason, "%s The old application credential is not revoked until then.", fault.Message)
		}
		err = cmp.Or(err, revokeErr)
	}
	if waiting != "" {
		p.Requeue(holdersInterval)
	}
	if err = cmp.Or(sourceErr, err); err != nil {
		return outcome, err
	}
	switch expires := s.expires(); {
	case expires.IsZero() || p.Now.Before(expires):
	case waiting != "":
		return outcome, problem.New(v1alpha1.CredentialExpiredReason, "Restart the pods that hold a credential which has ended. %s", waiting)
	default:
		return outcome, problem.New(v1alpha1.CredentialExpiredReason, "The source's application credential expired at %s. Put a new one in its Secret.", expires.UTC().Format(time.RFC3339))
	}
	outcome = reconcile.True(v1alpha1.UpToDateReason, strings.Join(strings.Fields(fmt.Sprintf(
		"The workload cluster has the current config in %s. %s %s %s", s.describeSecrets(), s.describeExpiry(), waiting, note)), " "))
	if waiting != "" {
		outcome.Reason = v1alpha1.RevocationPendingReason
	}
	return outcome, nil
}

// refresh takes the source's config as the last good one, unless it returns an error.
func (r *reconciler) refresh(ctx context.Context, s *stored, c *topology.Cluster) (note string, err error) {
	cloud, ok := s.pass.Deriver.Platforms.For(c).(platform.CloudConfigurer)
	if !ok {
		return "", problem.New(v1alpha1.TopologyInvalidReason, "Latchkey has no cloud config for %s. Remove the variable cloudConfig.", c.Infrastructure.Kind)
	}
	config, err := cloud.CloudConfig(ctx, c, s.pass.Client)
	if err != nil {
		return "", err
	}
	verify := ptr.Deref(c.Variables.CloudConfig.VerifyLogin, true)
	if config.Minting != nil {
		if config, err = r.mint(ctx, s, config.Minting, verify); config == nil {
			return "", err
		}
		s.accept(config)
		note = "Latchkey replaces it from " + s.Minted.Renew.UTC().Format(time.RFC3339) + " on. "
		if !s.Login.Expires.IsZero() {
			note += "The source's own expires at " + s.Login.Expires.UTC().Format(time.RFC3339) + ". "
		}
		if r.logins.ask(ctx, config.Login) != platform.Accepted {
			note += unverified
		}
		return note + config.Note, err
	}
	if config.Login != nil && verify {
		if err := r.logins.admit(ctx, s, config.Login); err != nil {
			return "", err
		}
		r.logins.date(ctx, s, config.Login)
	} else {
		s.Login = loginRecord{}
	}
	if m := s.Minted; m != nil && (m.Current != nil || m.Pending != "") {
		m.replace(nil)
	}
	s.accept(config)
	switch {
	case s.Login.Answer == platform.Unanswered:
		note = unverified
	case config.Login != nil && config.Login.Expiry != nil && !s.Login.Dated:
		note = "The application credential's expiry is unknown: the cloud has not told it, or verifyLogin is off. "
	}
	return note + config.Note, nil
}

// drift tells of changes to the delivered Secrets. The cache behind it holds only Latchkey's, without their data.
var drift = reconcile.Watch{Kind: &corev1.Secret{}}

func (r *reconciler) connect(ctx context.Context, s *stored) (*workload, error) {
	w, err := s.pass.Workload(ctx, drift)
	switch {
	case errors.Is(err, reconcile.ErrConnecting) && s.pending():
		// The last condition must not stand once it is known to be wrong.
		return nil, reconcile.ErrUnreachable
	case err != nil:
		return nil, err
	}
	return &workload{client: w, store: s, repairs: r.repairs}, nil
}

// retire cleans up after a Cluster that no longer asks for the config. The workload cluster keeps it,
// because its cloud controller would not start again without. A minted credential is revoked, since nothing would rotate it.
func (r *reconciler) retire(ctx context.Context, p *reconcile.Pass) (reconcile.Outcome, error) {
	err := r.cleanUp(ctx, p)
	if err != nil && p.Have() != nil {
		return reconcile.Outcome{}, err
	}
	// A condition brings a connection, and a Cluster that never asked must not get one.
	return reconcile.Absent, reconcile.Quiet(err)
}

func (r *reconciler) cleanUp(ctx context.Context, p *reconcile.Pass) error {
	if secret, err := store.Cloud.Metadata(ctx, p.Client, p.Cluster); err != nil || secret.ResourceVersion == "" && claimOf(p.Cluster) == nil {
		return err
	}
	s, err := open(ctx, p)
	if err != nil {
		return err
	}
	if s.Minted != nil {
		if err := cmp.Or(r.revokeAll(ctx, s), s.save(ctx)); err != nil {
			return err
		}
	}
	if len(s.Deliveries) > 0 && p.Have() != nil {
		w, err := r.connect(ctx, s)
		if err != nil {
			return err
		}
		if err := w.handOverAll(ctx); err != nil {
			return err
		}
	}
	return s.discard(ctx)
}

// Package registrycheck asks registries, from the management cluster, whether logins work and whether the
// probe and sandbox images can be read. Package revision decides what an answer counts for.
package registrycheck

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/source"
)

// revisit lets the check see the platforms of new Machines. It costs no request to a registry.
const revisit = 10 * time.Minute

// Condition is false on a Cluster whose sources or probe images look wrong from the management cluster.
var Condition = reconcile.Condition{Type: v1alpha1.RegistryAccessibleCondition}

// Checker shares the registries' answers between all Clusters.
type Checker struct {
	enabled  bool
	interval time.Duration
	asker    *asker
}

// New returns a Checker, which works once it has its flags and has been set up.
func New() *Checker { return &Checker{} }

// AddFlags registers the flags.
func (c *Checker) AddFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&c.enabled, "early-warning", true, "Try logins and images from the management cluster, and keep a change that a registry refuses from the nodes.")
	fs.DurationVar(&c.interval, "early-warning-interval", time.Hour, "How long a registry's answer is reused, by every Cluster that has the same question.")
}

// Setup adds the controller to the manager. Switched off, it only removes its condition.
func (c *Checker) Setup(env *reconcile.Env) error {
	if c.interval <= 0 {
		return errors.New("--early-warning-interval must be above zero")
	}
	c.asker = newAsker(env.Dialer, env.Clock, c.interval)
	return env.Start(&reconcile.Controller{Name: "earlywarning", Condition: Condition, Reconcile: c.run, Follows: []string{v1alpha1.NodeCredentialsReadyCondition}})
}

func (c *Checker) covers(object *clusterv1.Cluster) bool {
	return c.enabled && !strings.EqualFold(strings.TrimSpace(object.Annotations[v1alpha1.EarlyWarningAnnotation]), "false")
}

// inRound asks for another pass when an answer comes or expires.
func (c *Checker) inRound(p *reconcile.Pass, retried time.Time, ask func(*round)) {
	r := &round{asker: c.asker, retried: retried}
	r.name, r.wake = p.Waker()
	if ask(r); !r.next.IsZero() {
		p.Requeue(r.next.Sub(p.Now))
	}
}

// Findings returns what the registries say about the ledger's revisions and about the pools' latest, or false
// if the check is off. It leaves out those for which an answer is on its way, and those that are judged against them.
func (c *Checker) Findings(p *reconcile.Pass, v *cluster.View, l *ledger.Ledger, latest map[string]revision.ID) (map[revision.ID][]revision.Finding, bool) {
	if !c.covers(p.Cluster) {
		return nil, false
	}
	findings, waiting := map[revision.ID][]revision.Finding{}, sets.New[revision.ID]()
	advisor := p.Deriver.Input(v.Topology).Advisor()
	c.inRound(p, l.Retried, func(r *round) {
		for _, pool := range ledger.Pools(p.Deriver, v) {
			ids := sets.New(latest[pool.ID()])
			record := l.Pools[pool.ID()]
			if record != nil {
				ids.Insert(record.IDs()...)
			}
			for _, id := range sets.List(ids.Delete("")) {
				if r.goodSince = (time.Time{}); record != nil && !slices.Contains(record.IDs(), id) {
					r.goodSince = p.Now.Add(-freshFor)
				}
				rep, complete := r.run(plan(v, pool, l.Keyring(id), advisor))
				if findings[id] = append(findings[id], rep.findings...); !complete {
					waiting = waiting.Union(ids)
				}
			}
		}
	})
	maps.DeleteFunc(findings, func(id revision.ID, _ []revision.Finding) bool { return waiting.Has(id) })
	return findings, true
}

// run reports on what the sources give now, be it served or not.
func (c *Checker) run(ctx context.Context, p *reconcile.Pass) (outcome reconcile.Outcome, err error) {
	if !c.covers(p.Cluster) {
		return reconcile.Absent, nil
	}
	checks, err := planSources(ctx, p)
	if err != nil && problem.As(err) == nil {
		return outcome, reconcile.Quiet(err)
	}
	// NodeCredentialsReady reports a Problem. An answer about the sources from before it would mislead.
	if len(checks) == 0 {
		return reconcile.Absent, nil
	}
	p.Requeue(revisit)
	c.inRound(p, time.Time{}, func(r *round) {
		if rep, complete := r.run(checks); complete {
			outcome = rep.outcome()
		}
	})
	return outcome, nil
}

func planSources(ctx context.Context, p *reconcile.Pass) (checks []check, err error) {
	v, err := cluster.Load(ctx, p.Client, p.Cluster, p.Deriver.Platforms)
	if err != nil {
		return nil, err
	}
	sources := source.NewSet(p.Client, p.Cluster.Namespace)
	for _, pool := range v.Pools {
		k, err := registry.Logins(ctx, pool.Variables.RegistryAuth, pool.Pool, sources)
		if err != nil {
			return nil, err
		}
		checks = append(checks, plan(v, pool, k, p.Deriver.Input(v.Topology).Advisor())...)
	}
	return checks, nil
}

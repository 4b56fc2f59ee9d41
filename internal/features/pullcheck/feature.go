// Package pullcheck is the variable pullCheck: it probes nodes, records what it finds on Nodes, Machines
// and Clusters, and holds the gates. Its rules are in package proof.
//
// A pass surveys a whole Cluster from caches. A session, one for each workload cluster, runs the probes
// that the survey asks for in the background, so a pod's event costs no survey.
package pullcheck

import (
	"errors"
	"time"

	"github.com/spf13/pflag"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

var condition = reconcile.Condition{
	Type:        v1alpha1.RegistryPullVerifiedCondition,
	Unreachable: reconcile.Unknown(v1alpha1.ClusterUnreachableReason, ""),
	Refused:     reconcile.Unknown(v1alpha1.InternalErrorReason, ""),
}

// Feature declares the variable.
func Feature() reconcile.Feature {
	o := &options{}
	return reconcile.Feature{
		Feature: derive.Feature{
			Variable:    v1alpha1.PullCheckVariable,
			Check:       func(in derive.Input) error { return proof.Check(in.Cluster, in.Advisor()) },
			HoldUpgrade: holdUpgrade,
			Patch:       func(in derive.Input) error { return proof.Patch(in.Cluster) },
		},
		Conditions: []reconcile.Condition{condition},
		AddFlags:   o.addFlags,
		Setup:      func(env *reconcile.Env) error { return setup(env, *o) },
	}
}

type options struct {
	probesPerCluster int
	timing           proof.Timing
}

func (o *options) addFlags(fs *pflag.FlagSet) {
	fs.IntVar(&o.probesPerCluster, "probes-per-cluster", 20, "Probe pods that may exist in one workload cluster at once.")
	fs.DurationVar(&o.timing.Retry, "probe-retry", 10*time.Second, "Wait after a node's first failed probe. It doubles up to five minutes.")
}

func setup(env *reconcile.Env, o options) error {
	if o.timing.LoginCache = env.LoginCache; o.probesPerCluster < 1 || o.timing.Retry <= 0 || o.timing.LoginCache < 0 {
		return errors.New("--probes-per-cluster and --probe-retry must be above zero, and --kubelet-login-cache must not be below")
	}
	r := &reconciler{env: env, options: o, clusters: map[client.ObjectKey]*memory{}}
	r.controller = &reconcile.Controller{
		Name: "proof", Condition: condition, Reconcile: r.run, Forget: r.forget, Watches: r.watches, Slow: true,
		Follows: []string{v1alpha1.NodeCredentialsReadyCondition},
	}
	return errors.Join(env.Start(r.controller), env.Manager.Add(manager.RunnableFunc(r.shutDown)))
}

package pullcheck

import (
	"bytes"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/internal/store"
	"github.com/capi-latchkey/latchkey/topology"
)

// diagnose adds to a failure what only the management cluster knows. It improves the advice and never
// changes the verdict, so what cannot be read is left out.
func (r *reconciler) diagnose(ctx context.Context, p *probe, record *proof.Record) {
	var err error
	if record.Older, err = r.bootedWithOlderBundle(ctx, p); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Failed to compare a Machine's bundles with the derived Secret")
	}
	r.findMissingLogins(ctx, p, record.Results)
}

// findMissingLogins is for registries that answer a stranger just as they answer a login without permission.
func (r *reconciler) findMissingLogins(ctx context.Context, p *probe, results []proof.Result) {
	pool := p.row.Pool.Pool
	refused := func(result proof.Result) bool { return result.Failure == v1alpha1.NoPermission }
	if !slices.ContainsFunc(results, refused) || pool.ManagedBy != "" {
		return
	}
	logins, err := registry.Logins(ctx, pool.Variables.RegistryAuth, pool, source.NewSet(r.env.APIReader, p.view.Cluster.Namespace))
	if err != nil {
		// NodeCredentialsReady tells of that.
		return
	}
	for i, result := range results {
		host := proof.Registry(result.Image)
		_, hasLogin := logins.Lookup(result.Image)
		hasIdentity := p.view.Advisor != nil && p.view.Advisor.RefusedPullFix(p.view.Topology, pool, host) != ""
		if refused(result) && !hasLogin && !hasIdentity && !logins.Mirrored(host) {
			results[i].Failure = v1alpha1.NoLogin
		}
	}
}

// bootedWithOlderBundle compares the Machine's bootstrap data with the derived Secret. The Machines of a
// MachinePool share bootstrap data that is rewritten, so it says nothing about any one of them.
func (r *reconciler) bootedWithOlderBundle(ctx context.Context, p *probe) (bool, error) {
	machine, pool := p.row.Machine, p.row.Pool
	if machine == nil || pool.Kind == topology.MachinePool || pool.Kind == topology.External {
		return false, nil
	}
	derived, err := store.Nodes.Read(ctx, r.env.APIReader, p.view.Cluster)
	if err != nil {
		return false, err
	}
	bootstrap, err := cluster.ReadBootstrapData(ctx, r.env.APIReader, machine)
	if err != nil {
		return false, err
	}

	_, delivered := p.row.Node.Annotations[v1alpha1.NodeRevisionAnnotation]
	for _, part := range r.env.Deriver.Input(p.view.Topology).Parts(pool.Pool) {
		if !part.AffectsPulls || part.LiveOnly || part.Live && delivered {
			continue
		}
		key := part.Key(pool.Pool)
		served, _ := node.Unpack(key, derived.Data[key])
		if booted := bootstrap.Bundle(part.Name); booted != nil && len(served) > 0 && !bytes.Equal(booted, served) {
			return true, nil
		}
	}
	return false, nil
}

// reportMissingTaint tells of a Node that its bootstrap data should have tainted, when it is first probed.
func (r *reconciler) reportMissingTaint(ctx context.Context, p *probe, node *corev1.Node) {
	pool := p.row.Pool.Pool
	if _, probed := node.Annotations[v1alpha1.ProofAnnotation]; probed || tainted(node) || pool.Kind != topology.MachineDeployment ||
		!proof.Taints(pool) || !proof.Enforces(pool) || cluster.Skipping(p.view.Cluster) {
		return
	}
	// A Machine from before the variable was set has no reason to have it.
	bootstrap, err := cluster.ReadBootstrapData(ctx, r.env.APIReader, p.row.Machine)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Failed to read a Machine's bootstrap data")
	} else if bootstrap.Mentions(v1alpha1.UnverifiedTaint) {
		r.env.Event(p.row.Machine, corev1.EventTypeWarning, v1alpha1.StartupTaintMissingReason, v1alpha1.RegistryPullVerifiedCondition,
			"Node "+node.Name+" joined without the start-up taint, so pods can run there before it has proof. Its kubelet ignores kubeadm's flags, "+
				"as a native Windows service does. Give the pool registryAuth at bootstrap, or windowsRuntime, whose installer passes them on.")
	}
}

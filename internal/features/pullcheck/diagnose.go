package pullcheck

import (
	"bytes"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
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
	if machine == nil || machine.Spec.Bootstrap.DataSecretName == nil || pool.Kind == topology.MachinePool || pool.Kind == topology.External {
		return false, nil
	}
	derived, err := store.Nodes.Read(ctx, r.env.APIReader, p.view.Cluster)
	if err != nil {
		return false, err
	}
	bootstrap := &corev1.Secret{}
	if err := r.env.APIReader.Get(ctx, client.ObjectKey{Namespace: machine.Namespace, Name: *machine.Spec.Bootstrap.DataSecretName}, bootstrap); err != nil {
		return false, client.IgnoreNotFound(err)
	}

	_, delivered := p.row.Node.Annotations[v1alpha1.NodeRevisionAnnotation]
	for _, part := range r.env.Deriver.Input(p.view.Topology).Parts(pool.Pool) {
		if !part.AffectsPulls || part.LiveOnly || part.Live && delivered {
			continue
		}
		key := part.Key(pool.Pool)
		served, _ := node.Unpack(key, derived.Data[key])
		if booted := node.BundleIn(bootstrap.Data["value"], part.Name); booted != nil && len(served) > 0 && !bytes.Equal(booted, served) {
			return true, nil
		}
	}
	return false, nil
}

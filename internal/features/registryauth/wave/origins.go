package wave

import (
	"context"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// origin is a source, or the class with its default, as one pass has read it.
type origin struct {
	object client.Object
	// digest identifies its content within this Cluster. Version is the same in every Cluster, and tells nothing about the content.
	digest, version string
	// pools are the IDs of those that get it.
	pools []string
}

func classOrigin(object *clusterv1.Cluster) string {
	return "the default in " + clusterv1.ClusterClassKind + " " + object.GetClassKey().String()
}

// readOrigins returns all that the Cluster's registryAuth comes from, by name. It leaves out a source that cannot be had.
func readOrigins(ctx context.Context, v *cluster.View, pools []*cluster.Pool, l *ledger.Ledger, sources *source.Set) (map[string]*origin, error) {
	origins := map[string]*origin{}
	for _, ref := range registry.AllSources(v.Topology) {
		object, err := sources.Object(ctx, ref)
		if problem.As(err) != nil {
			continue
		} else if err != nil {
			return nil, err
		}
		version := store.Digest([]byte(object.GetUID()), []byte(object.GetResourceVersion()))
		origins[ref.String()] = &origin{object: object, digest: l.Digest(source.Content(object)), version: version}
	}
	for _, p := range pools {
		for _, ref := range registry.Sources(p.Variables.RegistryAuth, v.Cluster.Namespace, p.In) {
			if o := origins[ref.String()]; o != nil && !slices.Contains(o.pools, p.ID()) {
				o.pools = append(o.pools, p.ID())
			}
		}
	}
	// The view was loaded with these defaults, so they have no fault.
	defaults, _ := cluster.DefaultsOf(v.Class)
	if text, ok := defaults[v1alpha1.RegistryAuthVariable]; ok && v.Topology.Uses(v1alpha1.RegistryAuthVariable) {
		digest := store.Digest(nil, []byte(text))
		o := &origin{object: v.Class, digest: digest, version: digest}
		for _, p := range pools {
			o.pools = append(o.pools, p.ID())
		}
		origins[classOrigin(v.Cluster)] = o
	}
	return origins, nil
}

// Content returns what a pool's revision is derived from.
func (w *Waves) Content(pool string) revision.Content {
	content := revision.Content{}
	for name, o := range w.origins {
		if slices.Contains(o.pools, pool) {
			content[name] = o.digest
		}
	}
	return content
}

// uses reports whether another Cluster's registryAuth comes from the origin.
func uses(ctx context.Context, reader client.Reader, other *clusterv1.Cluster, origin string) (bool, error) {
	c, err := cluster.Declared(ctx, reader, other, v1alpha1.RegistryAuthVariable)
	if problem.As(err) != nil {
		// What can be read of its variables still tells.
		err = nil
	}
	return c != nil && (origin == classOrigin(other) ||
		slices.ContainsFunc(registry.AllSources(c), func(ref source.Ref) bool { return ref.String() == origin })), err
}

package handlers

import (
	"context"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/defaults"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// withDefaults returns the request as it would be if the Cluster itself held what its class's defaults say.
func withDefaults(ctx context.Context, req *runtimehooksv1.GeneratePatchesRequest) (*runtimehooksv1.GeneratePatchesRequest, error) {
	d, err := defaults.Of(req.Settings)
	if len(d) == 0 || err != nil {
		return req, err
	}
	merge := func(variables []runtimehooksv1.Variable) ([]runtimehooksv1.Variable, error) {
		variables = slices.Clone(variables)
		for i := range variables {
			v := &variables[i]
			if v.Value.Raw, err = d.Merge(ctx, v.Name, v.Value.Raw); err != nil {
				return nil, err
			}
		}
		return variables, nil
	}
	merged := &runtimehooksv1.GeneratePatchesRequest{Variables: slices.Clone(req.Variables), Items: req.Items}
	for _, name := range d.Names() {
		if !slices.ContainsFunc(req.Variables, func(v runtimehooksv1.Variable) bool { return v.Name == name }) {
			merged.Variables = append(merged.Variables, runtimehooksv1.Variable{Name: name})
		}
	}
	if merged.Variables, err = merge(merged.Variables); err != nil {
		return nil, err
	}
	isDefaulted := func(v runtimehooksv1.Variable) bool { _, ok := d[v.Name]; return ok }
	if !slices.ContainsFunc(req.Items, func(item runtimehooksv1.GeneratePatchesRequestItem) bool {
		return slices.ContainsFunc(item.Variables, isDefaulted)
	}) {
		return merged, nil
	}
	merged.Items = slices.Clone(req.Items)
	// Items come in any order, and the message becomes a condition: so of several faults, always the same one.
	var first error
	for i := range merged.Items {
		item := &merged.Items[i]
		if item.Variables, err = merge(item.Variables); err != nil && (first == nil || err.Error() < first.Error()) {
			first = err
		}
	}
	if first != nil {
		return nil, fmt.Errorf("in a pool's override: %w", first)
	}
	return merged, nil
}

// confirmDefaults refuses a default that the class does not have. Cluster API sends an ExtensionConfig's settings along
// with the patch's, but the controllers see only the class, so machines would roll onto files that nobody writes.
func (h *Handlers) confirmDefaults(ctx context.Context, req *runtimehooksv1.GeneratePatchesRequest) error {
	asked, _ := defaults.Of(req.Settings)
	at := slices.IndexFunc(req.Variables, func(v runtimehooksv1.Variable) bool { return v.Name == runtimehooksv1.BuiltinsName })
	if len(asked) == 0 || at < 0 || h.options.Reader == nil {
		return nil
	}
	ref := gjson.GetBytes(req.Variables[at].Value.Raw, "cluster.topology.classRef")
	key := client.ObjectKey{Namespace: ref.Get("namespace").Str, Name: ref.Get("name").Str}
	if !h.serves(key.Namespace) {
		return fmt.Errorf("ClusterClass %s has defaults, but this installation of Latchkey does not serve its namespace. Add that to --namespace", key)
	}
	var foreign []string
	// The cache may not have seen a new default yet.
	for _, reader := range []client.Reader{h.options.Reader, h.options.APIReader} {
		class := &clusterv1.ClusterClass{}
		if err := reader.Get(ctx, key, class, client.UnsafeDisableDeepCopy); err != nil {
			return unreadable(ctx, err)
		}
		own, _ := cluster.DefaultsOf(class)
		if foreign = slices.DeleteFunc(asked.Names(), func(name string) bool { return slices.Contains(own.Names(), name) }); len(foreign) == 0 {
			return nil
		}
	}
	return fmt.Errorf("the default of %s comes from the ExtensionConfig, where losing it would replace every machine. Move it to the settings of Latchkey's patch in ClusterClass %s",
		problem.List(foreign), key)
}

package render

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimecatalog "sigs.k8s.io/cluster-api/api/runtime/catalog"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	runtimeclient "sigs.k8s.io/cluster-api/exp/runtime/client"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/handlers"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/topology"
)

// refusal is a handler's own message, which needs none of the engine's wrapping.
type refusal string

func (r refusal) Error() string { return string(r) }

// extensionClient calls the handlers in this process. The patch engine uses no other method.
type extensionClient struct {
	runtimeclient.Client
	handlers *handlers.Handlers
}

func (c extensionClient) CallExtension(ctx context.Context, _ runtimecatalog.Hook, _ client.Object, name string,
	request runtimehooksv1.RequestObject, response runtimehooksv1.ResponseObject, _ ...runtimeclient.CallExtensionOption,
) error {
	switch resp := response.(type) {
	case *runtimehooksv1.DiscoverVariablesResponse:
		c.handlers.DiscoverVariables(ctx, request.(*runtimehooksv1.DiscoverVariablesRequest), resp)
	case *runtimehooksv1.GeneratePatchesResponse:
		c.handlers.GeneratePatches(ctx, request.(*runtimehooksv1.GeneratePatchesRequest), resp)
	case *runtimehooksv1.ValidateTopologyResponse:
		c.handlers.ValidateTopology(ctx, request.(*runtimehooksv1.ValidateTopologyRequest), resp)
	default:
		return fmt.Errorf("the handler %s can be called only in a management cluster", name)
	}
	if response.GetStatus() != runtimehooksv1.ResponseStatusSuccess {
		return refusal(response.GetMessage())
	}
	return nil
}

func (r *Result) checkOrder() {
	patches := r.Class.Spec.Patches
	if at := slices.IndexFunc(patches, func(p clusterv1.ClusterClassPatch) bool { return cluster.VersionOf(&p) > 0 }); at >= 0 && at < len(patches)-1 {
		r.warn(fmt.Sprintf(`ClusterClass %s lists the patch %q after Latchkey's, which cannot see what it changes. Move Latchkey's last with "latchkey adopt"`,
			r.Class.Name, patches[at+1].Name))
	}
}

// skipOthers takes other extensions' patches out of the class, and reports whether any of them defines variables.
func (r *Result) skipOthers() (discovers bool) {
	r.Class.Spec.Patches = slices.DeleteFunc(r.Class.Spec.Patches, func(p clusterv1.ClusterClassPatch) bool {
		if p.External == nil {
			return false
		}
		if _, foreign := errors.AsType[foreignPatch](checkExtensions(&p)); !foreign {
			return false
		}
		discovers = discovers || p.External.DiscoverVariablesExtension != ""
		r.Skipped = append(r.Skipped, fmt.Sprintf("The patch %q of ClusterClass %s belongs to another extension, and is skipped. What it changes, and any rollout that it causes, is not shown", p.Name, r.Class.Name))
		return true
	})
	r.Warnings = append(r.Warnings, r.Skipped...)
	return discovers
}

// defineUnknown lets the Cluster's variables through that a skipped patch may define.
func (r *Result) defineUnknown() {
	variables := slices.Clone(r.Cluster.Spec.Topology.Variables)
	for _, overrides := range cluster.Overrides(r.Cluster) {
		variables = append(variables, overrides...)
	}
	anything := clusterv1.VariableSchema{OpenAPIV3Schema: clusterv1.JSONSchemaProps{XPreserveUnknownFields: new(true)}}
	for _, v := range variables {
		// The one error is that the variable is defined already.
		if !topology.IsVariable(v.Name) && define(r.Class, "skipped", []clusterv1.ClusterClassVariable{{Name: v.Name, Required: new(false), Schema: anything}}) == nil {
			r.warn(fmt.Sprintf("The variable %s is taken to be a skipped patch's, and is not checked", v.Name))
		}
	}
}

// foreignPatch is the refusal of another extension's patch.
type foreignPatch struct{ error }

// checkExtensions refuses a patch that calls anything but Latchkey's own handlers.
func checkExtensions(patch *clusterv1.ClusterClassPatch) error {
	ours := cluster.VersionOf(patch) > 0
	for _, call := range []struct{ name, ours string }{
		{patch.External.GeneratePatchesExtension, v1alpha1.GeneratePatchesHandler},
		{patch.External.DiscoverVariablesExtension, v1alpha1.DiscoverVariablesHandler},
		{patch.External.ValidateTopologyExtension, v1alpha1.ValidateTopologyHandler},
	} {
		handler, extension, _ := strings.Cut(call.name, ".")
		switch {
		case call.name == "":
		// A name is only a hint that the handler is misspelled.
		case !ours && !strings.Contains(extension, v1alpha1.ExtensionName):
			return foreignPatch{fmt.Errorf("the patch %q calls %s, which belongs to another extension and cannot run without a management cluster. Add --skip-other-extensions to go on without it%s",
				patch.Name, call.name, placeholderHint(call.name))}
		case handler != call.ours:
			return fmt.Errorf("the patch %q calls %s, which is not the handler that Latchkey serves for that hook. Write %s.%s", patch.Name, call.name, call.ours, extension)
		}
	}
	return nil
}

package render

import (
	"context"
	"fmt"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimecatalog "sigs.k8s.io/cluster-api/api/runtime/catalog"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	runtimeclient "sigs.k8s.io/cluster-api/exp/runtime/client"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/handlers"
	"github.com/capi-latchkey/latchkey/internal/cluster"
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
			return fmt.Errorf("the patch %q calls %s, which belongs to another extension and cannot run without a management cluster. Render a copy of the class without that patch%s",
				patch.Name, call.name, placeholderHint(call.name))
		case handler != call.ours:
			return fmt.Errorf("the patch %q calls %s, which is not the handler that Latchkey serves for that hook. Write %s.%s", patch.Name, call.name, call.ours, extension)
		}
	}
	return nil
}

// Package handlers is the Runtime SDK boundary: it decodes a hook's request, calls the code that
// knows the answer, and turns errors into responses.
//
// Topology hooks are pure functions of their request. Lifecycle hooks read what controllers have
// recorded in the management cluster, so that every replica gives the same answer.
package handlers

import (
	"errors"

	"k8s.io/utils/ptr"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/cluster-api/exp/runtime/server"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
)

// Options configures the handlers. The topology hooks need only Platforms.
type Options struct {
	Platforms platform.List
	// Reader reads the management cluster, as a rule from a cache. Lifecycle hooks must not ask it for a field index.
	Reader client.Reader
	// APIReader is asked when the cache has not caught up with the Cluster in a request.
	APIReader client.Reader
	// Namespaces are the ones that this installation serves. None means all.
	Namespaces []string
}

// Handlers answers the hooks. It is safe for concurrent use.
type Handlers struct{ options Options }

// New returns the handlers.
func New(options Options) *Handlers { return &Handlers{options: options} }

// Register adds every hook to the server, each with panic recovery and a latency metric.
func (h *Handlers) Register(s *server.Server) error {
	return errors.Join(
		add(s, runtimehooksv1.DiscoverVariables, v1alpha1.DiscoverVariablesHandler, h.DiscoverVariables),
		add(s, runtimehooksv1.GeneratePatches, v1alpha1.GeneratePatchesHandler, h.GeneratePatches),
		add(s, runtimehooksv1.ValidateTopology, v1alpha1.ValidateTopologyHandler, h.ValidateTopology),
		add(s, runtimehooksv1.BeforeClusterCreate, v1alpha1.BeforeClusterCreateHandler, h.BeforeClusterCreate),
		add(s, runtimehooksv1.BeforeClusterUpgrade, v1alpha1.BeforeClusterUpgradeHandler, h.BeforeClusterUpgrade),
		add(s, runtimehooksv1.AfterClusterUpgrade, v1alpha1.AfterClusterUpgradeHandler, h.AfterClusterUpgrade),
	)
}

func add[Request any, Response runtimehooksv1.ResponseObject](s *server.Server, hook func(Request, Response), name string, handle handlerFunc[Request, Response]) error {
	return s.AddExtensionHandler(server.ExtensionHandler{
		Hook:        hook,
		Name:        name,
		HandlerFunc: guard(name, handle),
		// Ignoring a failed call would drop the patches and replace machines, or open the gate.
		FailurePolicy: ptr.To(runtimehooksv1.FailurePolicyFail),
	})
}

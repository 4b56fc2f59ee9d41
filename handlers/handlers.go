// Package handlers is the Runtime SDK boundary: it decodes a hook's request, calls the code that
// knows the answer, and turns errors into responses.
//
// Topology hooks are pure functions of their request. Lifecycle hooks read what controllers have
// recorded in the management cluster, so that every replica gives the same answer.
package handlers

import (
	"errors"

	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/cluster-api/exp/runtime/server"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/platform"
)

// Options configures the handlers. Without a Reader, the topology hooks take each default in a request to be the class's.
type Options struct {
	Platforms platform.List
	// Reader reads the management cluster, as a rule from a cache. Lifecycle hooks must not ask it for a field index.
	Reader client.Reader
	// APIReader is asked when the cache has not caught up with the Cluster in a request.
	APIReader client.Reader
	// Namespaces are the ones that this installation serves. None means all.
	Namespaces []string
	// Clock is the real one unless it is set.
	Clock clock.PassiveClock
}

// Handlers answers the hooks. It is safe for concurrent use.
type Handlers struct {
	options Options
	deriver derive.Deriver
	// versions counts the versions of the topology handlers. To change a patch, add one, and make the
	// change for that topology.Cluster.HandlerVersion and later.
	versions int
}

// New returns the handlers.
func New(options Options) *Handlers {
	if options.Clock == nil {
		options.Clock = clock.RealClock{}
	}
	return &Handlers{options: options, deriver: features.Deriver(options.Platforms), versions: 1}
}

// Register adds every hook to the server, each with panic recovery and a latency metric.
func (h *Handlers) Register(s *server.Server) error {
	var err error
	for version := 1; version <= h.versions; version++ {
		err = errors.Join(err,
			add(s, runtimehooksv1.DiscoverVariables, cluster.HandlerName(v1alpha1.DiscoverVariablesHandler, version), h.DiscoverVariables),
			add(s, runtimehooksv1.GeneratePatches, cluster.HandlerName(v1alpha1.GeneratePatchesHandler, version), h.generatePatches(version)),
			add(s, runtimehooksv1.ValidateTopology, cluster.HandlerName(v1alpha1.ValidateTopologyHandler, version), h.ValidateTopology),
		)
	}
	return errors.Join(err,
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

package handlers

import (
	"bytes"
	"context"
	"errors"
	"slices"

	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/schema"
	"github.com/capi-latchkey/latchkey/topology"
)

// DiscoverVariables gives a ClusterClass the schemas of Latchkey's variables.
func (h *Handlers) DiscoverVariables(_ context.Context, _ *runtimehooksv1.DiscoverVariablesRequest, resp *runtimehooksv1.DiscoverVariablesResponse) {
	var err error
	resp.Variables, err = schema.Definitions()
	answer(resp, err)
}

// GeneratePatches adds to a Cluster's templates what its variables ask for, or refuses them. It is the -v1 handler.
func (h *Handlers) GeneratePatches(ctx context.Context, req *runtimehooksv1.GeneratePatchesRequest, resp *runtimehooksv1.GeneratePatchesResponse) {
	h.generatePatches(1)(ctx, req, resp)
}

func (h *Handlers) generatePatches(version int) handlerFunc[*runtimehooksv1.GeneratePatchesRequest, *runtimehooksv1.GeneratePatchesResponse] {
	return func(_ context.Context, req *runtimehooksv1.GeneratePatchesRequest, resp *runtimehooksv1.GeneratePatchesResponse) {
		var err error
		resp.Items, err = h.patches(req, version)
		answer(resp, err)
	}
}

func (h *Handlers) patches(req *runtimehooksv1.GeneratePatchesRequest, version int) ([]runtimehooksv1.GeneratePatchesResponseItem, error) {
	if !topology.AsksForLatchkey(req) {
		return nil, nil
	}
	r, err := topology.ReadRequest(req, h.options.Platforms.Inspect)
	if err != nil {
		return nil, err
	}
	// Machines would roll onto a derived Secret that nobody writes, and no lifecycle hook is asked before that.
	if !h.serves(r.Namespace) {
		return nil, unseen(r.Namespace, r.Name)
	}
	r.HandlerVersion = version
	if err := h.deriver.Patch(r.Cluster); err != nil {
		return nil, err
	}
	return r.Patches()
}

// ValidateTopology refuses final templates from which a later patch removed Latchkey's additions, or
// with which Windows nodes cannot work.
func (h *Handlers) ValidateTopology(_ context.Context, req *runtimehooksv1.ValidateTopologyRequest, resp *runtimehooksv1.ValidateTopologyResponse) {
	answer(resp, h.validate(req))
}

func (h *Handlers) validate(req *runtimehooksv1.ValidateTopologyRequest) error {
	if slices.Contains(req.Items, nil) {
		return errors.New("the request has an empty item")
	}
	// Items come in any order, and the message becomes a condition: so of several faults, always the same one.
	var first error
	for _, item := range req.Items {
		if !bytes.Contains(item.Object.Raw, []byte(v1alpha1.PatchedAnnotation)) {
			continue
		}
		if err := topology.NewObject(item.Object.Raw).CheckStamp(); err != nil && (first == nil || err.Error() < first.Error()) {
			first = err
		}
	}
	if first != nil || !slices.ContainsFunc(req.Variables, func(v runtimehooksv1.Variable) bool { return h.deriver.Validates(v.Name) }) {
		return first
	}

	final := &runtimehooksv1.GeneratePatchesRequest{Variables: req.Variables}
	for _, item := range req.Items {
		final.Items = append(final.Items, runtimehooksv1.GeneratePatchesRequestItem{
			HolderReference: item.HolderReference, Object: item.Object, Variables: item.Variables,
		})
	}
	r, err := topology.ReadRequest(final, h.options.Platforms.Inspect)
	if err != nil {
		return err
	}
	return h.deriver.Validate(r.Cluster)
}

package handlers

import (
	"bytes"
	"context"
	"errors"
	"slices"

	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/defaults"
	"github.com/capi-latchkey/latchkey/internal/schema"
	"github.com/capi-latchkey/latchkey/topology"
)

// DiscoverVariables gives a ClusterClass the schemas of Latchkey's variables.
//
// A bad default does not fail it, which would stop even the Clusters that opt out.
func (h *Handlers) DiscoverVariables(_ context.Context, req *runtimehooksv1.DiscoverVariablesRequest, resp *runtimehooksv1.DiscoverVariablesResponse) {
	var err error
	resp.Variables, err = schema.Definitions()
	d, _ := defaults.Of(req.Settings)
	for i := range resp.Variables {
		// A Cluster may lack a field that the default has, so the rules across fields wait for the merged value.
		if _, ok := d[resp.Variables[i].Name]; ok {
			resp.Variables[i].Schema.OpenAPIV3Schema.XValidations = nil
		}
	}
	answer(resp, err)
}

// GeneratePatches adds to a Cluster's templates what its variables ask for, or refuses them. It is the -v1 handler.
func (h *Handlers) GeneratePatches(ctx context.Context, req *runtimehooksv1.GeneratePatchesRequest, resp *runtimehooksv1.GeneratePatchesResponse) {
	h.generatePatches(1)(ctx, req, resp)
}

func (h *Handlers) generatePatches(version int) handlerFunc[*runtimehooksv1.GeneratePatchesRequest, *runtimehooksv1.GeneratePatchesResponse] {
	return func(ctx context.Context, req *runtimehooksv1.GeneratePatchesRequest, resp *runtimehooksv1.GeneratePatchesResponse) {
		var err error
		resp.Items, err = h.patches(ctx, req, version)
		answer(resp, err)
	}
}

func (h *Handlers) patches(ctx context.Context, req *runtimehooksv1.GeneratePatchesRequest, version int) ([]runtimehooksv1.GeneratePatchesResponseItem, error) {
	if err := h.confirmDefaults(ctx, req); err != nil {
		return nil, err
	}
	req, err := withDefaults(ctx, req)
	if err != nil || !topology.AsksForLatchkey(req) {
		return nil, err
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
func (h *Handlers) ValidateTopology(ctx context.Context, req *runtimehooksv1.ValidateTopologyRequest, resp *runtimehooksv1.ValidateTopologyResponse) {
	answer(resp, h.validate(ctx, req))
}

func (h *Handlers) validate(ctx context.Context, req *runtimehooksv1.ValidateTopologyRequest) error {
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
	d, _ := defaults.Of(req.Settings)
	isValidated := slices.ContainsFunc(req.Variables, func(v runtimehooksv1.Variable) bool { return h.deriver.Validates(v.Name) })
	if first != nil || !isValidated && !slices.ContainsFunc(d.Names(), h.deriver.Validates) {
		return first
	}

	final := &runtimehooksv1.GeneratePatchesRequest{CommonRequest: req.CommonRequest, Variables: req.Variables}
	for _, item := range req.Items {
		final.Items = append(final.Items, runtimehooksv1.GeneratePatchesRequestItem{
			HolderReference: item.HolderReference, Object: item.Object, Variables: item.Variables,
		})
	}
	final, err := withDefaults(ctx, final)
	if err != nil {
		return err
	}
	r, err := topology.ReadRequest(final, h.options.Platforms.Inspect)
	if err != nil {
		return err
	}
	return h.deriver.Validate(r.Cluster)
}

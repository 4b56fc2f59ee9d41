package handlers

import (
	"context"
	"encoding/json"
	"testing"

	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
)

// fuzz decodes as the SDK's server does, and calls the handler without the guard, so that a panic shows.
func fuzz[Request, Response any, Answer interface {
	*Response
	runtimehooksv1.ResponseObject
}](f *testing.F, handle func(context.Context, *Request, Answer), seeds ...*Request) {
	f.Helper()
	for _, seed := range seeds {
		f.Add(must(json.Marshal(seed)))
	}
	f.Add([]byte(`{"items":[null,{"object":7}],"variables":[{"name":"registryAuth","value":[]}],"cluster":{}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		req, resp := new(Request), Answer(new(Response))
		if json.Unmarshal(body, req) != nil {
			return
		}
		handle(t.Context(), req, resp)
		if status := resp.GetStatus(); status != runtimehooksv1.ResponseStatusSuccess && (status != runtimehooksv1.ResponseStatusFailure || resp.GetMessage() == "") {
			t.Errorf("got %q with the message %q", status, resp.GetMessage())
		}
		if _, err := json.Marshal(resp); err != nil {
			t.Error(err)
		}
	})
}

func FuzzGeneratePatches(f *testing.F) {
	var seeds []*runtimehooksv1.GeneratePatchesRequest
	for _, name := range sketchNames(f) {
		seeds = append(seeds, readSketch(f, name).request())
	}
	fuzz(f, New(Options{Platforms: platforms}).GeneratePatches, seeds...)
}

func FuzzValidateTopology(f *testing.F) {
	var seeds []*runtimehooksv1.ValidateTopologyRequest
	for _, name := range sketchNames(f) {
		final, _ := patched(f, readSketch(f, name).request())
		seeds = append(seeds, final)
	}
	fuzz(f, New(Options{Platforms: platforms}).ValidateTopology, seeds...)
}

func FuzzBeforeClusterCreate(f *testing.F) {
	m := newManagement()
	fuzz(f, New(m.options()).BeforeClusterCreate, &runtimehooksv1.BeforeClusterCreateRequest{Cluster: m.cluster})
}

func FuzzBeforeClusterUpgrade(f *testing.F) {
	m := newManagement()
	fuzz(f, New(m.options()).BeforeClusterUpgrade, &runtimehooksv1.BeforeClusterUpgradeRequest{Cluster: m.cluster})
}

func FuzzAfterClusterUpgrade(f *testing.F) {
	m := newManagement()
	fuzz(f, New(m.options()).AfterClusterUpgrade, &runtimehooksv1.AfterClusterUpgradeRequest{Cluster: m.cluster})
}

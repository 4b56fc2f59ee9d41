package handlers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	runtimecatalog "sigs.k8s.io/cluster-api/api/runtime/catalog"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/cluster-api/exp/runtime/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/capi-latchkey/latchkey/internal/derive"
)

func TestASecondVersionOfThePatchIsServedBesideTheFirst(t *testing.T) {
	const command = "echo only in v2"
	h := New(Options{Platforms: platforms})
	h.versions = 2
	h.deriver.Features = append(h.deriver.Features, derive.Feature{Patch: func(in derive.Input) error {
		if in.HandlerVersion >= 2 {
			in.Pools[0].Bootstrap.RunBeforeJoin(command)
		}
		return nil
	}})

	catalog, mux := runtimecatalog.New(), &muxServer{ServeMux: http.NewServeMux()}
	s, err := func() (*server.Server, error) {
		if err := runtimehooksv1.AddToCatalog(catalog); err != nil {
			return nil, err
		}
		return server.New(server.Options{Catalog: catalog})
	}()
	if err != nil {
		t.Fatal(err)
	}
	s.Server = mux
	if err := errors.Join(h.Register(s), s.Start(t.Context())); err != nil {
		t.Fatal(err)
	}

	req := readSketch(t, sketchNames(t)[0]).request()
	call := func(handler string) []byte {
		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodPost,
			"/hooks.runtime.cluster.x-k8s.io/v1alpha1/generatepatches/"+handler, bytes.NewReader(must(json.Marshal(req)))))
		resp := &runtimehooksv1.GeneratePatchesResponse{}
		if err := json.Unmarshal(answer.Body.Bytes(), resp); err != nil || resp.Status != runtimehooksv1.ResponseStatusSuccess {
			t.Fatalf("%s answers %s", handler, answer.Body)
		}
		return joined(resp)
	}
	if v1 := call("generate-patches-v1"); len(v1) == 0 || !bytes.Equal(v1, joined(generate(t, req))) {
		t.Errorf("-v1 has changed to %s", v1)
	}
	if v2 := call("generate-patches-v2"); !bytes.Contains(v2, []byte(command)) {
		t.Errorf("-v2 lacks its own change: %s", v2)
	}
}

func joined(resp *runtimehooksv1.GeneratePatchesResponse) (patches []byte) {
	for _, item := range resp.Items {
		patches = append(patches, item.Patch...)
	}
	return patches
}

// muxServer takes the handlers that the SDK's server registers, and listens nowhere.
type muxServer struct {
	webhook.Server
	*http.ServeMux
}

func (m *muxServer) Register(path string, handler http.Handler) { m.Handle(path, handler) }
func (*muxServer) Start(context.Context) error                  { return nil }

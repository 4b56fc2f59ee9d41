package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"

	"github.com/capi-latchkey/latchkey/handlers"
)

type generator func(context.Context, *runtimehooksv1.GeneratePatchesRequest, *runtimehooksv1.GeneratePatchesResponse)

var (
	latchkey generator = handlers.New(handlers.Options{Platforms: platforms}).GeneratePatches
	floor    generator = func(_ context.Context, _ *runtimehooksv1.GeneratePatchesRequest, resp *runtimehooksv1.GeneratePatchesResponse) {
		resp.Status = runtimehooksv1.ResponseStatusSuccess
	}
	quiet = logr.NewContext(context.Background(), logr.Discard())
)

// answer does what the SDK's server does between a request's body and the response's.
func (generate generator) answer(t testing.TB, body []byte) []byte {
	req, resp := &runtimehooksv1.GeneratePatchesRequest{}, &runtimehooksv1.GeneratePatchesResponse{}
	if err := json.Unmarshal(body, req); err != nil {
		t.Fatal(err)
	}
	if generate(quiet, req, resp); resp.Status != runtimehooksv1.ResponseStatusSuccess {
		t.Fatalf("refused: %s", resp.Message)
	}
	return sure(json.Marshal(resp))
}

func BenchmarkGeneratePatches(b *testing.B) {
	bodies := map[int][]byte{}
	for _, implementation := range []struct {
		name     string
		generate generator
	}{{"latchkey", latchkey}, {"walktemplates", walkTemplates}, {"floor", floor}} {
		b.Run(implementation.name, func(b *testing.B) {
			for _, pools := range []int{1, 10, 100} {
				b.Run(fmt.Sprintf("pools=%d", pools), func(b *testing.B) {
					if bodies[pools] == nil {
						bodies[pools] = sure(json.Marshal(newDefaultedRequest(b, pools)))
					}
					b.ReportAllocs()
					b.SetBytes(int64(len(bodies[pools])))
					for b.Loop() {
						implementation.generate.answer(b, bodies[pools])
					}
				})
			}
		})
	}
}

// BenchmarkPatchRatios times the cases of BenchmarkGeneratePatches in turns, so that a change in the
// machine's speed falls on both sides of each ratio.
func BenchmarkPatchRatios(b *testing.B) {
	const rounds, turn = 21, 150 * time.Millisecond
	small, large := sure(json.Marshal(newDefaultedRequest(b, 10))), sure(json.Marshal(newDefaultedRequest(b, 100)))
	cases := []struct {
		generate generator
		body     []byte
		times    []time.Duration
	}{{generate: latchkey, body: large}, {generate: walkTemplates, body: large}, {generate: floor, body: large}, {generate: latchkey, body: small}}
	for range rounds {
		for i := range cases {
			runtime.GC()
			calls, start := 0, time.Now()
			for ; time.Since(start) < turn; calls++ {
				cases[i].generate.answer(b, cases[i].body)
			}
			cases[i].times = append(cases[i].times, time.Since(start)/time.Duration(calls))
		}
	}
	median := func(i int) time.Duration { return percentile(cases[i].times, 50).Round(time.Microsecond) }
	ours, walked, least, few := median(0), median(1), median(2), median(3)
	judge(b, "GeneratePatches against walktemplates, 100 pools", "at least 6x faster", ratio(walked, ours) >= 6,
		"%.1fx (%s against %s)", ratio(walked, ours), ours, walked)
	judge(b, "GeneratePatches against floor, 100 pools with class defaults", "at most 1.8x", ratio(ours, least) <= 1.8, "%.2fx (%s against %s)", ratio(ours, least), ours, least)
	judge(b, "time per pool, 100 pools against 10", "at most 1.2x", ratio(ours/100, few/10) <= 1.2, "%.2fx (%s against %s)", ratio(ours/100, few/10), ours/100, few/10)
}

// patchedObjects decodes the results, because the baseline's typed round trip also adds and drops empty fields.
func patchedObjects(t *testing.T, generate generator, req *runtimehooksv1.GeneratePatchesRequest) map[types.UID]kruntime.Object {
	t.Helper()
	resp := &runtimehooksv1.GeneratePatchesResponse{}
	must(t, json.Unmarshal(generate.answer(t, sure(json.Marshal(req))), resp))
	patches := map[types.UID]jsonpatch.Patch{}
	for _, item := range resp.Items {
		patches[item.UID] = sure(jsonpatch.DecodePatch(item.Patch))
	}
	objects := map[types.UID]kruntime.Object{}
	for _, item := range req.Items {
		raw, err := patches[item.UID].Apply(item.Object.Raw)
		must(t, err)
		if objects[item.UID], _, err = walkDecoder.Decode(raw, nil, nil); kruntime.IsNotRegisteredError(err) {
			objects[item.UID] = &kruntime.Unknown{Raw: raw}
		} else {
			must(t, err)
		}
	}
	return objects
}

func TestTheBaselineGivesTheSameObjectsAsLatchkey(t *testing.T) {
	t.Parallel()
	for pools, req := range map[int]*runtimehooksv1.GeneratePatchesRequest{1: newRequest(t, 1), 10: newDefaultedRequest(t, 10)} {
		before, ours := patchedObjects(t, floor, req), patchedObjects(t, latchkey, req)
		if diff := cmp.Diff(ours, patchedObjects(t, walkTemplates, req), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%d pools (-latchkey +walktemplates):\n%s", pools, diff)
		}
		changed := 0
		for uid := range ours {
			if !cmp.Equal(before[uid], ours[uid]) {
				changed++
			}
		}
		if want := 2*pools + 1; changed != want {
			t.Errorf("%d pools: %d templates changed, want %d: both of each pool and the control plane's", pools, changed, want)
		}
	}
}

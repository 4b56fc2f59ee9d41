package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/capi-latchkey/latchkey/internal/manager"
)

// This file is the baseline of a rotation: a client that decides nothing and reads nothing, and only repeats Latchkey's writes.

// defaultLimits returns Latchkey's --kube-api-qps, which holds for each kind, and its --cluster-concurrency.
func defaultLimits() (qps float32, workers int) {
	flags := pflag.NewFlagSet("serve", pflag.PanicOnError)
	new(manager.Options).AddFlags(flags)
	return sure(flags.GetFloat32("kube-api-qps")), sure(flags.GetInt("cluster-concurrency"))
}

type write struct {
	call
	uri    string
	header http.Header
	body   []byte
	at     time.Time
}

type rotation struct {
	// derived is the time until every derived Secret had changed, and took that until the last write.
	derived, took        time.Duration
	calls                traffic
	management, workload []write
	logins               int
}

func (f *fleet) recordRotation(list []member) (r rotation) {
	f.t.Helper()
	const password = "second-password"
	management, workload, start := f.managementFront.record(), f.workloadFront.record(), time.Now()
	r.derived = f.rotate(list, password)
	r.calls = f.settle(still)
	r.management, r.workload, r.logins = management(), workload(), f.loginsTried(password)
	f.awaitVerified(list...)
	for _, w := range slices.Concat(r.management, r.workload) {
		r.took = max(r.took, w.at.Sub(start))
	}
	return r
}

var (
	memberName = regexp.MustCompile(`member-\d+`)
	resource   = regexp.MustCompile(`/namespaces/[^/]+/([a-z]+)`)
)

// replay makes the writes again, each Cluster's in their order, and returns how long that took.
func (f *fleet) replay(r rotation) time.Duration {
	f.t.Helper()
	type step struct {
		at      time.Time
		client  *http.Client
		request *http.Request
		limiter *rate.Limiter
	}
	qps, workers := defaultLimits()
	byMember, limiters := map[string][]step{}, map[string]*rate.Limiter{}
	for config, writes := range map[*rest.Config][]write{f.sandbox.Management.Config: r.management, f.workload.Config: r.workload} {
		httpClient := sure(rest.HTTPClientFor(config))
		for _, w := range writes {
			request := sure(http.NewRequestWithContext(f.t.Context(), w.method, config.Host+w.uri, bytes.NewReader(w.again())))
			request.Header = http.Header{"Content-Type": w.header["Content-Type"], "Accept": w.header["Accept"], "User-Agent": w.header["User-Agent"]}
			kind := w.caller + fmt.Sprint(resource.FindString(w.path))
			limiters[kind] = cmp.Or(limiters[kind], rate.NewLimiter(rate.Limit(qps), int(qps)))
			name := cmp.Or(w.caller, memberName.FindString(w.path), string(memberName.Find(w.body)))
			byMember[name] = append(byMember[name], step{w.at, httpClient, request, limiters[kind]})
		}
	}

	start := time.Now()
	group, ctx := errgroup.WithContext(f.t.Context())
	group.SetLimit(workers)
	for _, name := range slices.Sorted(maps.Keys(byMember)) {
		group.Go(func() error {
			for _, s := range slices.SortedFunc(slices.Values(byMember[name]), func(a, b step) int { return a.at.Compare(b.at) }) {
				if err := send(ctx, s.limiter, s.client, s.request); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(f.t, group.Wait())
	return time.Since(start)
}

func send(ctx context.Context, limiter *rate.Limiter, c *http.Client, request *http.Request) error {
	if err := limiter.Wait(ctx); err != nil {
		return err
	}
	response, err := c.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s: %.300q", request.Method, request.URL.Path, response.Status, answer)
	}
	return err
}

// again returns the body without its locks. An object gets a mark, since the API server would not store the same one twice.
func (w write) again() []byte {
	switch {
	case w.method == http.MethodDelete:
		return w.body
	case bytes.HasPrefix(w.body, []byte("[")):
		var operations []map[string]any
		sure(0, json.Unmarshal(w.body, &operations))
		return sure(json.Marshal(slices.DeleteFunc(operations, func(o map[string]any) bool { return o["op"] == "test" })))
	case w.method == http.MethodPatch:
		var patch map[string]any
		sure(0, json.Unmarshal(w.body, &patch))
		metadata, _ := patch["metadata"].(map[string]any)
		delete(metadata, "resourceVersion")
		return sure(json.Marshal(patch))
	}
	object, kind, err := scheme.Codecs.UniversalDeserializer().Decode(w.body, nil, nil)
	meta := sure(object, err).(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)
	metav1.SetMetaDataAnnotation(meta, "example.com/replayed", "true")
	if meta.ResourceVersion = ""; kind.Kind == "Event" {
		meta.Name += "-again"
	}
	format, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), w.header.Get("Content-Type"))
	return sure(runtime.Encode(scheme.Codecs.EncoderForVersion(format.Serializer, kind.GroupVersion()), object))
}

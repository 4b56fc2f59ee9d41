package workload

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// A real server cannot be made to end and to expire a watch on cue. The scenarios in test/e2e use real ones.
func TestAFeedResumesAWatchThatEndedAndListsAgainAfterAnyFault(t *testing.T) {
	protobuf, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	encode := func(o runtime.Object) []byte {
		return []byte(runtime.EncodeOrDie(scheme.Codecs.EncoderForVersion(protobuf.Serializer, corev1.SchemeGroupVersion), o))
	}
	at := func(name, version string) *corev1.Pod {
		p := pod("a", name, types.UID(name))
		p.ResourceVersion = version
		return p
	}
	list := func(version, next string, p *corev1.Pod) []byte {
		return encode(&corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: version, Continue: next}, Items: []corev1.Pod{*p}})
	}
	event := func(change string, o runtime.Object) []byte {
		frame, err := (&metav1.WatchEvent{Type: change, Object: runtime.RawExtension{Raw: encode(o)}}).Marshal()
		must(t, err)
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
	}

	type step struct {
		// want is the query's watch, resourceVersion and continue.
		want   string
		answer []byte
	}
	script := make(chan step, 7)
	script <- step{",,", list("2", "more", at("one", "1"))}
	script <- step{",,more", list("2", "", at("two", "2"))}
	script <- step{"true,2,", slices.Concat(event("MODIFIED", at("one", "3")), event("DELETED", at("two", "4")), event("BOOKMARK", at("", "9")))}
	script <- step{"true,9,", event("ERROR", &metav1.Status{Status: metav1.StatusFailure, Reason: metav1.StatusReasonExpired, Code: http.StatusGone})}
	script <- step{",,", list("20", "", at("one", "15"))}
	script <- step{"true,20,", slices.Concat(event("ADDED", at("three", "21")), event("ADDED", &corev1.Node{}))}
	script <- step{",,", list("30", "", at("three", "21"))}
	done := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(script) == 0 {
			close(done)
			<-r.Context().Done()
			return
		}
		s, q := <-script, r.URL.Query()
		if got := fmt.Sprintf("%s,%s,%s", q.Get("watch"), q.Get("resourceVersion"), q.Get("continue")); got != s.want || q.Get("labelSelector") != "ours" {
			t.Errorf("got the query %s, want %s and the selector", r.URL.RawQuery, s.want)
		}
		w.Header().Set("Content-Type", protobuf.MediaType)
		_, _ = w.Write(s.answer)
		if s.want == "true,2," {
			// A watch that ends within a second counts as a fault.
			time.Sleep(time.Second)
		}
	}))
	defer server.Close()

	api, err := apiutil.RESTClientForGVK(corev1.SchemeGroupVersion.WithKind("Pod"), false, false, &rest.Config{Host: server.URL}, scheme.Codecs, server.Client())
	must(t, err)
	var seen []string
	note := func(verb string, o any) { seen = append(seen, verb+" "+o.(*corev1.Pod).Name) }
	f := &feed{api: api, protobuf: protobuf, selector: "ours", objectType: reflect.TypeFor[*corev1.Pod](), mirror: newPodMirror()}
	f.mirror.subscribe(toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(o any) { note("add", o) }, UpdateFunc: func(_, o any) { note("update", o) }, DeleteFunc: func(o any) { note("delete", o) },
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { f.run(ctx) })
	select {
	case <-done:
	case <-time.After(2 * time.Minute):
		t.Error("the feed did not get through the script")
	}
	cancel()
	running.Wait()

	slices.Sort(seen[:min(2, len(seen))])
	if want := []string{"add one", "add two", "update one", "delete two", "update one", "add three", "delete one", "update three"}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
}

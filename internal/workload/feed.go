package workload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"
	"k8s.io/client-go/tools/pager"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	listTimeout = 2 * time.Minute
	// The server is asked to end a watch after between one and two of these.
	watchPeriod = 5 * time.Minute
)

// relistBackoff is that of client-go's Reflector.
var relistBackoff = wait.Backoff{Duration: 800 * time.Millisecond, Cap: 30 * time.Second, Factor: 2, Jitter: 1, Steps: 10}

// feed keeps a mirror current. It does a Reflector's work in one goroutine, where a Reflector has three.
// It is simpler too: after any error it lists again.
type feed struct {
	// api must have no time-out. The health probe notices a server that has stopped answering.
	api        rest.Interface
	protobuf   runtime.SerializerInfo
	selector   string
	objectType reflect.Type
	mirror     *mirror
}

func (f *feed) run(ctx context.Context) {
	delay := relistBackoff.DelayWithReset(clock.RealClock{}, 2*time.Minute)
	for {
		version, err := f.list(ctx)
		f.mirror.fail(err)
		for err == nil {
			version, err = f.watch(ctx, version)
		}
		if ctx.Err() == nil && !apierrors.IsResourceExpired(err) {
			ctrl.LoggerFrom(ctx).Error(err, "Failed to follow the workload cluster", "resource", f.mirror.resource.Resource)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay()):
		}
	}
}

func (f *feed) request(options metav1.ListOptions) *rest.Request {
	options.LabelSelector = f.selector
	return f.api.Get().Resource(f.mirror.resource.Resource).VersionedParams(&options, metav1.ParameterCodec)
}

// list fills the mirror, and returns the version to watch from. It asks for the latest state, so that the
// mirror never goes back in time.
func (f *feed) list(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	list, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := f.request(options).Do(ctx).Get()
		if err != nil {
			return nil, err
		}
		// A large cluster's Nodes are mostly their lists of images, which must not pile up.
		return page, meta.EachListItem(page, func(item runtime.Object) error {
			o, err := f.expected(item)
			if err == nil {
				f.mirror.trim(o)
			}
			return err
		})
	}).ListWithAlloc(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	header, err := meta.ListAccessor(list)
	if err != nil {
		return "", err
	}
	var objects []client.Object
	if err := meta.EachListItemWithAlloc(list, func(item runtime.Object) error {
		o, err := f.expected(item)
		objects = append(objects, o)
		return err
	}); err != nil {
		return "", err
	}
	f.mirror.replace(objects)
	return header.GetResourceVersion(), nil
}

// watch applies changes until the server ends the watch, and returns the version to go on from.
func (f *feed) watch(ctx context.Context, version string) (string, error) {
	start, seconds := time.Now(), int64(wait.Jitter(watchPeriod, 1).Seconds())
	body, err := f.request(metav1.ListOptions{Watch: true, ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: &seconds}).
		SetHeader("Accept", f.protobuf.MediaType).Stream(ctx)
	if err != nil {
		return "", err
	}
	stream := f.protobuf.StreamSerializer
	events := restwatch.NewDecoder(streaming.NewDecoder(stream.NewFrameReader(body), stream.Serializer), f.protobuf.Serializer)
	defer events.Close()
	for {
		change, item, err := events.Decode()
		switch {
		case errors.Is(err, io.EOF) && time.Since(start) < time.Second:
			return "", errors.New("the server ended the watch at once")
		case errors.Is(err, io.EOF):
			return version, nil
		case err != nil:
			return "", err
		case change == watch.Error:
			return "", apierrors.FromObject(item)
		}
		o, err := f.expected(item)
		if err != nil {
			return "", err
		}
		version = o.GetResourceVersion()
		if change == watch.Deleted {
			f.mirror.remove(o)
		} else if change != watch.Bookmark {
			f.mirror.put(o)
		}
	}
}

// expected refuses an object of another kind, on which a handler would panic. A tenant controls the server.
func (f *feed) expected(item runtime.Object) (client.Object, error) {
	if reflect.TypeOf(item) != f.objectType {
		return nil, fmt.Errorf("the server sent a %T among its %s", item, f.mirror.resource.Resource)
	}
	return item.(client.Object), nil
}

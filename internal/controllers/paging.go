package controllers

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
)

const pageSize = 200

// newPagingInformer lists page by page, and trims each page as it comes. Where the API server cannot stream
// a list, an informer would hold all of a kind's objects untrimmed, which is several times the whole cache.
func newPagingInformer(plain toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	source := toolscache.ToListerWatcherWithContext(plain)
	return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
		WatchFuncWithContext: source.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// Only the latest state can be listed in pages. At "any version" the server ignores the limit,
			// and a version with a limit gets exactly that old state, from which no watch can start.
			options.ResourceVersion = ""
			options.Limit = min(options.Limit, pageSize)
			page, err := source.ListWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			return page, meta.EachListItem(page, trimInPlace)
		},
	}, kind, resync, indexers)
}

func trimInPlace(item runtime.Object) error {
	trimmed, err := trim(item)
	if o, ok := item.(*unstructured.Unstructured); ok && err == nil {
		*o = *trimmed.(*unstructured.Unstructured)
	}
	return err
}

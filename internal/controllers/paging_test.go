package controllers

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

func TestAListAfterAnExpiredWatchAsksForTheLatestState(t *testing.T) {
	lists := make(chan metav1.ListOptions, 64)
	server := &toolscache.ListWatch{
		ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
			lists <- options
			page := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
			if options.Continue == "" {
				page.Continue = "second-page"
			}
			return page, nil
		},
		WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				return nil, apierrors.NewBadRequest("this server cannot stream a list")
			}
			return nil, apierrors.NewResourceExpired("too old")
		},
	}
	go newPagingInformer(server, &corev1.Pod{}, 0, nil).RunWithContext(t.Context())

	// Two lists of two pages each.
	for i := range 4 {
		if got := <-lists; got.ResourceVersion != "" || got.Limit != pageSize {
			t.Errorf("request %d asks for version %q with the limit %d", i, got.ResourceVersion, got.Limit)
		}
	}
}

package handlers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// Cluster API replays a hold for this many seconds. A controller needs a moment; a person needs longer.
const (
	retrySoon  = 1
	retryLater = 5
)

// hold makes Cluster API wait. It is a Success, because after a Failure Cluster API backs off for minutes.
func hold(resp runtimehooksv1.RetryResponseObject, seconds int32, message string) {
	resp.SetStatus(runtimehooksv1.ResponseStatusSuccess)
	resp.SetRetryAfterSeconds(seconds)
	resp.SetMessage(message)
}

// readCluster returns the Cluster that a request is about, at least as new as the request. The request's
// own copy has no status and is not trusted. An error's text is fit to be the message of a hold.
func (h *Handlers) readCluster(ctx context.Context, requested *clusterv1.Cluster) (*clusterv1.Cluster, error) {
	key := client.ObjectKeyFromObject(requested)
	if key.Name == "" || key.Namespace == "" || !h.serves(key.Namespace) {
		return nil, unseen(key.Namespace, key.Name)
	}
	current := func(c *clusterv1.Cluster) bool {
		return (requested.UID == "" || c.UID == requested.UID) && c.Generation >= requested.Generation
	}

	cluster := &clusterv1.Cluster{}
	err := h.options.Reader.Get(ctx, key, cluster)
	if err != nil || !current(cluster) {
		cluster = &clusterv1.Cluster{}
		err = h.options.APIReader.Get(ctx, key, cluster)
	}
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err), err == nil && !current(cluster):
		return nil, unseen(key.Namespace, key.Name)
	case err != nil:
		return nil, unreadable(ctx, err)
	}
	return cluster, nil
}

func (h *Handlers) serves(namespace string) bool {
	return len(h.options.Namespaces) == 0 || slices.Contains(h.options.Namespaces, namespace)
}

func unseen(namespace, name string) error {
	return fmt.Errorf("this Latchkey cannot see Cluster %s/%s. Check that its --namespace flag and its ExtensionConfig's namespaceSelector agree", namespace, name)
}

// unreadable logs the cause and returns a text that stays the same from call to call.
func unreadable(ctx context.Context, cause error) error {
	log.FromContext(ctx).Error(cause, "A hook failed to read from the management cluster")
	return errors.New("reading from the management cluster failed. If this lasts, read Latchkey's log")
}

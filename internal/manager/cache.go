package manager

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/index"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/source"
)

// clusterIndex finds objects by the label that names their Cluster.
const clusterIndex = "cluster"

// cacheOptions are the options of the management cluster's cache. No namespaces means all.
func cacheOptions(namespaces []string) cache.Options {
	options := cache.Options{DefaultTransform: trim}
	if len(namespaces) > 0 {
		options.DefaultNamespaces = map[string]cache.Config{}
		for _, namespace := range namespaces {
			options.DefaultNamespaces[namespace] = cache.Config{}
		}
	}
	return options
}

// warmCache starts the informers that hooks read on every replica, where otherwise the first call would wait for them.
func warmCache(ctx context.Context, mgr ctrl.Manager) error {
	if err := index.ByClusterClassRef(ctx, mgr); err != nil {
		return err
	}
	clusterOf := func(o client.Object) []string { return []string{o.GetLabels()[clusterv1.ClusterNameLabel]} }
	for _, kind := range []client.Object{&clusterv1.MachineDeployment{}, &clusterv1.MachinePool{}, &clusterv1.Machine{}} {
		if err := mgr.GetFieldIndexer().IndexField(ctx, kind, clusterIndex, clusterOf); err != nil {
			return err
		}
	}
	for _, kind := range []client.Object{&clusterv1.ClusterClass{}, source.MetadataOf("Secret")} {
		if _, err := mgr.GetCache().GetInformer(ctx, kind); err != nil {
			return err
		}
	}
	return nil
}

// trim drops what Latchkey never reads from a cache, of the management cluster or of a workload cluster.
func trim(cached any) (any, error) {
	object, ok := cached.(client.Object)
	if !ok {
		return cached, nil
	}
	trimMetadata(object)
	switch object := object.(type) {
	case *corev1.Node:
		object.Status.Images = nil
	case *corev1.Pod:
		object.Spec = corev1.PodSpec{NodeName: object.Spec.NodeName, NodeSelector: object.Spec.NodeSelector}
		object.Status = corev1.PodStatus{Phase: object.Status.Phase, ContainerStatuses: object.Status.ContainerStatuses}
	case *corev1.Secret:
		object.Data = nil
	case *clusterv1.Cluster:
		// The decoder leaves up to half of the list spare.
		object.Status.Conditions = slices.Clone(object.Status.Conditions)
	case *clusterv1.Machine:
		// A Machine's conditions are written one at a time, where a Cluster's are patched as a whole.
		object.Status.Deprecated, object.Status.Addresses = nil, nil
		object.Status.Conditions = slices.Clone(slices.DeleteFunc(object.Status.Conditions, func(c metav1.Condition) bool {
			return c.Type != v1alpha1.RegistryPullVerifiedCondition && c.Type != clusterv1.MachineHealthCheckSucceededCondition
		}))
	case *clusterv1.MachineDeployment:
		object.Status.Conditions, object.Status.Deprecated = nil, nil
		object.Spec.Selector, object.Spec.Template.ObjectMeta = metav1.LabelSelector{}, clusterv1.ObjectMeta{}
	}
	return object, nil
}

// trimMetadata also drops the annotations in which kubectl and other tools keep a copy of a Secret's data.
func trimMetadata(object client.Object) {
	object.SetManagedFields(nil)
	annotations := object.GetAnnotations()
	if metadata, ok := object.(*metav1.PartialObjectMetadata); ok {
		maps.DeleteFunc(annotations, func(name, _ string) bool { return !strings.HasPrefix(name, v1alpha1.Prefix) })
		if len(annotations) == 0 {
			metadata.Annotations = nil
		}
	} else if _, ok := annotations[corev1.LastAppliedConfigAnnotation]; ok {
		delete(annotations, corev1.LastAppliedConfigAnnotation)
		object.SetAnnotations(annotations)
	}
}

// router sends each read to the cache or to the API server. Its newClient goes in the manager's options.
//
// The client's own DisableFor goes by kind, so it could not cache a Secret's metadata and not its data.
type router struct {
	cache, live client.Reader
	bypass      atomic.Bool
}

// newClient returns a client that reads through the router.
func (r *router) newClient(config *rest.Config, options client.Options) (client.Client, error) {
	r.cache, options.Cache = options.Cache.Reader, nil
	var err error
	if r.live, err = client.New(config, options); err != nil {
		return nil, err
	}
	options.Cache = &client.CacheOptions{Reader: r, Unstructured: true}
	return client.New(config, options)
}

// bypassCache sends all further reads to the API server. Hooks outlive the cache by a few seconds, and
// must not judge by one that has stopped.
func (r *router) bypassCache() { r.bypass.Store(true) }

// Get implements client.Reader. A class or a template that the cache lacks may only be new, so the
// API server has the last word on it.
func (r *router) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	err := r.readerFor(into).Get(ctx, key, into, options...)
	switch into.(type) {
	case *unstructured.Unstructured, *clusterv1.ClusterClass:
		if apierrors.IsNotFound(err) {
			return r.live.Get(ctx, key, into, options...)
		}
	}
	return err
}

// List implements client.Reader.
func (r *router) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	reader := r.readerFor(into)
	if reader == r.cache {
		options = throughIndex(into, options)
	}
	return reader.List(ctx, into, options...)
}

// throughIndex spares a list of one Cluster's objects the search of its whole namespace.
func throughIndex(list client.ObjectList, options []client.ListOption) []client.ListOption {
	switch list.(type) {
	case *clusterv1.MachineList, *clusterv1.MachineDeploymentList, *clusterv1.MachinePoolList:
	default:
		return options
	}
	if o := new(client.ListOptions).ApplyOptions(options); o.LabelSelector != nil && o.FieldSelector == nil {
		if cluster, ok := o.LabelSelector.RequiresExactMatch(clusterv1.ClusterNameLabel); ok {
			return append(slices.Clip(options), client.MatchingFields{clusterIndex: cluster})
		}
	}
	return options
}

func (r *router) readerFor(into any) client.Reader {
	switch into.(type) {
	case *corev1.Secret, *corev1.SecretList, *corev1.ConfigMap, *corev1.ConfigMapList:
		return r.live
	}
	if r.bypass.Load() {
		return r.live
	}
	return r.cache
}

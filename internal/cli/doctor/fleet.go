package doctor

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// fleet is what the checks compare with one another, read once.
type fleet struct {
	configs []runtimev1.ExtensionConfig
	classes []clusterv1.ClusterClass
	// clusters holds those with a topology, by their class.
	clusters map[client.ObjectKey][]*clusterv1.Cluster
	// inUse are the namespaces of those Clusters.
	inUse           sets.Set[string]
	namespaceLabels map[string]labels.Set
}

func (d *doctor) readFleet(ctx context.Context) (*fleet, error) {
	var (
		configs    runtimev1.ExtensionConfigList
		classes    clusterv1.ClusterClassList
		clusters   clusterv1.ClusterList
		namespaces corev1.NamespaceList
	)
	for _, list := range []client.ObjectList{&configs, &classes, &clusters, &namespaces} {
		if err := d.client.List(ctx, list); err != nil {
			return nil, err
		}
	}
	f := &fleet{
		configs: configs.Items, classes: classes.Items, inUse: sets.New[string](),
		clusters: map[client.ObjectKey][]*clusterv1.Cluster{}, namespaceLabels: map[string]labels.Set{},
	}
	for i := range clusters.Items {
		if c := &clusters.Items[i]; c.Spec.Topology.IsDefined() {
			f.clusters[c.GetClassKey()] = append(f.clusters[c.GetClassKey()], c)
			f.inUse.Insert(c.Namespace)
		}
	}
	for i := range namespaces.Items {
		f.namespaceLabels[namespaces.Items[i].Name] = namespaces.Items[i].Labels
	}
	return f, nil
}

// classReader answers a Get of one class from memory, which spares a request for each of its Clusters.
type classReader struct {
	client.Reader
	class *clusterv1.ClusterClass
}

func (r classReader) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	if class, ok := into.(*clusterv1.ClusterClass); ok && key == client.ObjectKeyFromObject(r.class) {
		*class = *r.class
		return nil
	}
	return r.Reader.Get(ctx, key, into, options...)
}

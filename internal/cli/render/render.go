// Package render runs Cluster API's admission webhooks and patch engine with no cluster, and with
// Latchkey's handlers as the only extension.
//
// Use it to see, or to test, the objects and the files that a Cluster would get.
package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/exp/topology/desiredstate"
	"sigs.k8s.io/cluster-api/exp/topology/scope"
	"sigs.k8s.io/cluster-api/feature"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/handlers"
	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/platform"
)

var (
	clusterKind = schema.GroupKind{Group: clusterv1.GroupVersion.Group, Kind: clusterv1.ClusterKind}
	classKind   = schema.GroupKind{Group: clusterv1.GroupVersion.Group, Kind: clusterv1.ClusterClassKind}
)

// Cluster API reads its gates from a global. They stand for a management cluster that allows everything.
var enableGates = sync.OnceValue(func() error {
	return feature.MutableGates.SetFromMap(map[string]bool{
		string(feature.ClusterTopology):         true,
		string(feature.RuntimeSDK):              true,
		string(feature.MachineTaintPropagation): true,
	})
})

// Input is a Cluster with a topology, among the other objects of its input.
type Input struct {
	// ObjectKey has a namespace even if the Cluster's file names none.
	client.ObjectKey
	// SkipOthers leaves out the patches of other extensions, which are otherwise refused.
	SkipOthers bool

	entry *manifest.Entry
	set   *manifest.Set
}

// Clusters lists the Clusters of an input that have a topology, and names those that have none.
func Clusters(set *manifest.Set) (inputs []Input, skipped []string, err error) {
	seen := map[client.ObjectKey]bool{}
	for _, e := range set.All(clusterKind) {
		key := client.ObjectKey{Namespace: namespaceOf(set, e), Name: e.Name}
		if seen[key] {
			continue
		}
		seen[key] = true
		if _, err := set.Find(clusterKind, key.Namespace, key.Name); err != nil {
			return nil, nil, err
		}
		o := e.Object()
		// Decoding comes first, so that a misspelled "topology" is an error rather than a Cluster left out.
		cluster, err := decodeCluster(context.Background(), o)
		switch {
		case err != nil:
			return nil, nil, err
		case cluster.Spec.Topology.IsDefined():
			inputs = append(inputs, Input{ObjectKey: key, entry: e, set: set})
		default:
			skipped = append(skipped, fmt.Sprintf("%s has no spec.topology, so it is left out: Latchkey serves only Clusters with a ClusterClass", o))
		}
	}
	return inputs, skipped, nil
}

// namespaceOf puts a Cluster that names no namespace beside the input's classes, if they agree on one.
func namespaceOf(set *manifest.Set, cluster *manifest.Entry) string {
	if namespace := cmp.Or(cluster.Namespace, set.Namespace); namespace != "" {
		return namespace
	}
	if classes := set.All(classKind); len(classes) > 0 && classes[0].Namespace == classes[len(classes)-1].Namespace {
		return cmp.Or(classes[0].Namespace, "default")
	}
	return "default"
}

// YAML renders the only Cluster in some YAML streams.
func YAML(ctx context.Context, platforms platform.List, streams ...[]byte) (*Result, error) {
	files := make([]manifest.File, len(streams))
	for i, stream := range streams {
		files[i] = manifest.File{Name: fmt.Sprintf("stream-%d", i+1), Data: stream}
	}
	return only(ctx, platforms, files)
}

// Paths renders the only Cluster in some files and folders.
func Paths(ctx context.Context, platforms platform.List, paths ...string) (*Result, error) {
	files, err := manifest.ReadFiles(paths, nil)
	if err != nil {
		return nil, err
	}
	return only(ctx, platforms, files)
}

func only(ctx context.Context, platforms platform.List, files []manifest.File) (*Result, error) {
	set, err := manifest.Parse(files...)
	if err != nil {
		return nil, err
	}
	inputs, _, err := Clusters(set)
	if err != nil {
		return nil, err
	}
	if len(inputs) != 1 {
		return nil, fmt.Errorf("the input has %d Clusters with a topology, not one", len(inputs))
	}
	return inputs[0].Render(ctx, platforms, nil)
}

// Render returns what Cluster API would make of the Cluster. With a previous result it treats the input
// as an update to that: objects keep their names, and a change that Cluster API forbids is refused.
// An upgrade is shown as it ends.
func (in Input) Render(ctx context.Context, platforms platform.List, previous *Result) (*Result, error) {
	if err := cmp.Or(context.Cause(ctx), enableGates()); err != nil {
		return nil, err
	}
	// Cluster API logs whole patches when one fails, and the error says enough.
	ctx = logr.NewContext(ctx, logr.Discard())
	r := &Result{deriver: features.Deriver(platforms), input: in, object: in.entry.Object(), store: newStore(in.set)}
	extension := extensionClient{handlers: handlers.New(handlers.Options{Platforms: platforms})}

	class, err := r.admit(ctx, extension, previous)
	if err != nil {
		return nil, err
	}
	s := scope.New(r.Cluster)
	if s.Blueprint, err = r.blueprint(ctx, class); err != nil {
		return nil, err
	}
	if err := nameObjects(s, previous); err != nil {
		return nil, fmt.Errorf("%s: %w", class, err)
	}

	// With no upgrade under way the generator calls no lifecycle hook, and needs no cache for them.
	generator, err := desiredstate.NewGenerator(r.store, clustercache.NewFakeEmptyClusterCache(), extension, nil, nil)
	if err != nil {
		return nil, err
	}
	desired, err := generator.Generate(ctx, s)
	if refused, ok := errors.AsType[refusal](err); ok {
		return nil, fmt.Errorf("%s: %w", r.object, refused)
	} else if err != nil {
		return nil, fmt.Errorf("%s, with %s: %w%s", r.object, class, err, placeholderHint(err.Error()))
	}
	if err := r.take(ctx, desired); err != nil {
		return nil, fmt.Errorf("%s: %w", r.object, err)
	}
	return r, nil
}

// ShareNamespaces moves each Cluster whose file names no namespace to that of its only namesake among
// others. So a file from Git can be compared with what kubectl printed.
func ShareNamespaces(inputs, others []Input) []Input {
	namespaces := map[string][]string{}
	for _, other := range others {
		if namespace := other.entry.Namespace; namespace != "" {
			namespaces[other.Name] = append(namespaces[other.Name], namespace)
		}
	}
	inputs = slices.Clone(inputs)
	for i, in := range inputs {
		if in.entry.Namespace == "" && in.set.Namespace == "" && len(namespaces[in.Name]) == 1 {
			inputs[i].Namespace = namespaces[in.Name][0]
		}
	}
	return inputs
}

package inventory

import (
	"bytes"
	"compress/flate"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// compactField holds the whole of a provider's object, as compressed JSON. As maps it is ten times larger.
const compactField = "latchkeyCompact"

var (
	compressors = sync.Pool{New: func() any {
		// Only a wrong level is an error.
		w, _ := flate.NewWriter(nil, flate.DefaultCompression)
		return w
	}}
	decompressors = sync.Pool{New: func() any { return flate.NewReader(nil) }}
)

// Compact returns a provider's object in the form in which a cache keeps it. The only fields that it leaves
// readable are those that the cache's keys, a watch's predicates and the way to its Cluster need.
func Compact(o *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if _, done := o.Object[compactField]; done {
		return o, nil
	}
	var packed bytes.Buffer
	w := compressors.Get().(*flate.Writer)
	defer compressors.Put(w)
	w.Reset(&packed)
	if err := errors.Join(unstructured.UnstructuredJSONScheme.Encode(o, w), w.Close()); err != nil {
		return nil, fmt.Errorf("encoding %s %s: %w", o.GetKind(), o.GetName(), err)
	}
	small := &unstructured.Unstructured{Object: map[string]any{compactField: packed.String()}}
	small.SetGroupVersionKind(o.GroupVersionKind())
	small.SetNamespace(o.GetNamespace())
	small.SetName(o.GetName())
	small.SetUID(o.GetUID())
	small.SetResourceVersion(o.GetResourceVersion())
	small.SetGeneration(o.GetGeneration())
	// Templates are never watched: a change to one comes as a change to the reference to it.
	if cluster := o.GetLabels()[clusterv1.ClusterNameLabel]; cluster != "" && !strings.HasSuffix(o.GetKind(), clusterv1.TemplateSuffix) {
		small.SetLabels(map[string]string{clusterv1.ClusterNameLabel: cluster})
	}
	return small, nil
}

// Expand undoes Compact on what a read has returned, unless the read was this package's own.
func Expand(read any, options ...client.GetOption) error {
	for _, option := range options {
		if _, ok := option.(leaveCompact); ok {
			return nil
		}
	}
	switch read := read.(type) {
	case *unstructured.Unstructured:
		if _, ok := read.Object[compactField]; ok {
			raw, err := jsonOf(read)
			if err != nil {
				return err
			}
			return read.UnmarshalJSON(raw)
		}
	case *unstructured.UnstructuredList:
		for i := range read.Items {
			if err := Expand(&read.Items[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// jsonOf returns the whole object, whether it is compact or not.
func jsonOf(o *unstructured.Unstructured) ([]byte, error) {
	packed, ok := o.Object[compactField].(string)
	if !ok {
		return o.MarshalJSON()
	}
	r := decompressors.Get().(io.Reader)
	defer decompressors.Put(r)
	if err := r.(flate.Resetter).Reset(strings.NewReader(packed), nil); err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// leaveCompact spares a view the way from JSON to maps and back.
type leaveCompact struct{}

func (leaveCompact) ApplyToGet(*client.GetOptions) {}

type compactReader struct{ client.Reader }

func (r compactReader) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	return r.Reader.Get(ctx, key, into, leaveCompact{})
}

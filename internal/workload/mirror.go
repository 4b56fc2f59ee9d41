package workload

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// mirror holds the objects of one kind. It calls its subscribers directly, where an informer has a queue
// and goroutines for each.
type mirror struct {
	resource schema.GroupResource
	trim     func(client.Object)
	// listed is closed once the mirror has been filled.
	listed chan struct{}

	// changing keeps events in order, and guards the subscribers. They may read the mirror meanwhile.
	changing    sync.Mutex
	subscribers []toolscache.ResourceEventHandler

	mu      sync.RWMutex
	objects map[client.ObjectKey]client.Object
	claimed []string
	// failure is why the last list failed. The objects may be stale until the next one succeeds.
	failure error
}

func newMirror(resource schema.GroupResource, trim func(client.Object)) *mirror {
	return &mirror{resource: resource, trim: trim, listed: make(chan struct{})}
}

func (m *mirror) put(o client.Object) {
	m.trim(o)
	m.change(client.ObjectKeyFromObject(o), o)
}

func (m *mirror) remove(o client.Object) { m.change(client.ObjectKeyFromObject(o), nil) }

// change removes the object if after is nil.
func (m *mirror) change(key client.ObjectKey, after client.Object) {
	m.changing.Lock()
	defer m.changing.Unlock()
	m.mu.Lock()
	before := m.objects[key]
	if after == nil {
		delete(m.objects, key)
	} else {
		m.objects[key] = after
	}
	m.mu.Unlock()
	m.tell(before, after)
}

func (m *mirror) fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = err
}

// stale returns an error while the mirror cannot be brought up to date.
func (m *mirror) stale() error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.failure != nil {
		return fmt.Errorf("listing the workload cluster's %s: %w", m.resource.Resource, m.failure)
	}
	return nil
}

// replace tells the subscribers what changed while there was no watch.
func (m *mirror) replace(items []client.Object) {
	objects := make(map[client.ObjectKey]client.Object, len(items))
	for _, o := range items {
		m.trim(o)
		objects[client.ObjectKeyFromObject(o)] = o
	}
	m.changing.Lock()
	defer m.changing.Unlock()
	m.mu.Lock()
	old := m.objects
	m.objects, m.failure = objects, nil
	m.mu.Unlock()
	if old == nil {
		close(m.listed)
	}
	for key, before := range old {
		if objects[key] == nil {
			m.tell(before, nil)
		}
	}
	for key, after := range objects {
		m.tell(old[key], after)
	}
}

func (m *mirror) tell(before, after client.Object) {
	for _, s := range m.subscribers {
		tell(s, before, after)
	}
}

// claim reports whether this is the first call with that name.
func (m *mirror) claim(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.Contains(m.claimed, name) {
		return false
	}
	m.claimed = append(m.claimed, name)
	return true
}

// subscribe begins with a creation for each object that is there already.
func (m *mirror) subscribe(s toolscache.ResourceEventHandler) {
	m.changing.Lock()
	defer m.changing.Unlock()
	m.subscribers = append(m.subscribers, s)
	// Nothing writes to the map without holding changing.
	for _, o := range m.objects {
		s.OnAdd(o, true)
	}
}

func tell(to toolscache.ResourceEventHandler, before, after client.Object) {
	switch {
	case before == nil && after == nil:
	case before == nil:
		to.OnAdd(after, false)
	case after == nil:
		to.OnDelete(before)
	case before.GetUID() != after.GetUID():
		to.OnDelete(before)
		to.OnAdd(after, false)
	default:
		to.OnUpdate(before, after)
	}
}

func (m *mirror) get(key client.ObjectKey, into client.Object) error {
	m.mu.RLock()
	o := m.objects[key]
	m.mu.RUnlock()
	if o == nil {
		return apierrors.NewNotFound(m.resource, key.Name)
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(o.DeepCopyObject()).Elem())
	return nil
}

func (m *mirror) list(into client.ObjectList, options *client.ListOptions) error {
	if options.FieldSelector != nil {
		return errors.New("the cache of a workload cluster cannot select by field")
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	var items []runtime.Object
	for _, o := range m.objects {
		switch {
		case options.Limit > 0 && int64(len(items)) == options.Limit:
		case options.Namespace != "" && o.GetNamespace() != options.Namespace:
		case options.LabelSelector != nil && !options.LabelSelector.Matches(labels.Set(o.GetLabels())):
		case ptr.Deref(options.UnsafeDisableDeepCopy, false):
			items = append(items, o)
		default:
			items = append(items, o.DeepCopyObject())
		}
	}
	return meta.SetList(into, items)
}

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Workload is a workload cluster: a real API server, and the simulated nodes that have joined it.
//
// It has no scheduler and no controllers, except that each namespace gets its default ServiceAccount.
// So a pod runs only if it names its node. See StartControllers for more.
type Workload struct {
	*APIServer

	sandbox *Sandbox
	// stopKubelets ends the simulated kubelets, and wake makes them look at a node's pods again.
	stopKubelets        func()
	wake                func(node string)
	closed, distrustful atomic.Bool

	nodesMu   sync.Mutex
	nodes     map[string]*Node
	bootHooks []func(*Node)
	podHooks  []PodHook
}

// A PodHook plays a pod that is bound to a simulated node. It is called after each change to the pod, until
// its deletion begins. If it returns true or an error, the simulated kubelet leaves the pod alone. After an
// error it is called again.
type PodHook func(ctx context.Context, node *Node, pod *corev1.Pod) (handled bool, err error)

// StartWorkload starts a workload cluster with no nodes. The name is for its logs.
func (s *Sandbox) StartWorkload(ctx context.Context, name string) (*Workload, error) {
	// Nothing here would lift the not-ready taint that this plug-in puts on a new Node.
	server, err := s.startAPIServer(ctx, name, "--disable-admission-plugins=TaintNodesByCondition")
	if err != nil {
		return nil, fmt.Errorf("starting the workload cluster %s: %w", name, err)
	}
	w := &Workload{APIServer: server, sandbox: s, nodes: map[string]*Node{}}
	if err := w.startKubelets(); err != nil {
		return nil, err
	}
	s.onClose(w.stopKubelets)
	if s.options.Updaters {
		if err := w.RunUpdaters(); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = append(s.started, w)
	return w, nil
}

// SharedWorkload returns a workload cluster that lives as long as the sandbox, and starts it at the first call.
// The Clusters that share it see each other's Nodes, pods and Secrets.
func (s *Sandbox) SharedWorkload() (*Workload, error) { return s.shared() }

// Close ends the workload cluster. Closing the sandbox does that too.
func (w *Workload) Close() {
	if err := w.recordObjects(context.Background()); err != nil {
		w.sandbox.transcript.record("the workload cluster "+w.name, []byte(err.Error()))
	}
	w.closed.Store(true)
	w.stopKubelets()
	w.close()
}

func (w *Workload) recordObjects(ctx context.Context) error {
	if w.closed.Load() {
		return nil
	}
	var errs []error
	for _, kind := range []string{"Event", "Node", "Pod"} {
		errs = append(errs, w.sandbox.recordList(ctx, w.APIServer, corev1.SchemeGroupVersion.WithKind(kind)))
	}
	return errors.Join(errs...)
}

// OnBoot adds a function that sees each new node after its bootstrap data has run and before it joins.
// It may change the node's logins, or call LeaveAlone.
func (w *Workload) OnBoot(hook func(*Node)) {
	w.nodesMu.Lock()
	defer w.nodesMu.Unlock()
	w.bootHooks = append(w.bootHooks, hook)
}

// OnPod adds a PodHook.
func (w *Workload) OnPod(hook PodHook) {
	w.nodesMu.Lock()
	defer w.nodesMu.Unlock()
	w.podHooks = append(w.podHooks, hook)
}

// Wake has every simulated kubelet look at its pods again. Call it when a PodHook stops ignoring some.
func (w *Workload) Wake() {
	for _, n := range w.Nodes() {
		w.wake(n.Name)
	}
}

// Node returns the simulated node of that name, or nil. A Machine's node has the Machine's name.
func (w *Workload) Node(name string) *Node {
	w.nodesMu.Lock()
	defer w.nodesMu.Unlock()
	return w.nodes[name]
}

// Nodes returns the simulated nodes, sorted by name.
func (w *Workload) Nodes() []*Node {
	w.nodesMu.Lock()
	defer w.nodesMu.Unlock()
	nodes := make([]*Node, 0, len(w.nodes))
	for _, name := range slices.Sorted(maps.Keys(w.nodes)) {
		nodes = append(nodes, w.nodes[name])
	}
	return nodes
}

// AddNode boots a node and joins it. Use it for a Node that has no Machine. Only the name is required.
func (w *Workload) AddNode(ctx context.Context, spec NodeSpec) (*Node, error) {
	n, err := w.boot(spec)
	if err != nil {
		return nil, fmt.Errorf("booting %s: %w", spec.Name, err)
	}
	w.nodesMu.Lock()
	hooks := slices.Clone(w.bootHooks)
	w.nodesMu.Unlock()
	for _, hook := range hooks {
		hook(n)
	}

	// The node is known before its Node exists, so that no pod can be bound to a node without a kubelet.
	w.nodesMu.Lock()
	w.nodes[n.Name] = n
	w.nodesMu.Unlock()
	if n.leftAlone.Load() {
		return n, nil
	}
	if err := client.IgnoreAlreadyExists(w.Client.Create(ctx, n.object())); err != nil {
		w.forget(n.Name)
		return nil, err
	}
	return n, nil
}

// RemoveNode ends a simulated node and deletes its Node.
func (w *Workload) RemoveNode(ctx context.Context, name string) error {
	w.forget(name)
	node := &corev1.Node{}
	node.Name = name
	return client.IgnoreNotFound(w.Client.Delete(ctx, node))
}

func (w *Workload) forget(name string) {
	w.nodesMu.Lock()
	defer w.nodesMu.Unlock()
	delete(w.nodes, name)
}

// DistrustRegistry makes the CA of Sandbox.Registry a private one: from now on, a simulated node trusts it only if its bundle says so.
func (w *Workload) DistrustRegistry() { w.distrustful.Store(true) }

package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/capi-latchkey/latchkey/topology"
)

// ControlPlane is the name of the control plane's pool.
const ControlPlane = topology.ControlPlaneName

// Cluster is a handle on one Cluster, which need not exist yet.
type Cluster struct {
	Namespace, Name string
	Workload        *Workload

	sandbox     *Sandbox
	ownWorkload bool
	// upgrading is true from Upgrade until WaitSettled has seen the end.
	upgrading atomic.Bool
}

// NewCluster prepares for a Cluster of that name: it creates a namespace, and starts a workload cluster
// unless it is given one. Put the Secrets there, and then call Create or Apply.
func (s *Sandbox) NewCluster(ctx context.Context, name string, workload *Workload) (*Cluster, error) {
	namespace, err := s.NewNamespace(ctx, name)
	if err != nil {
		return nil, err
	}
	own := workload == nil
	if own {
		if workload, err = s.StartWorkload(ctx, namespace); err != nil {
			return nil, err
		}
	}
	c := s.Attach(client.ObjectKey{Namespace: namespace, Name: name}, workload)
	c.ownWorkload = own
	return c, nil
}

// Attach says which workload cluster a Cluster's machines join. Call it before the Cluster exists, or it
// gets one of its own. After "clusterctl move", that is the workload cluster from the other sandbox.
func (s *Sandbox) Attach(key client.ObjectKey, workload *Workload) *Cluster {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workloads[key] = workload
	return &Cluster{Namespace: key.Namespace, Name: key.Name, Workload: workload, sandbox: s}
}

// Key returns the Cluster's namespace and name.
func (c *Cluster) Key() client.ObjectKey {
	return client.ObjectKey{Namespace: c.Namespace, Name: c.Name}
}

// Close begins the Cluster's deletion, and ends the workload cluster if NewCluster started it.
func (c *Cluster) Close(ctx context.Context) error { return c.end(ctx, false) }

// Abandon is Close for a Cluster whose end nobody watches. It only pauses it, which costs the controllers far less.
func (c *Cluster) Abandon(ctx context.Context) error { return c.end(ctx, true) }

func (c *Cluster) end(ctx context.Context, pause bool) error {
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name}}
	err := c.sandbox.recordObjects(ctx, c.Namespace)
	// Admission refuses every change to a Cluster whose class a test has broken.
	if !pause || c.sandbox.Client.Patch(ctx, cluster, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"paused": true}}`))) != nil {
		err = errors.Join(err, client.IgnoreNotFound(c.sandbox.Client.Delete(ctx, cluster)))
	}
	if c.ownWorkload {
		c.Workload.Close()
	}
	return err
}

// Create creates a small class, its templates and the Cluster. It does not wait for machines.
func (c *Cluster) Create(ctx context.Context, spec Spec) error {
	objects, err := spec.Objects(c.Key())
	if err != nil {
		return err
	}
	return c.ApplyObjects(ctx, objects...)
}

// Apply applies a YAML stream in the Cluster's namespace, whatever namespace it names. Clusters go last,
// once their classes are reconciled, so that the webhook checks their variables. Unknown kinds are left out.
func (c *Cluster) Apply(ctx context.Context, manifests []byte) error {
	objects, err := Decode(manifests)
	if err != nil {
		return err
	}
	return c.ApplyObjects(ctx, objects...)
}

// ApplyObjects is Apply for decoded objects.
func (c *Cluster) ApplyObjects(ctx context.Context, objects ...*unstructured.Unstructured) error {
	rank := map[string]int{"ClusterClass": 1, "Cluster": 2}
	objects = slices.SortedStableFunc(slices.Values(objects), func(a, b *unstructured.Unstructured) int {
		return cmp.Compare(rank[a.GetKind()], rank[b.GetKind()])
	})
	for _, o := range objects {
		o = o.DeepCopy()
		o.SetNamespace(c.Namespace)
		if err := c.sandbox.Management.ApplyObjects(ctx, "", o); err != nil && !meta.IsNoMatchError(err) {
			return err
		}
		if o.GetKind() == "ClusterClass" && !c.sandbox.options.NoCAPI {
			if err := c.sandbox.waitForClass(ctx, client.ObjectKeyFromObject(o)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Get returns the Cluster as it is now.
func (c *Cluster) Get(ctx context.Context) (*clusterv1.Cluster, error) {
	cluster := &clusterv1.Cluster{}
	return cluster, c.sandbox.Client.Get(ctx, c.Key(), cluster)
}

// Update changes the Cluster. It calls edit again after a conflict.
func (c *Cluster) Update(ctx context.Context, edit func(*clusterv1.Cluster)) error {
	for {
		cluster, err := c.Get(ctx)
		if err != nil {
			return err
		}
		edit(cluster)
		if err := c.sandbox.Client.Update(ctx, cluster); !apierrors.IsConflict(err) {
			return err
		}
	}
}

// SetVariable sets one of the Cluster's variables, or removes it for nil. See Variables for the value.
func (c *Cluster) SetVariable(ctx context.Context, name string, value any) error {
	added, err := Variables{name: value}.list()
	if err != nil {
		return err
	}
	return c.Update(ctx, func(cluster *clusterv1.Cluster) {
		others := slices.DeleteFunc(cluster.Spec.Topology.Variables, func(v clusterv1.ClusterVariable) bool { return v.Name == name })
		cluster.Spec.Topology.Variables = slices.Concat(others, added)
	})
}

// Upgrade asks for a Kubernetes version. It does not wait.
func (c *Cluster) Upgrade(ctx context.Context, version string) error {
	c.upgrading.Store(true)
	return c.Update(ctx, func(cluster *clusterv1.Cluster) { cluster.Spec.Topology.Version = version })
}

// Scale sets the replicas of a MachineDeployment or a MachinePool. It does not wait.
func (c *Cluster) Scale(ctx context.Context, pool string, replicas int32) error {
	return c.Update(ctx, func(cluster *clusterv1.Cluster) {
		workers := cluster.Spec.Topology.Workers
		for i := range workers.MachineDeployments {
			if workers.MachineDeployments[i].Name == pool {
				workers.MachineDeployments[i].Replicas = &replicas
			}
		}
		for i := range workers.MachinePools {
			if workers.MachinePools[i].Name == pool {
				workers.MachinePools[i].Replicas = &replicas
			}
		}
	})
}

// PoolOf returns the name that a Machine's pool has in the Cluster's topology, or ControlPlane.
func PoolOf(m *clusterv1.Machine) string {
	if _, ok := m.Labels[clusterv1.MachineControlPlaneLabel]; ok {
		return ControlPlane
	}
	return m.Labels[clusterv1.ClusterTopologyMachineDeploymentNameLabel]
}

// Machines returns the Machines of a pool, or of all for "", oldest first. Those being deleted are among them.
func (c *Cluster) Machines(ctx context.Context, pool string) ([]clusterv1.Machine, error) {
	var list clusterv1.MachineList
	err := c.list(ctx, &list)
	machines := slices.DeleteFunc(list.Items, func(m clusterv1.Machine) bool { return pool != "" && PoolOf(&m) != pool })
	slices.SortStableFunc(machines, func(a, b clusterv1.Machine) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return machines, err
}

func (c *Cluster) list(ctx context.Context, list client.ObjectList) error {
	return c.sandbox.Client.List(ctx, list, client.InNamespace(c.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: c.Name})
}

// Nodes returns the simulated nodes of a pool, or of all for "".
func (c *Cluster) Nodes(pool string) []*Node {
	return slices.DeleteFunc(c.Workload.Nodes(), func(n *Node) bool { return n.Cluster != c.Key() || pool != "" && n.Pool != pool })
}

// Secret returns a Secret in the Cluster's namespace.
func (c *Cluster) Secret(ctx context.Context, name string) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	return secret, c.sandbox.Client.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, secret)
}

// PutSecret creates an Opaque Secret in the Cluster's namespace, or replaces its data. Being Opaque, it
// may hold a broken pull secret, which the API server would refuse under the usual type.
func (c *Cluster) PutSecret(ctx context.Context, name string, data map[string]string) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name}}
	_, err := controllerutil.CreateOrPatch(ctx, c.sandbox.Client, secret, func() error {
		secret.Data = map[string][]byte{}
		for key, value := range data {
			secret.Data[key] = []byte(value)
		}
		return nil
	})
	return err
}

// PutPullSecret is PutSecret with one registry's login, as "kubectl create secret docker-registry" writes it.
func (c *Cluster) PutPullSecret(ctx context.Context, name, host, user, password string) error {
	config, err := json.Marshal(map[string]map[string]login{
		"auths": {host: {Username: user, Password: password, Auth: encode64([]byte(user + ":" + password))}},
	})
	if err != nil {
		return err
	}
	return c.PutSecret(ctx, name, map[string]string{corev1.DockerConfigJsonKey: string(config)})
}

// AnnotateSecret adds annotations to a Secret in the Cluster's namespace.
func (c *Cluster) AnnotateSecret(ctx context.Context, name string, annotations map[string]string) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name}}
	before := secret.DeepCopy()
	secret.Annotations = annotations
	return c.sandbox.Client.Patch(ctx, secret, client.MergeFrom(before))
}

// DeleteSecret deletes a Secret in the Cluster's namespace.
func (c *Cluster) DeleteSecret(ctx context.Context, name string) error {
	if err := c.sandbox.Client.Delete(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name}}); err != nil {
		return fmt.Errorf("deleting Secret %s: %w", name, err)
	}
	return nil
}

package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func core(kind string) schema.GroupVersionKind { return clusterv1.GroupVersion.WithKind(kind) }

func infrastructure(kind string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: infrastructureGroup, Version: "v1beta1", Kind: kind}
}

// templateKinds are the kinds whose specs a topology patch decides.
var templateKinds = []schema.GroupVersionKind{
	bootstrapv1.GroupVersion.WithKind("KubeadmConfigTemplate"), bootstrapv1.GroupVersion.WithKind("KubeadmConfig"),
	controlplanev1.GroupVersion.WithKind("KubeadmControlPlane"),
	infrastructure("AzureCluster"), infrastructure("AzureMachineTemplate"),
	infrastructure("AzureManagedControlPlane"), infrastructure("AzureManagedMachinePool"),
	infrastructure("AzureASOManagedControlPlane"), infrastructure("AzureASOManagedMachinePool"),
	infrastructure("OpenStackCluster"), infrastructure("OpenStackMachineTemplate"), infrastructure("SandboxMachinePool"),
}

// cloud plays the infrastructure providers and the control plane providers, one Cluster at a time.
type cloud struct {
	*Sandbox
	cached client.Client
	// azureJSON holds the UIDs of the machine templates that have their Secret.
	azureJSON sync.Map
}

// site is one Cluster as the cloud sees it during a reconcile.
type site struct {
	*cloud
	cluster  *clusterv1.Cluster
	workload *Workload
}

func (s *Sandbox) startCloud() error {
	mgr, err := s.newManager(s.Management)
	if err != nil {
		return err
	}
	c := &cloud{Sandbox: s, cached: mgr.GetClient()}
	toCluster := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
		// A handler sees every state, where a reconciler would miss one that passes quickly.
		if o, ok := o.(conditions.Getter); ok {
			s.transcript.recordJSON(fmt.Sprintf("the conditions of a %T", o), o.GetConditions())
		}
		name := o.GetLabels()[clusterv1.ClusterNameLabel]
		if _, ok := o.(*clusterv1.Cluster); ok {
			name = o.GetName()
		}
		if name == "" {
			return nil
		}
		return []reconcile.Request{{NamespacedName: types.NamespacedName{Namespace: o.GetNamespace(), Name: name}}}
	})
	b := builder.ControllerManagedBy(mgr).Named("cloud").
		Watches(&clusterv1.Cluster{}, toCluster).
		Watches(&clusterv1.Machine{}, toCluster).
		Watches(&clusterv1.MachinePool{}, toCluster).
		Watches(&controlplanev1.KubeadmControlPlane{}, toCluster).
		WithOptions(controller.Options{
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 2*time.Second),
		})
	for _, kind := range []string{"AzureMachineTemplate", "AzureManagedControlPlane", "AzureASOManagedControlPlane"} {
		b = b.Watches(newObject(infrastructure(kind)), toCluster)
	}
	if err := b.Complete(reconciler(c.cached, c.reconcile)); err != nil {
		return err
	}
	s.onClose(runManager(mgr))
	return nil
}

func (c *cloud) reconcile(ctx context.Context, cluster *clusterv1.Cluster) (reconcile.Result, error) {
	if ptr.Deref(cluster.Spec.Paused, false) || !cluster.Spec.InfrastructureRef.IsDefined() || !cluster.Spec.ControlPlaneRef.IsDefined() {
		return reconcile.Result{}, nil
	}
	st := &site{cloud: c, cluster: cluster}
	if !cluster.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, st.removeControlPlane(ctx)
	}
	var err error
	if st.workload, err = c.workloadOf(ctx, client.ObjectKeyFromObject(cluster)); err != nil || st.workload.closed.Load() {
		return reconcile.Result{}, err
	}
	if err := st.provideInfrastructure(ctx); err != nil || !cluster.Spec.ControlPlaneEndpoint.IsValid() {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, errors.Join(st.provideAzureJSON(ctx), st.runControlPlane(ctx), st.runMachines(ctx), st.runMachinePools(ctx), st.forgetShim(ctx))
}

// workloadOf starts a workload cluster for a Cluster that has not been given one.
func (c *cloud) workloadOf(ctx context.Context, key client.ObjectKey) (*Workload, error) {
	c.mu.Lock()
	w := c.workloads[key]
	c.mu.Unlock()
	if w != nil {
		return w, nil
	}
	w, err := c.StartWorkload(ctx, key.Namespace+"-"+key.Name)
	if err == nil {
		c.Attach(key, w)
	}
	return w, err
}

func newObject(kind schema.GroupVersionKind) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	o.SetGroupVersionKind(kind)
	return o
}

// get reads one of the Cluster's infrastructure objects from the cache.
func (st *site) get(ctx context.Context, kind, name string) (*unstructured.Unstructured, error) {
	o := newObject(infrastructure(kind))
	return o, st.cached.Get(ctx, client.ObjectKey{Namespace: st.cluster.Namespace, Name: name}, o)
}

// list reads the Cluster's objects of one kind.
func (st *site) list(ctx context.Context, from client.Reader, list client.ObjectList) error {
	return from.List(ctx, list, client.InNamespace(st.cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: st.cluster.Name})
}

// fields is part of an object whose type differs from provider to provider.
type fields = map[string]any

// report writes what a provider's controller would: first to the spec, and then to the status.
func (st *site) report(ctx context.Context, o client.Object, spec, status fields) error {
	patch, err := json.Marshal(fields{"spec": spec})
	if err == nil && spec != nil {
		err = st.Client.Patch(ctx, o, client.RawPatch(types.MergePatchType, patch))
	}
	if err != nil {
		return err
	}
	if patch, err = json.Marshal(fields{"status": status}); err != nil {
		return err
	}
	return st.Client.Status().Patch(ctx, o, client.RawPatch(types.MergePatchType, patch))
}

func isReady(o *unstructured.Unstructured) bool {
	ready, _, _ := unstructured.NestedBool(o.Object, "status", "ready")
	return ready
}

func textAt(o *unstructured.Unstructured, path ...string) string {
	text, _, _ := unstructured.NestedString(o.Object, path...)
	return text
}

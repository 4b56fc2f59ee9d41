package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

func (st *site) runMachines(ctx context.Context) error {
	var machines clusterv1.MachineList
	if err := st.list(ctx, st.cached, &machines); err != nil {
		return err
	}
	var errs []error
	exists := map[string]bool{}
	for _, m := range machines.Items {
		exists[m.Name] = true
		provisioned := ptr.Deref(m.Status.Initialization.InfrastructureProvisioned, false)
		if m.DeletionTimestamp.IsZero() && m.Spec.Bootstrap.DataSecretName != nil && !provisioned {
			errs = append(errs, st.runMachine(ctx, &m))
		}
	}
	// Cluster API deletes the Node, unless the Machine never learnt of it.
	for _, n := range st.nodes() {
		if strings.HasPrefix(n.ProviderID, machineScheme) && !exists[n.Name] {
			errs = append(errs, st.removeOrphan(ctx, n.Name))
		}
	}
	return errors.Join(errs...)
}

// removeOrphan asks the API server, since after "clusterctl move" a node is older than the cache's first sight of its Machine.
func (st *site) removeOrphan(ctx context.Context, name string) error {
	err := st.Client.Get(ctx, client.ObjectKey{Namespace: st.cluster.Namespace, Name: name}, &clusterv1.Machine{})
	if apierrors.IsNotFound(err) {
		return st.workload.RemoveNode(ctx, name)
	}
	return err
}

// The provider IDs of a Machine's node and of a MachinePool's.
const (
	machineScheme = "sandbox://machine/"
	poolScheme    = "sandbox://pool/"
)

func (st *site) nodes() []*Node {
	return slices.DeleteFunc(st.workload.Nodes(), func(n *Node) bool { return n.Cluster != client.ObjectKeyFromObject(st.cluster) })
}

func (st *site) runMachine(ctx context.Context, m *clusterv1.Machine) error {
	o, err := st.get(ctx, m.Spec.InfrastructureRef.Kind, m.Spec.InfrastructureRef.Name)
	if err != nil || isReady(o) {
		return err
	}
	providerID := machineScheme + m.Namespace + "/" + m.Name
	// After "clusterctl move" the machine is running already.
	if st.workload.Node(m.Name) == nil {
		if err := st.addNode(ctx, NodeSpec{Name: m.Name, Pool: PoolOf(m), ProviderID: providerID}, &m.Spec, o); err != nil {
			return err
		}
	}
	return st.report(ctx, o, fields{"providerID": providerID}, fields{"ready": true})
}

// addNode completes a node's spec from its Machine's and from its infrastructure object, and boots it.
func (st *site) addNode(ctx context.Context, spec NodeSpec, m *clusterv1.MachineSpec, o *unstructured.Unstructured) error {
	spec.Cluster, spec.Version = client.ObjectKeyFromObject(st.cluster), m.Version
	var err error
	if spec.OS, err = st.operatingSystem(ctx, m, o); err != nil {
		return err
	}
	identities, _, _ := unstructured.NestedSlice(o.Object, "spec", "userAssignedIdentities")
	for _, identity := range identities {
		identity, _ := identity.(fields)
		spec.Identities = append(spec.Identities, fmt.Sprint(identity["providerID"]))
	}
	// AKS sets up its nodes without bootstrap data.
	if !strings.Contains(o.GetKind(), "Managed") {
		secret := &corev1.Secret{}
		if err := st.Client.Get(ctx, client.ObjectKey{Namespace: st.cluster.Namespace, Name: *m.Bootstrap.DataSecretName}, secret); err != nil {
			return err
		}
		spec.BootstrapData = secret.Data["value"]
	}
	_, err = st.workload.AddNode(ctx, spec)
	return err
}

// operatingSystem stands in for the machine's image. Where the spec does not tell, it takes the word of the templates' annotation.
func (st *site) operatingSystem(ctx context.Context, m *clusterv1.MachineSpec, o *unstructured.Unstructured) (topology.OS, error) {
	signs := []string{textAt(o, "spec", "osDisk", "osType"), textAt(o, "spec", "osType"), textAt(o, "spec", "image", "filter", "name")}
	resources, _, _ := unstructured.NestedSlice(o.Object, "spec", "resources")
	for _, resource := range resources {
		resource, _ := resource.(fields)
		signs = append(signs, textAt(&unstructured.Unstructured{Object: resource}, "spec", "osType"))
	}

	origins := []*unstructured.Unstructured{o}
	if ref := m.Bootstrap.ConfigRef; ref.Kind == "KubeadmConfig" {
		config := newObject(bootstrapv1.GroupVersion.WithKind(ref.Kind))
		if err := st.Client.Get(ctx, client.ObjectKey{Namespace: st.cluster.Namespace, Name: ref.Name}, config); err != nil {
			return "", err
		}
		origins = append(origins, config)
	}
	for _, origin := range origins {
		annotations := origin.GetAnnotations()
		signs = append(signs, annotations[v1alpha1.OSAnnotation])
		if name := annotations[clusterv1.TemplateClonedFromNameAnnotation]; name != "" {
			kind := schema.ParseGroupKind(annotations[clusterv1.TemplateClonedFromGroupKindAnnotation])
			template := newObject(kind.WithVersion(origin.GroupVersionKind().Version))
			if err := st.Client.Get(ctx, client.ObjectKey{Namespace: st.cluster.Namespace, Name: name}, template); client.IgnoreNotFound(err) != nil {
				return "", err
			}
			signs = append(signs, template.GetAnnotations()[v1alpha1.OSAnnotation])
		}
	}
	if strings.Contains(strings.ToLower(strings.Join(signs, " ")), "windows") {
		return topology.Windows, nil
	}
	return topology.Linux, nil
}

func (st *site) runMachinePools(ctx context.Context) error {
	var pools clusterv1.MachinePoolList
	if err := st.list(ctx, st.cached, &pools); err != nil {
		return err
	}
	var errs []error
	for _, pool := range pools.Items {
		if pool.DeletionTimestamp.IsZero() && pool.Spec.Template.Spec.Bootstrap.DataSecretName != nil {
			errs = append(errs, st.runMachinePool(ctx, &pool))
		}
	}
	return errors.Join(errs...)
}

// runMachinePool plays a scale set, which replaces all of its nodes at once when the version changes.
func (st *site) runMachinePool(ctx context.Context, pool *clusterv1.MachinePool) error {
	template := &pool.Spec.Template.Spec
	o, err := st.get(ctx, template.InfrastructureRef.Kind, template.InfrastructureRef.Name)
	if err != nil {
		return err
	}
	prefix, want := poolScheme+pool.Namespace+"/"+pool.Name+"/", int(ptr.Deref(pool.Spec.Replicas, 1))
	ids := []string{}
	for _, n := range st.nodes() {
		switch {
		case !strings.HasPrefix(n.ProviderID, prefix):
		case n.Version == template.Version && len(ids) < want:
			ids = append(ids, n.ProviderID)
		default:
			if err := st.workload.RemoveNode(ctx, n.Name); err != nil {
				return err
			}
		}
	}
	for len(ids) < want {
		name := pool.Name + "-" + rand.String(5)
		spec := NodeSpec{Name: name, Pool: pool.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel], ProviderID: prefix + name}
		if err := st.addNode(ctx, spec, template, o); err != nil {
			return err
		}
		ids = append(ids, spec.ProviderID)
	}
	slices.Sort(ids)
	if listed, _, _ := unstructured.NestedStringSlice(o.Object, "spec", "providerIDList"); isReady(o) && slices.Equal(listed, ids) {
		return nil
	}
	return st.report(ctx, o, fields{"providerIDList": ids}, fields{"ready": true, "replicas": len(ids)})
}

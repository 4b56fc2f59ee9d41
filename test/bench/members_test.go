package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/test/published"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/topology"
)

// This file creates the objects that Cluster API's managers would, so that the machine's time goes to Latchkey.

const (
	namespace   = "default"
	placeholder = "each-cluster"
	windowsPool = "md-1"
	// plainClass is the class without Latchkey's patch.
	plainClass = "plain"
	// liveClass has all of Latchkey's variables as defaults, with live delivery.
	liveClass = "live"
)

// member is one Cluster of a fleet: a control plane, a Linux pool and a Windows pool.
type member struct {
	name string
	// nodes is the size of the Windows pool.
	nodes int
	// linuxNodes is the size of the Linux pool. With 0, that and the control plane have one Machine each and no
	// node, which only live delivery would look at.
	linuxNodes int
	// edit has the last word on the Cluster.
	edit func(*clusterv1.Cluster)
	// server replaces the front as the address of its workload cluster.
	server string
}

func members(prefix string, count int) []member {
	list := make([]member, count)
	for i := range list {
		list[i] = member{name: fmt.Sprintf("%s-%04d", prefix, i), nodes: 1}
	}
	return list
}

func (f *fleet) createClasses() {
	host := f.sandbox.Registry.Addr()
	f.model = renderPublished(f.t, 2,
		published.Edit{Object: "Cluster", Path: "/metadata/name", Value: placeholder},
		published.Variable(v1alpha1.ACRPullVariable, acrPull),
		published.Variable(v1alpha1.PullCheckVariable, fmt.Sprintf("{images: [{image: %q}]}", host+"/"+probeImage)),
		published.Variable(v1alpha1.RegistryAuthVariable, fmt.Sprintf(
			"{pullSecrets: [{name: pull-secret}], certificateAuthorities: [{registry: %q, secret: {name: registry-ca, key: ca.crt}}]}", host)),
	)
	plain := f.model.Class.DeepCopy()
	plain.Name, plain.Spec.Patches = plainClass, nil
	for _, class := range []*clusterv1.ClusterClass{f.model.Class.DeepCopy(), plain, f.withDefaults()} {
		must(f.t, f.sandbox.Client.Create(f.t.Context(), class))
	}
}

// add creates the members, each with all its objects.
func (f *fleet) add(list ...member) {
	f.t.Helper()
	f.each(len(list), func(ctx context.Context, i int) error {
		if err := f.prepare(ctx, list[i]); err != nil {
			return err
		}
		return f.launch(ctx, list[i])
	})
}

func (f *fleet) each(count int, do func(ctx context.Context, i int) error) {
	f.t.Helper()
	must(f.t, inParallel(f.t.Context(), count, do))
}

func inParallel(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// prepare creates all of a member but its Cluster.
func (f *fleet) prepare(ctx context.Context, m member) error {
	objects := []client.Object{f.kubeconfig(m), withProviderDefaults(copyFor(m, f.model.Infrastructure))}
	for _, p := range f.model.Pools {
		bootstrap, err := render.Convert(ctx, copyFor(m, p.Bootstrap), "v1beta2")
		if err != nil {
			return err
		}
		dropEmpty(bootstrap.Object)
		objects = append(objects, bootstrap, copyFor(m, p.Machine))
		if p.Kind != topology.ControlPlane {
			objects = append(objects, f.deployment(m, p))
		}
	}
	for _, o := range objects {
		if err := f.sandbox.Client.Create(ctx, o); err != nil {
			return fmt.Errorf("creating %s: %w", o.GetName(), err)
		}
	}
	labels := map[string]string{tenantLabel: string(f.workloadFront.admit(m.name))}
	for pool, count := range map[string]int{topology.ControlPlaneName: 1, "md-0": max(m.linuxNodes, 1), windowsPool: m.nodes} {
		err := inParallel(ctx, count, func(ctx context.Context, i int) error {
			name, os := machineName(m, pool, i), topology.Linux
			if pool == windowsPool {
				os = topology.Windows
			}
			if pool == windowsPool || m.linuxNodes > 0 {
				node, err := f.workload.AddNode(ctx, sandbox.NodeSpec{Name: name, OS: os, ProviderID: providerID(name), Labels: labels})
				if err != nil {
					return err
				}
				node.SetLogin(f.sandbox.Registry.Addr(), userOf(firstPassword), firstPassword)
			}
			return f.createMachine(ctx, m, pool, i)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// launch creates a member's Cluster, which is what sets Latchkey to work.
func (f *fleet) launch(ctx context.Context, m member) error {
	cluster := typed[clusterv1.Cluster](copyFor(m, f.model.Objects[0]))
	if m.edit != nil {
		m.edit(cluster)
	}
	if err := f.sandbox.Client.Create(ctx, cluster); err != nil {
		return err
	}
	status := &unstructured.Unstructured{Object: sure(runtime.DefaultUnstructuredConverter.ToUnstructured(&struct {
		Status clusterv1.ClusterStatus `json:"status"`
	}{clusterv1.ClusterStatus{
		Phase:          string(clusterv1.ClusterPhaseProvisioned),
		Initialization: clusterv1.ClusterInitializationStatus{InfrastructureProvisioned: new(true), ControlPlaneInitialized: new(true)},
		Conditions: settled("Available", "RemoteConnectionProbe", "InfrastructureReady", "ControlPlaneInitialized", "ControlPlaneAvailable",
			"WorkersAvailable", "ControlPlaneMachinesReady", "WorkerMachinesReady", "ControlPlaneMachinesUpToDate", "WorkerMachinesUpToDate",
			"TopologyReconciled", "RollingOut", "Remediating", "ScalingDown", "ScalingUp", "Paused", "Deleting"),
	}}))}
	status.SetGroupVersionKind(clusterv1.GroupVersion.WithKind(clusterv1.ClusterKind))
	status.SetNamespace(namespace)
	status.SetName(m.name)
	// An apply leaves alone the conditions that Latchkey may have set by now.
	return f.sandbox.Client.Status().Apply(ctx, client.ApplyConfigurationFromUnstructured(status), client.FieldOwner("bench"))
}

func (f *fleet) kubeconfig(m member) *corev1.Secret {
	kubeconfig := sure(f.workload.KubeconfigFor(cmp.Or(m.server, f.workload.Addr()), m.name, "system:masters"))
	if m.server == "" {
		kubeconfig = f.workloadFront.redirect(kubeconfig)
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: m.name + "-kubeconfig", Labels: map[string]string{clusterv1.ClusterNameLabel: m.name}},
		Type:       clusterv1.ClusterSecretType, Data: map[string][]byte{"value": kubeconfig},
	}
}

func (f *fleet) deployment(m member, p *render.PoolObjects) *clusterv1.MachineDeployment {
	md := typed[clusterv1.MachineDeployment](copyFor(m, p.Object))
	if md.Spec.Replicas = new(int32(max(m.linuxNodes, 1))); p.Name == windowsPool {
		md.Spec.Replicas = new(int32(m.nodes))
	}
	return md
}

func (f *fleet) createMachine(ctx context.Context, m member, pool string, i int) error {
	name := machineName(m, pool, i)
	machine := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: m.name}},
		Spec: clusterv1.MachineSpec{
			ClusterName: m.name, Version: sandbox.InitialVersion, ProviderID: providerID(name),
			InfrastructureRef: clusterv1.ContractVersionedObjectReference{APIGroup: "infrastructure.cluster.x-k8s.io", Kind: "AzureMachine", Name: name},
			Bootstrap: clusterv1.Bootstrap{
				ConfigRef:      clusterv1.ContractVersionedObjectReference{APIGroup: "bootstrap.cluster.x-k8s.io", Kind: "KubeadmConfig", Name: name},
				DataSecretName: &name,
			},
		},
	}
	if p := f.model.Pool(topology.MachineDeployment, pool); p != nil {
		template := f.deployment(m, p).Spec.Template
		maps.Copy(machine.Labels, template.Labels)
		machine.Spec.ReadinessGates = template.Spec.ReadinessGates
	} else {
		machine.Labels[clusterv1.MachineControlPlaneLabel] = ""
	}
	if err := f.sandbox.Client.Create(ctx, machine); err != nil {
		return err
	}
	machine.Status = clusterv1.MachineStatus{
		Phase: string(clusterv1.MachinePhaseRunning), NodeRef: clusterv1.MachineNodeReference{Name: name},
		Addresses: clusterv1.MachineAddresses{{Type: clusterv1.MachineInternalDNS, Address: name}, {Type: clusterv1.MachineInternalIP, Address: "10.1.0.4"}},
		NodeInfo:  &corev1.NodeSystemInfo{KubeletVersion: sandbox.InitialVersion, Architecture: "amd64", KernelVersion: sandbox.WindowsBuild + ".1"},
		Conditions: settled("Available", "Ready", "UpToDate", "BootstrapConfigReady", "InfrastructureReady", "NodeHealthy", "NodeReady",
			"HealthCheckSucceeded", "Paused", "Deleting"),
	}
	return f.sandbox.Client.Status().Update(ctx, machine)
}

func machineName(m member, pool string, i int) string {
	return fmt.Sprintf("%s-%s-%d", m.name, pool, i)
}

func providerID(machine string) string {
	return "azure:///subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/fleet/providers/Microsoft.Compute/virtualMachines/" + machine
}

// settled gives an object the bulk of a real status. Latchkey reads none of these conditions.
func settled(conditionTypes ...string) []metav1.Condition {
	conditions := make([]metav1.Condition, len(conditionTypes))
	for i, name := range conditionTypes {
		conditions[i] = metav1.Condition{Type: name, Status: metav1.ConditionUnknown, Reason: name, ObservedGeneration: 1, LastTransitionTime: metav1.Now()}
	}
	return conditions
}

func copyFor(m member, model *unstructured.Unstructured) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	return sure(o, o.UnmarshalJSON(bytes.ReplaceAll(sure(json.Marshal(model.Object)), []byte(placeholder), []byte(m.name))))
}

func typed[T any](o *unstructured.Unstructured) *T {
	into := new(T)
	return sure(into, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, into))
}

// withProviderDefaults fills the required names that the published class leaves to CAPZ's webhook.
func withProviderDefaults(cluster *unstructured.Unstructured) *unstructured.Unstructured {
	subnets, _, _ := unstructured.NestedFieldNoCopy(cluster.Object, "spec", "networkSpec", "subnets")
	list, _ := subnets.([]any)
	for _, subnet := range list {
		if group, ok := subnet.(map[string]any)["securityGroup"].(map[string]any); ok {
			group["name"] = "default"
		}
	}
	return cluster
}

// dropEmpty removes the empty objects that a conversion leaves behind, and that v1beta2's schemas refuse.
func dropEmpty(fields map[string]any) {
	for name, value := range fields {
		if child, ok := value.(map[string]any); ok {
			if dropEmpty(child); len(child) == 0 {
				delete(fields, name)
			}
		}
	}
}

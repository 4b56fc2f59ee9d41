package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/blang/semver/v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// builtFromAnnotation on a control plane Machine holds a hash of all that it was built from.
const builtFromAnnotation = "sandbox.cluster.x-k8s.io/built-from"

var kubeadmControlPlaneKind = controlplanev1.GroupVersion.WithKind("KubeadmControlPlane")

func (st *site) runControlPlane(ctx context.Context) error {
	ref := st.cluster.Spec.ControlPlaneRef
	if ref.Kind != kubeadmControlPlaneKind.Kind {
		return st.runManagedControlPlane(ctx, ref)
	}
	kcp, machines, err := st.controlPlane(ctx, st.cached)
	if err != nil {
		return err
	}
	if controllerutil.AddFinalizer(kcp, controlplanev1.KubeadmControlPlaneFinalizer) {
		return st.Client.Update(ctx, kcp)
	}
	if err := st.reportControlPlane(ctx, kcp, machines); err != nil {
		return err
	}
	if add, remove := nextStep(kcp, machines); !add && remove == nil {
		return st.copyReadinessGates(ctx, kcp, machines)
	}
	// The cache may not show the last step yet.
	if kcp, machines, err = st.controlPlane(ctx, st.Client); err != nil {
		return err
	}
	switch add, remove := nextStep(kcp, machines); {
	case add:
		return st.addControlPlaneMachine(ctx, kcp)
	case remove != nil:
		return st.Client.Delete(ctx, remove)
	}
	return nil
}

func (st *site) runManagedControlPlane(ctx context.Context, ref clusterv1.ContractVersionedObjectReference) error {
	o, err := st.get(ctx, ref.Kind, ref.Name)
	version := textAt(o, "spec", "version")
	if err != nil || isReady(o) && textAt(o, "status", "version") == version {
		return err
	}
	return st.report(ctx, o, nil, fields{"ready": true, "initialized": true, "version": version})
}

func (st *site) controlPlane(ctx context.Context, from client.Reader) (*controlplanev1.KubeadmControlPlane, []clusterv1.Machine, error) {
	kcp := &controlplanev1.KubeadmControlPlane{}
	if err := from.Get(ctx, client.ObjectKey{Namespace: st.cluster.Namespace, Name: st.cluster.Spec.ControlPlaneRef.Name}, kcp); err != nil {
		return nil, nil, err
	}
	var machines clusterv1.MachineList
	err := st.list(ctx, from, &machines)
	return kcp, slices.DeleteFunc(machines.Items, func(m clusterv1.Machine) bool { return PoolOf(&m) != ControlPlane }), err
}

func builtFrom(kcp *controlplanev1.KubeadmControlPlane) string {
	// API types can always be encoded.
	inputs, _ := json.Marshal([]any{kcp.Spec.Version, kcp.Spec.MachineTemplate.Spec.InfrastructureRef, kcp.Spec.KubeadmConfigSpec})
	return fmt.Sprintf("%.8x", sha256.Sum256(inputs))
}

// nextStep rolls the control plane as its real controller does: one machine at a time, the new one
// first, and with no regard for readiness gates.
func nextStep(kcp *controlplanev1.KubeadmControlPlane, machines []clusterv1.Machine) (add bool, remove *clusterv1.Machine) {
	if slices.ContainsFunc(machines, func(m clusterv1.Machine) bool { return !m.Status.NodeRef.IsDefined() || !m.DeletionTimestamp.IsZero() }) {
		return false, nil
	}
	want, current := int(ptr.Deref(kcp.Spec.Replicas, 1)), builtFrom(kcp)
	outdated := slices.IndexFunc(machines, func(m clusterv1.Machine) bool { return m.Annotations[builtFromAnnotation] != current })
	if len(machines) > want {
		return false, &machines[max(outdated, 0)]
	}
	return len(machines) < want || outdated >= 0, nil
}

func (st *site) addControlPlaneMachine(ctx context.Context, kcp *controlplanev1.KubeadmControlPlane) error {
	owner, template := ownedBy(kcp, kubeadmControlPlaneKind), kcp.Spec.MachineTemplate
	meta := metav1.ObjectMeta{
		Namespace: kcp.Namespace, Name: kcp.Name + "-" + rand.String(5), OwnerReferences: []metav1.OwnerReference{owner},
		Labels: map[string]string{
			clusterv1.ClusterNameLabel: st.cluster.Name, clusterv1.MachineControlPlaneLabel: "", clusterv1.MachineControlPlaneNameLabel: kcp.Name,
		},
	}
	maps.Copy(meta.Labels, template.ObjectMeta.Labels)

	ref := template.Spec.InfrastructureRef
	_, infrastructureRef, err := external.CreateFromTemplate(ctx, &external.CreateFromTemplateInput{
		Client: st.Client, Namespace: meta.Namespace, Name: meta.Name, ClusterName: st.cluster.Name, OwnerRef: &owner, Labels: meta.Labels,
		TemplateRef: &corev1.ObjectReference{APIVersion: infrastructure(ref.Kind).GroupVersion().String(), Kind: ref.Kind, Namespace: meta.Namespace, Name: ref.Name},
	})
	if err != nil {
		return err
	}
	if err := st.Client.Create(ctx, &bootstrapv1.KubeadmConfig{ObjectMeta: *meta.DeepCopy(), Spec: kcp.Spec.KubeadmConfigSpec}); err != nil {
		return err
	}

	meta.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(kcp, kubeadmControlPlaneKind)}
	meta.Annotations = map[string]string{builtFromAnnotation: builtFrom(kcp)}
	return st.Client.Create(ctx, &clusterv1.Machine{ObjectMeta: meta, Spec: clusterv1.MachineSpec{
		ClusterName: st.cluster.Name, Version: kcp.Spec.Version, InfrastructureRef: infrastructureRef, ReadinessGates: template.Spec.ReadinessGates,
		Bootstrap: clusterv1.Bootstrap{
			ConfigRef: clusterv1.ContractVersionedObjectReference{APIGroup: bootstrapv1.GroupVersion.Group, Kind: "KubeadmConfig", Name: meta.Name},
		},
	}})
}

func (st *site) copyReadinessGates(ctx context.Context, kcp *controlplanev1.KubeadmControlPlane, machines []clusterv1.Machine) error {
	for _, m := range machines {
		if gates := kcp.Spec.MachineTemplate.Spec.ReadinessGates; !slices.Equal(m.Spec.ReadinessGates, gates) {
			m.Spec.ReadinessGates = gates
			if err := st.Client.Update(ctx, &m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (st *site) reportControlPlane(ctx context.Context, kcp *controlplanev1.KubeadmControlPlane, machines []clusterv1.Machine) error {
	before := kcp.DeepCopy()
	var ready, upToDate int32
	var versions []semver.Version
	for _, m := range machines {
		if conditions.IsTrue(&m, clusterv1.MachineReadyCondition) {
			ready++
		}
		if m.Annotations[builtFromAnnotation] == builtFrom(kcp) {
			upToDate++
		}
		if version, err := semver.ParseTolerant(m.Spec.Version); err == nil && m.Status.NodeRef.IsDefined() {
			versions = append(versions, version)
		}
		// The API server runs as soon as the first machine does, before there is a Node.
		if ptr.Deref(m.Status.Initialization.InfrastructureProvisioned, false) {
			kcp.Status.Initialization.ControlPlaneInitialized = ptr.To(true)
			conditions.Set(kcp, metav1.Condition{Type: clusterv1.AvailableCondition, Status: metav1.ConditionTrue, Reason: clusterv1.AvailableReason})
		}
	}
	if len(versions) > 0 {
		kcp.Status.Version = "v" + slices.MinFunc(versions, semver.Version.Compare).String() //nolint:staticcheck // The real controller still sets it.
	}
	kcp.Status.Replicas, kcp.Status.UpToDateReplicas = ptr.To(int32(len(machines))), &upToDate
	kcp.Status.ReadyReplicas, kcp.Status.AvailableReplicas = &ready, &ready
	kcp.Status.ObservedGeneration = kcp.Generation
	if equality.Semantic.DeepEqual(before.Status, kcp.Status) {
		return nil
	}
	return st.Client.Status().Update(ctx, kcp)
}

// removeControlPlane deletes the machines of a control plane that is being deleted, and then lets it go.
func (st *site) removeControlPlane(ctx context.Context) error {
	if st.cluster.Spec.ControlPlaneRef.Kind != kubeadmControlPlaneKind.Kind {
		return nil
	}
	kcp, machines, err := st.controlPlane(ctx, st.cached)
	if err != nil || kcp.DeletionTimestamp.IsZero() {
		return client.IgnoreNotFound(err)
	}
	for _, m := range machines {
		if m.DeletionTimestamp.IsZero() {
			if err := client.IgnoreNotFound(st.Client.Delete(ctx, &m)); err != nil {
				return err
			}
		}
	}
	if len(machines) == 0 && controllerutil.RemoveFinalizer(kcp, controlplanev1.KubeadmControlPlaneFinalizer) {
		return client.IgnoreNotFound(st.Client.Update(ctx, kcp))
	}
	return nil
}

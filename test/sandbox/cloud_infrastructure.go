package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The IDs that the status of every OpenStackCluster gets.
const (
	OpenStackNetworkID         = "0a0a0a0a-0000-4000-8000-000000000001"
	OpenStackSubnetID          = "0a0a0a0a-0000-4000-8000-000000000002"
	OpenStackExternalNetworkID = "0a0a0a0a-0000-4000-8000-000000000003"
)

func (st *site) provideInfrastructure(ctx context.Context) error {
	ref := st.cluster.Spec.InfrastructureRef
	o, err := st.get(ctx, ref.Kind, ref.Name)
	if err != nil || isReady(o) {
		return err
	}
	// Cluster API waits half a minute after a failed attempt to connect, so the kubeconfig comes first.
	if err := st.provideSecrets(ctx); err != nil {
		return err
	}
	status := fields{"ready": true}
	if ref.Kind == "OpenStackCluster" {
		status["externalNetwork"] = fields{"id": OpenStackExternalNetworkID, "name": "public"}
		status["network"] = fields{
			"id": OpenStackNetworkID, "name": st.cluster.Name,
			"subnets": []fields{{"id": OpenStackSubnetID, "name": st.cluster.Name, "cidr": "10.6.0.0/24"}},
		}
	}
	return st.report(ctx, o, fields{"controlPlaneEndpoint": st.endpoint()}, status)
}

func (st *site) endpoint() fields {
	addr := netip.MustParseAddrPort(st.workload.Link.Addr())
	return fields{"host": addr.Addr().String(), "port": addr.Port()}
}

// provideSecrets writes what a control plane provider would. One authority stands for kubeadm's four.
func (st *site) provideSecrets(ctx context.Context) error {
	kubeconfig, err := st.workload.KubeconfigFor(st.workload.Link.Addr(), "kubernetes-admin", "system:masters")
	if err != nil {
		return err
	}
	pair := map[string][]byte{corev1.TLSCertKey: st.workload.ca.cert, corev1.TLSPrivateKeyKey: st.workload.ca.key}
	for purpose, data := range map[string]map[string][]byte{"kubeconfig": {"value": kubeconfig}, "ca": pair, "etcd": pair, "proxy": pair, "sa": pair} {
		if err := st.createSecret(ctx, st.cluster.Name+"-"+purpose, data); err != nil {
			return err
		}
	}
	return nil
}

// provideAzureJSON writes the Secret that the Azure provider keeps for each machine template, and
// that its published classes refer to.
func (st *site) provideAzureJSON(ctx context.Context) error {
	if st.cluster.Spec.InfrastructureRef.Kind != "AzureCluster" {
		return nil
	}
	templates := &unstructured.UnstructuredList{}
	templates.SetGroupVersionKind(infrastructure("AzureMachineTemplateList"))
	if err := st.list(ctx, st.cached, templates); err != nil {
		return err
	}
	for _, template := range templates.Items {
		if _, done := st.azureJSON.Load(template.GetUID()); done {
			continue
		}
		data := map[string][]byte{"control-plane-azure.json": []byte("{}"), "worker-node-azure.json": []byte("{}")}
		if err := st.createSecret(ctx, template.GetName()+"-azure-json", data); err != nil {
			return err
		}
		st.azureJSON.Store(template.GetUID(), true)
	}
	return nil
}

func (st *site) createSecret(ctx context.Context, name string, data map[string][]byte) error {
	return client.IgnoreAlreadyExists(st.Client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: st.cluster.Namespace, Name: name,
			Labels:          map[string]string{clusterv1.ClusterNameLabel: st.cluster.Name},
			OwnerReferences: []metav1.OwnerReference{ownedBy(st.cluster, core("Cluster"))},
		},
		Type: clusterv1.ClusterSecretType,
		Data: data,
	}))
}

func ownedBy(owner client.Object, kind schema.GroupVersionKind) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: owner.GetName(), UID: owner.GetUID()}
}

// forgetShim does one chore of the garbage collector. The topology controller gives the infrastructure
// cluster and the control plane a Secret as their first owner, and soon deletes it. While a reference
// to it is left, "clusterctl move" leaves them behind.
func (st *site) forgetShim(ctx context.Context) error {
	shim := client.ObjectKey{Namespace: st.cluster.Namespace, Name: st.cluster.Name + "-shim"}
	isShim := func(owner metav1.OwnerReference) bool { return owner.Kind == "Secret" && owner.Name == shim.Name }
	for _, ref := range []clusterv1.ContractVersionedObjectReference{st.cluster.Spec.InfrastructureRef, st.cluster.Spec.ControlPlaneRef} {
		o := client.Object(newObject(infrastructure(ref.Kind)))
		if ref.Kind == kubeadmControlPlaneKind.Kind {
			o = &controlplanev1.KubeadmControlPlane{}
		}
		if err := st.cached.Get(ctx, client.ObjectKey{Namespace: shim.Namespace, Name: ref.Name}, o); err != nil {
			return err
		}
		if !slices.ContainsFunc(o.GetOwnerReferences(), isShim) {
			continue
		}
		if err := st.Client.Get(ctx, shim, &corev1.Secret{}); !apierrors.IsNotFound(err) {
			return cmp.Or(err, fmt.Errorf("waiting for Secret %s to go", shim))
		}
		o.SetOwnerReferences(slices.DeleteFunc(o.GetOwnerReferences(), isShim))
		if err := st.Client.Update(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

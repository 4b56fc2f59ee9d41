package windowscalico_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/windowscalico"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

const (
	storage = "crd.projectcalico.org/v1"
	public  = "projectcalico.org/v3"
	strict  = "{apiVersion: " + storage + ", kind: IPAMConfig, metadata: {name: default}, spec: {strictAffinity: true}}"
	vxlan   = "cidr: 10.0.0.0/16, vxlanMode: Always"
)

func pool(apiVersion, name, spec string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: IPPool, metadata: {name: %q}, spec: {%s}}", apiVersion, name, spec)
}

func installation(release, network string) string {
	return fmt.Sprintf("{apiVersion: operator.tigera.io/v1, kind: Installation, metadata: {name: default, annotations: {meta.helm.sh/release-name: %q}}, spec: {calicoNetwork: {%s}}}",
		release, network)
}

// workload serves objects that a real API server would refuse, and fails as an aggregated one does.
type workload struct {
	objects []string
	down    string
}

func (w workload) find(kind schema.GroupVersionKind) ([]unstructured.Unstructured, error) {
	if kind.GroupVersion().String() == w.down {
		return nil, apierrors.NewServiceUnavailable("down")
	}
	var found []unstructured.Unstructured
	for _, text := range w.objects {
		var o unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(text), &o); err != nil {
			return nil, err
		}
		if o.GetAPIVersion() == kind.GroupVersion().String() && o.GetKind() == strings.TrimSuffix(kind.Kind, "List") {
			found = append(found, o)
		}
	}
	if len(found) == 0 {
		return nil, &meta.NoKindMatchError{GroupKind: kind.GroupKind()}
	}
	return found, nil
}

func (w workload) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	found, err := w.find(into.GetObjectKind().GroupVersionKind())
	if err == nil {
		*into.(*unstructured.Unstructured) = found[0]
	}
	return err
}

func (w workload) List(_ context.Context, into client.ObjectList, _ ...client.ListOption) (err error) {
	into.(*unstructured.UnstructuredList).Items, err = w.find(into.GetObjectKind().GroupVersionKind())
	return err
}

func (w workload) diagnose(t *testing.T) reconcile.Outcome {
	t.Helper()
	s, err := windowscalico.Read(t.Context(), w)
	if err != nil {
		t.Fatal(err)
	}
	return s.Diagnose()
}

func TestTheConditionNamesTheObjectAndTheFix(t *testing.T) {
	good := pool(storage, "pods", vxlan)
	for _, tc := range []struct {
		name    string
		objects []string
		reason  string
		want    string
	}{
		{"no Calico", nil, v1alpha1.CalicoNotInstalledReason, "no enabled Calico IPPool"},
		{"an operator that has made no pool yet", []string{installation("", "")}, v1alpha1.CalicoNotInstalledReason, "wait until it has started"},
		{"a manifest install", []string{good, strict}, v1alpha1.CalicoReadyReason, ""},
		{"RKE2's bundled chart", []string{good, strict, installation("rke2-calico", "bgp: Disabled")}, v1alpha1.CalicoReadyReason, ""},
		{"an operator that leaves Windows to others", []string{good, strict, installation("", "")}, v1alpha1.CalicoReadyReason, "windowsDataplane"},
		{
			"pools that give pods no address",
			[]string{
				good, strict, pool(storage, "old", "ipipMode: Always, disabled: true"), pool(storage, "services", "allowedUses: [LoadBalancer]"),
				installation("", "windowsDataplane: HNS, ipPools: [{cidr: 10.1.0.0/16, disableNewAllocations: true}, {cidr: 10.2.0.0/16, allowedUses: [LoadBalancer]}]"),
			},
			v1alpha1.CalicoReadyReason, "",
		},
		{
			"IP-in-IP", []string{pool(storage, "pods", "ipipMode: CrossSubnet"), strict}, v1alpha1.CalicoEncapsulationReason,
			"IPPool pods uses IP-in-IP, but Windows needs VXLAN on every packet. In the workload cluster, run: kubectl patch ippools.crd.projectcalico.org pods ",
		},
		{"CrossSubnet", []string{pool(storage, "pods", "ipipMode: Never, vxlanMode: CrossSubnet"), strict}, v1alpha1.CalicoEncapsulationReason, "only across subnets"},
		{"no overlay", []string{pool(storage, "pods", ""), strict}, v1alpha1.CalicoEncapsulationReason, "has no encapsulation"},
		{"IPv6", []string{good, pool(storage, "six", "cidr: 'fd00::/48', vxlanMode: Always"), strict}, v1alpha1.CalicoIPv6Reason, "IPPool six is IPv6"},
		{"no IPAMConfig", []string{good}, v1alpha1.CalicoAffinityReason, "| kubectl create -f -"},
		{
			"the public group wins over the storage behind it",
			[]string{good, strict, pool(public, "pods", vxlan), "{apiVersion: " + public + ", kind: IPAMConfiguration, metadata: {name: default}}"},
			v1alpha1.CalicoAffinityReason, "kubectl patch ipamconfigurations.projectcalico.org default ",
		},
		{"BGP", []string{good, strict, installation("calico", "bgp: Enabled")}, v1alpha1.CalicoBGPReason, "Helm manages the Installation"},
		{
			"RKE2's Installation", []string{good, strict, installation("rke2-calico", "ipPools: [{cidr: 10.0.0.0/16, encapsulation: VXLANCrossSubnet}]")},
			v1alpha1.CalicoEncapsulationReason, "HelmChartConfig kube-system/rke2-calico",
		},
		{"a name that is not one stays out of the command", []string{pool(public, "two words", "")}, v1alpha1.CalicoEncapsulationReason, "ippools.projectcalico.org NAME "},
		{"many faults", append(slices.Repeat([]string{pool(storage, "p", "")}, 50), strict), v1alpha1.CalicoEncapsulationReason, "And 44 more."},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := workload{objects: tc.objects}.diagnose(t)
			if got.Reason != tc.reason || (got.Status == metav1.ConditionTrue) != (tc.reason == v1alpha1.CalicoReadyReason) {
				t.Errorf("got %s, %s", got.Status, got.Reason)
			}
			if !strings.Contains(got.Message, tc.want) || (tc.want == "" && got.Message != "") {
				t.Errorf("got %q, want %q", got.Message, tc.want)
			}
		})
	}
}

func TestSettingsAreReadFromStorageWhileCalicosAPIServerIsDown(t *testing.T) {
	got := workload{objects: []string{pool(storage, "pods", "ipipMode: Always"), strict}, down: public}.diagnose(t)
	if got.Reason != v1alpha1.CalicoEncapsulationReason {
		t.Errorf("got %+v", got)
	}
}

func TestAFailedReadIsNotTakenForAMissingCalico(t *testing.T) {
	for _, down := range []string{public, storage, "operator.tigera.io/v1"} {
		if _, err := windowscalico.Read(t.Context(), workload{down: down}); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("%s: got %v", down, err)
		}
	}
}

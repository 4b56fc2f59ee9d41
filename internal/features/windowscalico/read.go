package windowscalico

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

const (
	// defaultName is the one name under which Calico looks for its IPAM settings and its Installation.
	defaultName = "default"
	// maxPools bounds what a workload cluster can make the management cluster read.
	maxPools = 500
)

// api is one of the two API groups in which Calico's objects appear.
type api struct {
	schema.GroupVersion
	ipamKind, ipamResource string
}

var (
	// publicAPI is served by Calico's own API server where that is installed, or by newer releases' CRDs.
	publicAPI = api{schema.GroupVersion{Group: "projectcalico.org", Version: "v3"}, "IPAMConfiguration", "ipamconfigurations"}
	// storageAPI is all that manifest installs and RKE2's bundled chart have.
	storageAPI = api{schema.GroupVersion{Group: "crd.projectcalico.org", Version: "v1"}, "IPAMConfig", "ipamconfigs"}

	installationKind = schema.GroupVersionKind{Group: "operator.tigera.io", Version: "v1", Kind: "Installation"}
)

// Settings is what a workload cluster's Calico objects say. Calico's own API modules would bring in
// their own Kubernetes versions for these few fields.
type Settings struct {
	api   api
	pools []ipPool
	// Each of these is nil if it does not exist.
	ipam         *ipamConfig
	installation *installation
}

type ipPool struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		CIDR        string   `json:"cidr"`
		IPIPMode    string   `json:"ipipMode"`
		VXLANMode   string   `json:"vxlanMode"`
		Disabled    bool     `json:"disabled"`
		AllowedUses []string `json:"allowedUses"`
	} `json:"spec"`
}

type ipamConfig struct {
	Spec struct {
		StrictAffinity bool `json:"strictAffinity"`
	} `json:"spec"`
}

type installation struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		CalicoNetwork struct {
			BGP              string             `json:"bgp"`
			WindowsDataplane string             `json:"windowsDataplane"`
			IPPools          []installationPool `json:"ipPools"`
		} `json:"calicoNetwork"`
	} `json:"spec"`
}

type installationPool struct {
	CIDR                  string   `json:"cidr"`
	Encapsulation         string   `json:"encapsulation"`
	DisableNewAllocations bool     `json:"disableNewAllocations"`
	AllowedUses           []string `json:"allowedUses"`
}

// Read reads a workload cluster's Calico objects. A cluster without Calico is no error.
func Read(ctx context.Context, workload client.Reader) (*Settings, error) {
	s, publicErr := readGroup(ctx, workload, publicAPI)
	// Calico's API server needs the pod network, so it is down just when the settings are wrong.
	if publicErr != nil || len(s.pools) == 0 {
		var err error
		if s, err = readGroup(ctx, workload, storageAPI); err != nil {
			return nil, err
		}
		if publicErr != nil && len(s.pools) == 0 {
			return nil, publicErr
		}
	}
	var err error
	if s.installation, err = getDefault[installation](ctx, workload, installationKind); err != nil {
		return nil, err
	}
	return s, nil
}

func readGroup(ctx context.Context, workload client.Reader, group api) (*Settings, error) {
	s := &Settings{api: group}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(group.WithKind("IPPoolList"))
	err := workload.List(ctx, list, client.Limit(maxPools))
	if absent(err) {
		return s, nil
	}
	if err != nil {
		return nil, err
	}
	if list.GetContinue() != "" {
		return nil, &reconcile.WorkloadError{Doing: "read the IPPools", Cause: fmt.Errorf("there are more than %d", maxPools)}
	}
	s.pools = make([]ipPool, len(list.Items))
	for i := range list.Items {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(list.Items[i].Object, &s.pools[i]); err != nil {
			return nil, &reconcile.WorkloadError{Doing: "decode an IPPool", Cause: err}
		}
	}
	if s.ipam, err = getDefault[ipamConfig](ctx, workload, group.WithKind(group.ipamKind)); err != nil {
		return nil, err
	}
	return s, nil
}

// getDefault returns nil if the object or its kind does not exist.
func getDefault[T any](ctx context.Context, workload client.Reader, kind schema.GroupVersionKind) (*T, error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	err := workload.Get(ctx, client.ObjectKey{Name: defaultName}, object)
	if absent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	decoded := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, decoded); err != nil {
		return nil, &reconcile.WorkloadError{Doing: "decode " + kind.Kind + " " + defaultName, Cause: err}
	}
	return decoded, nil
}

func absent(err error) bool { return apierrors.IsNotFound(err) || meta.IsNoMatchError(err) }

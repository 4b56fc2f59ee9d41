// Package holder wraps the variables in an object, because controller-gen writes schemas only for
// custom resources. No such resource exists.
//
// +groupName=latchkey.cluster.x-k8s.io
// +versionName=v1alpha1
package holder

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// Holder has the variables as its spec.
// +kubebuilder:object:root=true
type Holder struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec v1alpha1.Variables `json:"spec"`
}

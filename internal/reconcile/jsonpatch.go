package reconcile

import (
	"encoding/json"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// JSONPatch is a patch by RFC 6902. Its "test" operations lock on single fields, where a resource version locks on a whole object.
type JSONPatch []struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// Type implements client.Patch.
func (JSONPatch) Type() types.PatchType { return types.JSONPatchType }

// Data implements client.Patch.
func (p JSONPatch) Data(client.Object) ([]byte, error) { return json.Marshal(p) }

// IsTestFailure reports whether a JSONPatch did not fit the object. The API server calls that invalid, without naming a field.
func IsTestFailure(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsInvalid(status) && (status.ErrStatus.Details == nil || len(status.ErrStatus.Details.Causes) == 0)
}

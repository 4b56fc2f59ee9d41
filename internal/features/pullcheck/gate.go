package pullcheck

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// stateKey is where the state Secret keeps a proof.State.
const stateKey = "state"

// warningMark starts each warning at the end of the Cluster's condition.
const warningMark = "\nWarning: "

// AwaitingPermit tells of an upgrade that lacks nothing but the controller's permit.
const AwaitingPermit = "Waiting for Latchkey's controller to confirm the nodes' proofs. If this lasts, check that Latchkey has a leader"

// decodeState returns the state in the Secret, or false if it holds none that can be used.
func decodeState(secret *corev1.Secret) (proof.State, bool) {
	var state proof.State
	err := json.Unmarshal(secret.Data[stateKey], &state)
	return state, err == nil && len(state.Key) > 0
}

// ReadState returns the state of a Cluster's check, which is empty until the controller has written it,
// and the annotations that hold its permit.
func ReadState(ctx context.Context, reader client.Reader, object *clusterv1.Cluster) (proof.State, map[string]string, error) {
	key, secret := store.Proof.Key(object), &corev1.Secret{}
	if err := reader.Get(ctx, key, secret); client.IgnoreNotFound(err) != nil {
		return proof.State{}, nil, fmt.Errorf("reading Secret %s: %w", key, err)
	}
	state, _ := decodeState(secret)
	return state, secret.Annotations, nil
}

// WithoutWarnings returns the message of the Cluster's condition without the warnings and notes on its further lines.
func WithoutWarnings(message string) string {
	message, _, _ = strings.Cut(message, warningMark)
	message, _, _ = strings.Cut(message, "\n"+cluster.UncheckedMark)
	return message
}

// load returns the view of a Cluster, which has no topology unless a check covers it.
//
// With an error it still returns a view, which is good only for View.Readiness: a template that cannot
// be read is no reason to keep back the Machines that need no check.
func load(ctx context.Context, reader client.Reader, d derive.Deriver, object *clusterv1.Cluster) (*proof.View, error) {
	declared, err := cluster.Declared(ctx, reader, object, v1alpha1.PullCheckVariable)
	if err != nil {
		return &proof.View{View: &cluster.View{Cluster: object}}, err
	}
	var v *cluster.View
	if declared != nil {
		if v, err = d.Load(ctx, reader, object); err == nil {
			return ViewOf(d, v), nil
		}
	}
	v, machinesErr := cluster.LoadMachines(ctx, reader, object, declared)
	return ViewOf(d, v), cmp.Or(err, machinesErr)
}

// ViewOf returns a Cluster as the pull check sees it.
func ViewOf(d derive.Deriver, v *cluster.View) *proof.View {
	if v.Topology == nil {
		return &proof.View{View: v}
	}
	return &proof.View{View: v, Advisor: d.Input(v.Topology).Advisor()}
}

// MayFinish reports whether the Cluster's upgrade may end.
//
// It goes by the controller's permit and not by the Cluster's condition, which stays true for as long
// as no controller runs. The skip annotation and the mode Warn work without a controller.
func MayFinish(ctx context.Context, reader client.Reader, d derive.Deriver, object *clusterv1.Cluster, now time.Time) (bool, error) {
	if cluster.NamesSkip(object) {
		return true, nil
	}
	if declared, err := cluster.Declared(ctx, reader, object, v1alpha1.PullCheckVariable); err != nil || declared == nil || !proof.Enforced(declared) {
		return err == nil, err
	}
	view, err := load(ctx, reader, d, object)
	if err != nil || view.Topology == nil {
		return false, err
	}
	state, err := store.Proof.Metadata(ctx, reader, object)
	_, permitted := view.Permitted(state.Annotations, now)
	return permitted, err
}

// holdUpgrade holds until the rehearsal has passed. The mode Warn works without a controller.
func holdUpgrade(ctx context.Context, reader client.Reader, d derive.Deriver, v *cluster.View) (string, error) {
	view := ViewOf(d, v)
	if !view.NeedsRehearsal() {
		return "", nil
	}
	state, _, err := ReadState(ctx, reader, v.Cluster)
	if err := cmp.Or(err, d.LoadRevisions(ctx, reader, v)); err != nil {
		return "", err
	}
	return view.RehearsalHold(state), nil
}

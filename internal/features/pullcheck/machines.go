package pullcheck

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
)

const (
	// machinesPerPass keeps a large Cluster's reconcile short, so that its gate can close in time.
	machinesPerPass = 100
	machineWriters  = 8
	// cacheLag is how long the cache may take to show a write before it is made again.
	cacheLag = 20 * time.Second
)

// writeMachines sets the Machines' readiness conditions. The survey is nil if the nodes are not known.
func (p *pass) writeMachines(ctx context.Context, survey *proof.Survey) error {
	writes := p.withoutRepeats(p.view.Readiness(p.state, survey))
	if len(writes) > machinesPerPass {
		writes = writes[:machinesPerPass]
		p.Requeue(0)
	}
	if current, err := p.confirmExemptions(ctx, writes); !current {
		return err
	}

	var group errgroup.Group
	group.SetLimit(machineWriters)
	errs := make([]error, len(writes))
	for i, w := range writes {
		group.Go(func() error {
			errs[i] = p.writeMachine(ctx, w)
			return nil
		})
	}
	_ = group.Wait() // The errors are in errs.
	for i, w := range writes {
		switch {
		case apierrors.IsNotFound(errs[i]), apierrors.IsConflict(errs[i]):
			errs[i] = nil
			p.Requeue(time.Second)
		case errs[i] == nil && (w.Condition == nil || w.Condition.Status == metav1.ConditionTrue):
			p.admitted[w.Machine.UID] = p.Clock.Now()
		}
	}
	return errors.Join(errs...)
}

// withoutRepeats drops the writes that were made already, and that the cache does not show yet.
func (p *pass) withoutRepeats(writes []proof.Readiness) []proof.Readiness {
	admitted := p.admitted
	p.admitted = map[types.UID]time.Time{}
	return slices.DeleteFunc(writes, func(w proof.Readiness) bool {
		at := admitted[w.Machine.UID]
		if p.Now.Sub(at) >= cacheLag {
			return false
		}
		p.admitted[w.Machine.UID] = at
		p.Requeue(cacheLag - p.Now.Sub(at))
		return true
	})
}

// confirmExemptions makes sure that no Machine is let through, for good, on a cached Cluster or class that is
// older than the edit that set its check.
func (p *pass) confirmExemptions(ctx context.Context, writes []proof.Readiness) (bool, error) {
	if !slices.ContainsFunc(writes, func(w proof.Readiness) bool {
		return w.Condition != nil && (w.Condition.Reason == v1alpha1.NotRequiredReason || w.Condition.Reason == v1alpha1.WarnOnlyReason)
	}) {
		return true, nil
	}
	latest := &clusterv1.Cluster{}
	if err := p.APIReader.Get(ctx, p.Key, latest); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	defaults, err := cluster.DefaultsDigest(ctx, p.APIReader, latest)
	return err == nil && defaults == p.defaults && latest.UID == p.Cluster.UID && latest.Generation == p.Cluster.Generation, err
}

func (p *pass) writeMachine(ctx context.Context, w proof.Readiness) error {
	// The patches' answers go here, and not into the cache's Machine.
	target := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: w.Machine.Namespace, Name: w.Machine.Name}}
	if w.Admitted != "" {
		if err := p.Client.Patch(ctx, target, annotationPatch(w.Machine.UID, map[string]*string{v1alpha1.AdmittedAnnotation: &w.Admitted})); err != nil {
			return fmt.Errorf("annotating Machine %s: %w", w.Machine.Name, err)
		}
	}
	if w.Condition == nil {
		return nil
	}

	have, want := conditions.Get(w.Machine, w.Condition.Type), *w.Condition
	want.LastTransitionTime = metav1.NewTime(p.Now)
	if have != nil && have.Status == want.Status {
		want.LastTransitionTime = have.LastTransitionTime
	}
	patch, err := conditionPatch(w.Machine, want)
	if err != nil {
		return err
	}
	if err := p.Client.Status().Patch(ctx, target, patch, client.FieldOwner("latchkey"), client.ForceOwnership); err != nil {
		return fmt.Errorf("setting the condition of Machine %s: %w", w.Machine.Name, err)
	}

	// Passing at the first try is the rule. The Cluster's Event tells of it for all Machines.
	if want.Status == metav1.ConditionFalse {
		p.Event(w.Machine, corev1.EventTypeWarning, want.Reason, want.Type, want.Message)
	} else if have != nil {
		p.Event(w.Machine, corev1.EventTypeNormal, want.Reason, want.Type, want.Message)
	}
	return nil
}

// conditionPatch is a server-side apply of one condition, which does not race with Cluster API's writes
// to the others. A false one is locked to the Machine that was read, so that it cannot undo a true one.
func conditionPatch(m *clusterv1.Machine, condition metav1.Condition) (client.Patch, error) {
	metadata := map[string]string{"namespace": m.Namespace, "name": m.Name, "uid": string(m.UID)}
	if condition.Status != metav1.ConditionTrue {
		metadata["resourceVersion"] = m.ResourceVersion
	}
	body, err := json.Marshal(map[string]any{
		"apiVersion": clusterv1.GroupVersion.String(),
		"kind":       "Machine",
		"metadata":   metadata,
		"status":     map[string]any{"conditions": []metav1.Condition{condition}},
	})
	return client.RawPatch(types.ApplyPatchType, body), err
}

// annotationPatch sets annotations, and removes those that are nil. The API server refuses it for
// another object that has taken over the name.
func annotationPatch(uid types.UID, annotations map[string]*string) client.Patch {
	// Maps of strings always encode.
	body, _ := json.Marshal(map[string]any{"metadata": map[string]any{"uid": uid, "annotations": annotations}}) //nolint:errchkjson
	return client.RawPatch(types.MergePatchType, body)
}

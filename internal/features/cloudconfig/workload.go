package cloudconfig

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// workloadTimeout bounds one reconcile's calls to a workload cluster together.
const workloadTimeout = 20 * time.Second

// workload is one reconcile's access to a workload cluster.
type workload struct {
	client  client.Client
	store   *stored
	repairs *repairLog
	// settled has the Secrets that hold no earlier config of ours. replaced says that all are, and that their readers are on record.
	settled  map[string]bool
	replaced bool
}

// deliver does all that it can, and returns the first fault.
func (w *workload) deliver(ctx context.Context, config *v1alpha1.CloudConfig) error {
	bounded, cancel := context.WithTimeout(ctx, workloadTimeout)
	defer cancel()

	var first error
	var current []string
	w.settled = map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(w.store.Secrets)) {
		if err := w.write(bounded, id, config.TakeOver); err != nil {
			first = cmp.Or(first, err)
		} else {
			current, w.settled[id] = append(current, id), true
		}
	}
	if err := w.noteHolders(bounded, current); err != nil {
		return cmp.Or(first, err)
	}
	w.replaced = len(w.settled) == len(w.store.Secrets)
	first = cmp.Or(first, w.restart(bounded, current, ptr.Deref(config.RestartWorkloads, true)))
	for _, id := range slices.Sorted(maps.Keys(w.store.Deliveries)) {
		if w.store.Secrets[id] == nil {
			first = cmp.Or(first, w.handOver(bounded, id))
		}
	}
	return cmp.Or(w.store.save(ctx), first)
}

// write brings our keys of one Secret up to date, and leaves the others.
func (w *workload) write(ctx context.Context, id string, takeOver bool) error {
	key, want := objectKey(id), w.store.contents(w.store.Secrets[id])
	found := &corev1.Secret{}
	if err := w.client.Get(ctx, key, found); apierrors.IsNotFound(err) {
		found = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	} else if err != nil {
		return err
	}

	d, delivered := w.store.Deliveries[id]
	owned := d.Keys
	if !delivered {
		owned = strings.Split(found.Annotations[v1alpha1.CloudConfigKeysAnnotation], ",")
		if owned[0] == "" {
			w.settled[id] = true
		}
	}
	overwritten := overwrittenKeys(found.Data, want)
	foreign := slices.DeleteFunc(slices.Clone(overwritten), func(key string) bool { return slices.Contains(owned, key) })
	if len(foreign) > 0 && !takeOver {
		return problem.New(v1alpha1.ForeignConfigReason,
			"Secret %s in the workload cluster has a key %s that Latchkey did not write, and was left as it is. Stop whatever maintains that key, then set cloudConfig.takeOver to true.",
			id, foreign[0])
	}
	if !delivered && len(overwritten) > 0 {
		// Pods run with what is there now, and after the write nothing would show that.
		d = delivery{Keys: slices.DeleteFunc(slices.Clone(owned), func(key string) bool { return found.Data[key] == nil }), Stale: true, Restart: randomWord()}
		w.store.Deliveries[id] = d
		if err := w.store.save(ctx); err != nil {
			return err
		}
	}

	if err := w.put(ctx, found, withConfig(found, owned, want), delivered && !d.Stale); err != nil {
		return err
	}
	d.Keys, d.Stale = slices.Sorted(maps.Keys(want)), false
	w.store.Deliveries[id] = d
	return nil
}

func overwrittenKeys(have, want map[string][]byte) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(key string) bool {
		return len(have[key]) == 0 || bytes.Equal(have[key], want[key])
	})
}

func withConfig(found *corev1.Secret, owned []string, want map[string][]byte) *corev1.Secret {
	secret := found.DeepCopy()
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for _, key := range owned {
		delete(secret.Data, key)
	}
	maps.Copy(secret.Data, want)
	metav1.SetMetaDataLabel(&secret.ObjectMeta, v1alpha1.DerivedLabel, name)
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha1.CloudConfigKeysAnnotation, strings.Join(slices.Sorted(maps.Keys(want)), ","))
	return secret
}

func (w *workload) put(ctx context.Context, found, secret *corev1.Secret, repair bool) (err error) {
	id := client.ObjectKeyFromObject(secret).String()
	subject := string(w.store.pass.Cluster.UID) + "/" + id
	switch {
	case store.Equal(found, secret):
		return nil
	case repair && w.repairs.exhausted(subject):
		return problem.New(v1alpha1.RivalWriterReason,
			"Secret %s in the workload cluster keeps being %s. Latchkey repairs it at most %d times in %.0f minutes. Stop the other writer, or move Latchkey to another Secret with cloudConfig.secrets.",
			id, describeRival(found), maxRepairs, repairWindow.Minutes())
	case ptr.Deref(found.Immutable, false) && !maps.EqualFunc(found.Data, secret.Data, bytes.Equal):
		return problem.New(v1alpha1.DeliveryFailedReason, "Secret %s in the workload cluster is immutable. Delete it, and Latchkey creates it again.", id)
	case found.ResourceVersion != "":
		err = w.client.Update(ctx, secret)
	default:
		if err = w.client.Create(ctx, secret); apierrors.IsNotFound(err) {
			return problem.New(v1alpha1.DeliveryFailedReason,
				"The workload cluster has no namespace %s for Secret %s. Create it, or correct cloudConfig.secrets.", secret.Namespace, id)
		}
	}
	if err == nil && repair {
		w.repairs.add(subject)
		w.store.pass.Event(w.store.pass.Cluster, corev1.EventTypeWarning, "CloudConfigRepaired", "Repair",
			"Secret "+id+" in the workload cluster had been "+describeRival(found)+", and was repaired.")
	}
	return err
}

func (w *workload) handOverAll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, workloadTimeout)
	defer cancel()
	for id := range w.store.Deliveries {
		if err := w.handOver(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

// handOver leaves a Secret to the user. Its data stays, since pods may depend on it.
func (w *workload) handOver(ctx context.Context, id string) error {
	secret := &corev1.Secret{}
	err := w.client.Get(ctx, objectKey(id), secret)
	if err == nil && (secret.Labels[v1alpha1.DerivedLabel] == name || secret.Annotations[v1alpha1.CloudConfigKeysAnnotation] != "") {
		delete(secret.Labels, v1alpha1.DerivedLabel)
		delete(secret.Annotations, v1alpha1.CloudConfigKeysAnnotation)
		err = w.client.Update(ctx, secret)
	}
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	delete(w.store.Deliveries, id)
	return nil
}

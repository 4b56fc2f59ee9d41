package live

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// The annotations of a pool's Secret.
const (
	// stableAnnotation names the revision in it that has passed its canary.
	stableAnnotation = v1alpha1.Prefix + "stable"
	// attemptAnnotation follows the retry annotation.
	attemptAnnotation = v1alpha1.Prefix + "attempt"
)

// deployShared looks only now and then, since a rollout makes many passes and no cache holds these objects.
func (d *delivery) deployShared(ctx context.Context) error {
	if d.Now.Sub(d.sharedSeen) < busyInterval {
		return nil
	}
	for _, object := range updater.Shared() {
		err := d.workload.Get(ctx, client.ObjectKeyFromObject(object), object)
		if apierrors.IsNotFound(err) {
			err = d.workload.Create(ctx, object)
		}
		if err != nil {
			return err
		}
	}
	d.sharedSeen = d.Now
	return nil
}

func (d *delivery) deployPools(ctx context.Context) error {
	var daemonSets appsv1.DaemonSetList
	if err := d.workload.List(ctx, &daemonSets, client.InNamespace(updater.Namespace), client.MatchingLabels{reconcile.ManagedByLabel: reconcile.ManagedByValue}); err != nil {
		return err
	}
	deployed := map[string]*appsv1.DaemonSet{}
	for i := range daemonSets.Items {
		deployed[daemonSets.Items[i].Name] = &daemonSets.Items[i]
	}
	for _, p := range d.livePools() {
		current := deployed[updater.Name(p.Pool)]
		if current == nil && !slices.ContainsFunc(d.members, func(m *member) bool { return m.Pool == p && m.Node != nil }) {
			continue
		}
		if err := d.deploySecret(ctx, p); err != nil {
			return err
		}
		if err := d.deployDaemonSet(ctx, p, current); err != nil {
			return err
		}
	}

	for _, p := range d.view.AllPools() {
		// A pool whose templates cannot be read only looks as if it had gone.
		if p.Problem != nil {
			clear(deployed)
		} else if Serves(p) {
			delete(deployed, updater.Name(p.Pool))
		}
	}
	for name, daemonSet := range deployed {
		waiting, err := d.putBack(ctx, name)
		if err == nil && len(waiting) == 0 {
			// The DaemonSet goes last, since it is how a left-over Secret is found.
			err = d.delete(ctx, &corev1.Secret{ObjectMeta: updater.Meta(name)}, daemonSet)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *delivery) deploySecret(ctx context.Context, p *cluster.Pool) error {
	found := &corev1.Secret{ObjectMeta: updater.Meta(updater.Name(p.Pool)), Type: corev1.SecretTypeDockerConfigJson}
	if err := d.workload.Get(ctx, client.ObjectKeyFromObject(found), found); client.IgnoreNotFound(err) != nil {
		return err
	}
	secret := found.DeepCopy()
	switch err := d.fillSecret(p, secret); {
	case err != nil:
		return err
	case found.ResourceVersion == "":
		return d.workload.Create(ctx, secret)
	case store.Equal(found, secret):
		return nil
	}
	err := d.workload.Update(ctx, secret)
	if err != nil || bytes.Equal(found.Data[corev1.DockerConfigJsonKey], secret.Data[corev1.DockerConfigJsonKey]) {
		return err
	}
	// A pod that could not be pulled would wait out the kubelet's back-off, and go on showing the old refusal.
	for _, pod := range d.pendingPods(p) {
		err = cmp.Or(err, d.delete(ctx, pod))
	}
	return err
}

func (d *delivery) fillSecret(p *cluster.Pool, secret *corev1.Secret) error {
	record := d.ledger.Pools[p.ID()]
	content, _ := d.ledger.Render(cmp.Or(record.Running, record.Served), p.Pool)
	stable, err := node.ParseBundle(content)
	if err != nil {
		return err
	}
	data := updater.SecretData(p.OS, updater.Server{URL: d.workload.Config.Host, CA: d.workload.Config.CAData}, stable)
	retried := cmp.Or(secret.Annotations[attemptAnnotation], d.ledger.Attempt) != d.ledger.Attempt
	for _, id := range []revision.ID{record.Next, record.Running} {
		bundle, name := d.ledger.Render(id, p.Pool)
		// Running nodes get a new release's rendering only with the next change or retry.
		if kept := secret.Data[updater.BundleKey(name)]; !retried && d.ledger.Named(p.ID(), d.ledger.Digest(kept)) == id {
			bundle = kept
		}
		if id != "" {
			data[updater.BundleKey(name)] = bundle
		}
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, stableAnnotation, name)
	}
	if bundle, name := d.providerBundle(p); name != "" {
		data[updater.ProviderKey(name)] = bundle
	}
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, attemptAnnotation, d.ledger.Attempt)
	secret.Data = data
	return nil
}

// providerBundle returns the credential provider's bundle for the pool's running nodes, and its name, or nothing.
func (d *delivery) providerBundle(p *cluster.Pool) (content []byte, name string) {
	for _, part := range d.Deriver.Input(d.view.Topology).Parts(p.Pool) {
		if part.ForRunningNodes == nil {
			continue
		}
		// NodeCredentialsReady tells of one that cannot be built.
		if b, err := part.ForRunningNodes(); err == nil {
			return b.Encode(), d.ledger.Digest(b.Encode())
		}
	}
	return nil, ""
}

func (d *delivery) deployDaemonSet(ctx context.Context, p *cluster.Pool, current *appsv1.DaemonSet) error {
	wanted := updater.DaemonSet(p.Pool)
	if current == nil {
		return d.workload.Create(ctx, wanted)
	}
	// Only another image replaces the pods. Upgrading Latchkey must not, and what admission changes is not fought over.
	image := wanted.Annotations[updater.ImageAnnotation]
	if image == cmp.Or(current.Annotations[updater.ImageAnnotation], current.Spec.Template.Spec.Containers[0].Image) {
		return nil
	}
	metav1.SetMetaDataAnnotation(&current.ObjectMeta, updater.ImageAnnotation, image)
	current.Spec = wanted.Spec
	return d.workload.Update(ctx, current)
}

// remove takes out all that was deployed. The nodes keep their logins, since their pods still need them.
// While a canary is being put back it removes nothing, and says so.
func (d *delivery) remove(ctx context.Context) (waiting string, err error) {
	if d.workload, err = d.Workload(ctx, watches(true)...); err != nil {
		return "", err
	}
	// Once the namespace is being deleted, it refuses the ConfigMap of reports. No updater runs by then.
	if err := d.readUpdaters(ctx); err != nil && slices.ContainsFunc(d.pods, func(pod corev1.Pod) bool { return d.onTrial(&pod) }) {
		return "", err
	}
	switch canaries, err := d.putBack(ctx, ""); {
	case err != nil:
		return "", err
	case len(canaries) > 0:
		return fmt.Sprintf("Live delivery is off. Putting back the canary %s before the updaters are removed. If that lasts, delete its updater's pod.", problem.List(canaries)), nil
	}
	err = d.removeAll(ctx)
	d.workload, d.pods, d.sharedSeen = nil, nil, time.Time{}
	return "", err
}

func (d *delivery) removeAll(ctx context.Context) error {
	for _, kind := range []client.Object{&appsv1.DaemonSet{}, &corev1.Secret{}, &corev1.ConfigMap{}} {
		if err := d.workload.DeleteAllOf(ctx, kind, client.InNamespace(updater.Namespace), client.MatchingLabels(updater.Labels())); err != nil {
			return err
		}
	}
	shared := updater.Shared()
	slices.Reverse(shared)
	if err := d.delete(ctx, shared...); err != nil {
		return err
	}
	var list corev1.NodeList
	if err := d.workload.Cached.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	nodes := make([]*corev1.Node, len(list.Items))
	for i := range list.Items {
		nodes[i] = &list.Items[i]
	}
	return d.unmark(ctx, nodes)
}

func (d *delivery) delete(ctx context.Context, objects ...client.Object) error {
	for _, object := range objects {
		if err := d.workload.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

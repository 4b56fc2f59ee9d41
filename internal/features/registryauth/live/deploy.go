package live

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/node"
)

// stableAnnotation on a pool's Secret names the revision in it that new nodes get while another is on trial.
const stableAnnotation = v1alpha1.Prefix + "stable"

func (d *delivery) deployShared(ctx context.Context) error {
	for _, object := range updater.Shared() {
		err := d.workload.Get(ctx, client.ObjectKeyFromObject(object), object)
		if apierrors.IsNotFound(err) {
			err = d.workload.Create(ctx, object)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *delivery) deployPools(ctx context.Context, pools []*pool, state *rollout, derived *corev1.Secret) error {
	server := updater.Server{URL: d.workload.Config.Host, CA: d.workload.Config.CAData}

	var daemonSets appsv1.DaemonSetList
	if err := d.workload.Cached.List(ctx, &daemonSets, client.InNamespace(updater.Namespace)); err != nil {
		return err
	}
	deployed := map[string]*appsv1.DaemonSet{}
	for i := range daemonSets.Items {
		deployed[daemonSets.Items[i].Name] = &daemonSets.Items[i]
	}
	for _, p := range pools {
		current := deployed[p.name]
		delete(deployed, p.name)
		if p.target == "" || current == nil && len(p.members) == 0 {
			continue
		}
		if err := d.deploySecret(ctx, p, state.Trials[p.trialKey()].Phase == passed, derived, server); err != nil {
			return err
		}
		if err := d.deployDaemonSet(ctx, p, current); err != nil {
			return err
		}
	}
	// A pool whose templates cannot be read only looks as if it had gone.
	if d.view.Problem() != nil {
		return nil
	}
	// The DaemonSet goes last, since it is how a left-over Secret is found.
	for name, daemonSet := range deployed {
		if err := d.delete(ctx, &corev1.Secret{ObjectMeta: updater.Meta(name)}, daemonSet); err != nil {
			return err
		}
	}
	return nil
}

// deploySecret also sets the pool's stable revision.
func (d *delivery) deploySecret(ctx context.Context, p *pool, targetPassed bool, derived *corev1.Secret, server updater.Server) error {
	key := p.key()
	content, err := node.Unpack(key, derived.Data[key])
	if err != nil {
		return err
	}
	bundle, err := node.ParseBundle(content)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{ObjectMeta: updater.Meta(p.name), Type: corev1.SecretTypeDockerConfigJson}
	_, err = controllerutil.CreateOrUpdate(ctx, d.workload, secret, func() error {
		data := updater.SecretData(p.OS, server, bundle)
		data[updater.BundleKey(p.target)] = content
		stable := secret.Annotations[stableAnnotation]
		switch kept, ok := secret.Data[updater.BundleKey(stable)]; {
		case targetPassed || stable == p.target:
			p.stable = p.target
		case ok:
			p.stable, data[updater.BundleKey(stable)] = stable, kept
		}
		secret.Data = data
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, stableAnnotation, p.stable)
		return nil
	})
	return err
}

func (d *delivery) deployDaemonSet(ctx context.Context, p *pool, current *appsv1.DaemonSet) error {
	wanted := updater.DaemonSet(p.Pool.Pool)
	if current == nil {
		return d.workload.Create(ctx, wanted)
	}
	// What admission changes, such as an image's registry, is not fought over. Only a new wish is written.
	if wanted.Spec.Template.Annotations[updater.SpecAnnotation] == current.Spec.Template.Annotations[updater.SpecAnnotation] {
		return nil
	}
	current.Spec = wanted.Spec
	return d.workload.Update(ctx, current)
}

// remove takes out all that was deployed. The nodes keep their logins, since their pods still need them.
func (d *delivery) remove(ctx context.Context) error {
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

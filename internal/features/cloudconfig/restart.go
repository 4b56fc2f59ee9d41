package cloudconfig

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// consumer is a Deployment, a DaemonSet or a StatefulSet.
type consumer struct {
	kind     string
	object   client.Object
	template *corev1.PodTemplateSpec
}

// restart makes the restarts that are due for these Secrets, which hold the current config.
func (w *workload) restart(ctx context.Context, current []string, enabled bool) (first error) {
	due := map[string][]string{}
	for _, id := range current {
		if namespace := objectKey(id).Namespace; w.store.Deliveries[id].Restart != "" {
			due[namespace] = append(due[namespace], id)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(due)) {
		if enabled {
			if err := w.restartIn(ctx, namespace, due[namespace]); err != nil {
				first = cmp.Or(first, err)
				continue
			}
		}
		for _, done := range due[namespace] {
			w.store.Deliveries[done] = delivery{Keys: w.store.Deliveries[done].Keys}
		}
	}
	return first
}

// restartIn patches each consumer once, however many of the Secrets it uses. The patch is its own record,
// so running this again after a crash restarts only those that were missed.
func (w *workload) restartIn(ctx context.Context, namespace string, ids []string) (first error) {
	consumers, err := w.listConsumers(ctx, namespace)
	if err != nil {
		return err
	}
	for _, c := range consumers {
		had := strings.Split(c.template.Annotations[v1alpha1.CloudConfigRestartAnnotation], ",")
		var needs []string
		for _, id := range ids {
			if d := w.store.Deliveries[id]; usesSecret(&c.template.Spec, objectKey(id).Name, d.Keys) {
				needs = append(needs, d.Restart)
			}
		}
		if !slices.ContainsFunc(needs, func(restart string) bool { return !slices.Contains(had, restart) }) {
			continue
		}
		patch := client.MergeFrom(c.object.DeepCopyObject().(client.Object))
		metav1.SetMetaDataAnnotation(&c.template.ObjectMeta, v1alpha1.CloudConfigRestartAnnotation, strings.Join(needs, ","))
		if err := w.client.Patch(ctx, c.object, patch); err != nil {
			first = cmp.Or(first, client.IgnoreNotFound(err))
			continue
		}
		w.store.pass.Event(w.store.pass.Cluster, corev1.EventTypeNormal, "CloudConfigRestart", "Restart",
			fmt.Sprintf("Restarted %s %s/%.253s in the workload cluster, because its cloud config changed.", c.kind, namespace, c.object.GetName()))
	}
	return first
}

func (w *workload) listConsumers(ctx context.Context, namespace string) ([]consumer, error) {
	var (
		deployments  appsv1.DeploymentList
		daemonSets   appsv1.DaemonSetList
		statefulSets appsv1.StatefulSetList
		consumers    []consumer
	)
	for _, list := range []client.ObjectList{&deployments, &daemonSets, &statefulSets} {
		if err := w.client.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
	}
	for i := range deployments.Items {
		consumers = append(consumers, consumer{"Deployment", &deployments.Items[i], &deployments.Items[i].Spec.Template})
	}
	for i := range daemonSets.Items {
		consumers = append(consumers, consumer{"DaemonSet", &daemonSets.Items[i], &daemonSets.Items[i].Spec.Template})
	}
	for i := range statefulSets.Items {
		consumers = append(consumers, consumer{"StatefulSet", &statefulSets.Items[i], &statefulSets.Items[i].Spec.Template})
	}
	return consumers, nil
}

// usesSecret reports whether a pod reads any of these keys of the Secret.
func usesSecret(pod *corev1.PodSpec, secret string, keys []string) bool {
	mounts := func(secretName string, items []corev1.KeyToPath) bool {
		return secretName == secret &&
			(len(items) == 0 || slices.ContainsFunc(items, func(item corev1.KeyToPath) bool { return slices.Contains(keys, item.Key) }))
	}
	projects := func(p corev1.VolumeProjection) bool { return p.Secret != nil && mounts(p.Secret.Name, p.Secret.Items) }
	readsKey := func(v corev1.EnvVar) bool {
		return v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil &&
			v.ValueFrom.SecretKeyRef.Name == secret && slices.Contains(keys, v.ValueFrom.SecretKeyRef.Key)
	}
	readsAll := func(from corev1.EnvFromSource) bool { return from.SecretRef != nil && from.SecretRef.Name == secret }

	return slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool {
		return v.Secret != nil && mounts(v.Secret.SecretName, v.Secret.Items) || v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, projects)
	}) || slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Env, readsKey) || slices.ContainsFunc(c.EnvFrom, readsAll)
	})
}

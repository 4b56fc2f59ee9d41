package doctor

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/defaults"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// installation is one ExtensionConfig of Latchkey's, and what serves it.
type installation struct {
	config *runtimev1.ExtensionConfig
	// deployment is nil if it was not found.
	deployment *appsv1.Deployment
	// namespaces are those of its --namespace. None means all.
	namespaces []string
}

func (i *installation) String() string { return "ExtensionConfig " + i.config.Name }

func (i *installation) has(handler string) bool {
	return slices.ContainsFunc(i.config.Status.Handlers, func(h runtimev1.ExtensionHandler) bool { return h.Name == handler })
}

func (i *installation) watches(namespace string) bool {
	return len(i.namespaces) == 0 || slices.Contains(i.namespaces, namespace)
}

func (i *installation) selects(namespace labels.Set) bool {
	selector, err := metav1.LabelSelectorAsSelector(i.config.Spec.NamespaceSelector)
	return err == nil && selector.Matches(namespace)
}

// checkInstallations returns the installations by the names of their ExtensionConfigs.
func (d *doctor) checkInstallations(ctx context.Context, f *fleet) map[string]*installation {
	called := sets.New[string]()
	for i := range f.classes {
		if patch := cluster.PatchOf(&f.classes[i]); patch != nil {
			called.Insert(extensionOf(patch.External.GeneratePatchesExtension))
		}
	}
	var all []*installation
	byName := map[string]*installation{}
	for at := range f.configs {
		i := &installation{config: &f.configs[at]}
		name := i.config.Name
		if !called.Has(name) && !strings.Contains(name, v1alpha1.ExtensionName) &&
			(!i.has(v1alpha1.GeneratePatchesHandler+"."+name) || !i.has(v1alpha1.AfterClusterUpgradeHandler+"."+name)) {
			continue
		}
		d.checkDiscovery(i)
		d.checkDeployment(ctx, i)
		d.checkCertificate(ctx, i)
		d.checkScope(f, i, all)
		all, byName[name] = append(all, i), i
	}
	if len(all) == 0 {
		d.report(Failed, "Latchkey", "No ExtensionConfig registers it with Cluster API. Install it.")
	}
	return byName
}

func (d *doctor) checkDiscovery(i *installation) {
	discovered := meta.FindStatusCondition(i.config.Status.Conditions, runtimev1.ExtensionConfigDiscoveredCondition)
	switch {
	case metav1.HasAnnotation(i.config.ObjectMeta, clusterv1.PausedAnnotation):
		d.report(Failed, i.String(), "It is paused, so Cluster API follows no change to it or to its CA. Remove its annotation %s.", clusterv1.PausedAnnotation)
	case discovered == nil || discovered.ObservedGeneration != i.config.Generation:
		d.report(Failed, i.String(), "Cluster API has not discovered it yet. If that lasts, read the log of capi-controller-manager.")
	case discovered.Status != metav1.ConditionTrue:
		d.report(Failed, i.String(), "Cluster API cannot discover it. Check its pods, its certificate and any NetworkPolicy. %s", discovered.Message)
	default:
		d.report(Passed, i.String(), "Cluster API has discovered its %d handlers.", len(i.config.Status.Handlers))
	}
	if found, err := defaults.Of(i.config.Spec.Settings); len(found) > 0 || err != nil {
		d.report(Failed, i.String(), "Its settings hold a default, which stops every Cluster. Move it to the settings of the class's patch.")
	}
}

// checkDeployment is needed because Discovered stays true after the last pod has gone.
func (d *doctor) checkDeployment(ctx context.Context, i *installation) {
	ref := i.config.Spec.ClientConfig.Service
	if !ref.IsDefined() {
		d.report(Unchecked, i.String(), "It has a URL and no Service, so its pods, its certificate and its --namespace cannot be found.")
		return
	}
	key := client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}
	service, deployments := &corev1.Service{}, &appsv1.DeploymentList{}
	err := d.client.Get(ctx, key, service)
	if apierrors.IsNotFound(err) {
		d.report(Failed, i.String(), "Its Service %s does not exist. Correct the namespace and the name in spec.clientConfig.service, or install Latchkey there.", key)
		return
	}
	if err == nil {
		err = d.client.List(ctx, deployments, client.InNamespace(key.Namespace))
	}
	if err != nil {
		d.unread("Service "+key.String(), err)
		return
	}
	at := slices.IndexFunc(deployments.Items, func(candidate appsv1.Deployment) bool {
		return len(service.Spec.Selector) > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(candidate.Spec.Template.Labels))
	})
	if at < 0 {
		d.report(Failed, "Service "+key.String(), "It selects the pods of no Deployment. Install Latchkey again.")
		return
	}
	i.deployment = &deployments.Items[at]
	i.namespaces = watchedBy(i.deployment)
	subject := "Deployment " + client.ObjectKeyFromObject(i.deployment).String()
	if available := i.deployment.Status.AvailableReplicas; available == 0 {
		d.report(Failed, subject, "No replica is available. To see why, run: kubectl -n %s describe pods", key.Namespace)
	} else {
		d.report(Passed, subject, "%d of %d replicas are available.", available, i.deployment.Status.Replicas)
	}
}

func watchedBy(deployment *appsv1.Deployment) []string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	namespaces := flags.StringSlice("namespace", nil, "")
	for _, c := range deployment.Spec.Template.Spec.Containers {
		if words := slices.Concat(c.Command, c.Args); slices.Contains(words, "serve") {
			// With flags that cannot be parsed there is no replica, which is reported.
			_ = flags.Parse(words)
		}
	}
	return slices.DeleteFunc(*namespaces, func(namespace string) bool { return namespace == "" })
}

// checkScope compares the installation's two lists of namespaces, and compares it with the earlier installations.
func (d *doctor) checkScope(f *fleet, i *installation, earlier []*installation) {
	if i.deployment == nil {
		return
	}
	unseen := slices.DeleteFunc(sets.List(f.inUse), func(namespace string) bool { return !i.selects(f.namespaceLabels[namespace]) || i.watches(namespace) })
	if len(unseen) > 0 {
		d.report(Failed, i.String(), "Its namespaceSelector selects %s, which its --namespace lacks, so it holds every Cluster there. Make the two agree.", problem.List(unseen))
	}
	for _, other := range earlier {
		if other.deployment == nil || other.deployment.UID == i.deployment.UID {
			continue
		}
		// Two installations may share a namespace that has only classes and sources.
		both := slices.DeleteFunc(sets.List(f.inUse), func(namespace string) bool { return !i.watches(namespace) || !other.watches(namespace) })
		switch {
		case len(both) > 0:
			d.report(Failed, i.String(), "It and %s both write to the Clusters in %s. Give each installation namespaces of its own.", other, problem.List(both))
		case len(i.namespaces) == 0 || len(other.namespaces) == 0:
			d.report(Failed, i.String(), "It is installed beside %s, and one of them serves all namespaces. Give each installation namespaces of its own.", other)
		}
	}
}

package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

const runAdopt = `Run "latchkey adopt" on the class`

func extensionOf(handler string) string {
	_, name, _ := strings.Cut(handler, ".")
	return name
}

// classCheck is the check of one class that has Latchkey's patch, and of its Clusters.
type classCheck struct {
	*doctor
	subject  string
	class    *clusterv1.ClusterClass
	patch    *clusterv1.ClusterClassPatch
	clusters []*clusterv1.Cluster
}

func (d *doctor) checkClasses(ctx context.Context, f *fleet, installations map[string]*installation) {
	var others []string
	for i := range f.classes {
		class := &f.classes[i]
		key := client.ObjectKeyFromObject(class)
		c := classCheck{doctor: d, subject: "ClusterClass " + key.String(), class: class, patch: cluster.PatchOf(class), clusters: f.clusters[key]}
		if c.patch == nil {
			others = append(others, key.String())
			continue
		}
		served := installations[extensionOf(c.patch.External.GeneratePatchesExtension)]
		var sources sets.Set[string]
		d.passIfQuiet(c.subject, "Latchkey's patch is last, and the readiness gates are there.", func() {
			c.checkPatch(served)
			c.checkGates()
			sources = c.checkVariables(ctx)
		})
		if served != nil {
			d.passIfQuiet(c.subject, "Its namespaces are served.", func() { c.checkNamespaces(f, served, sources) })
		}
	}
	if len(others) > 0 {
		d.report(Unchecked, "ClusterClass "+problem.List(others), `Without Latchkey's patch. "latchkey adopt" adds it.`)
	}
}

func (c classCheck) fail(format string, args ...any) { c.report(Failed, c.subject, format, args...) }

func (c classCheck) checkPatch(served *installation) {
	if last := &c.class.Spec.Patches[len(c.class.Spec.Patches)-1]; last != c.patch {
		c.fail("Latchkey's patch is not last, so the patch %q can undo it. %s.", last.Name, runAdopt)
	}
	external := c.patch.External
	if served == nil {
		c.fail("It calls the ExtensionConfig %q, which does not exist. Install Latchkey under that name, or end the handlers' names with the one that it has.", extensionOf(external.GeneratePatchesExtension))
		return
	}
	for _, handler := range []struct{ field, name, v1 string }{
		{"discoverVariablesExtension", external.DiscoverVariablesExtension, v1alpha1.DiscoverVariablesHandler},
		{"generatePatchesExtension", external.GeneratePatchesExtension, v1alpha1.GeneratePatchesHandler},
		{"validateTopologyExtension", external.ValidateTopologyExtension, v1alpha1.ValidateTopologyHandler},
	} {
		switch want := cluster.HandlerName(handler.v1, cluster.VersionOf(c.patch)) + "." + served.config.Name; {
		case handler.name != want:
			c.fail("Its patch has %q in %s. Set that to %s.", handler.name, handler.field, want)
		case len(served.config.Status.Handlers) > 0 && !served.has(want):
			c.fail("It calls %s, which %s does not have. Correct the name, or upgrade Latchkey.", want, served)
		}
	}
}

func (c classCheck) checkGates() {
	var classes, pools []string
	for i := range c.class.Spec.Workers.MachineDeployments {
		if md := &c.class.Spec.Workers.MachineDeployments[i]; !proof.Gated(md.ReadinessGates) {
			classes = append(classes, md.Class)
		}
	}
	for _, object := range c.clusters {
		for i := range object.Spec.Topology.Workers.MachineDeployments {
			if md := &object.Spec.Topology.Workers.MachineDeployments[i]; md.ReadinessGates != nil && !proof.Gated(md.ReadinessGates) {
				pools = append(pools, md.Name+" of Cluster "+client.ObjectKeyFromObject(object).String())
			}
		}
	}
	if len(classes) > 0 {
		c.fail("These worker classes lack the readiness gate %s, so a rollout will not stop at a node that cannot pull: %s. %s.",
			v1alpha1.RegistryPullVerifiedCondition, problem.List(classes), runAdopt)
	}
	if len(pools) > 0 {
		c.fail("These pools replace the class's readinessGates with their own: %s. Add %s to those.", problem.List(pools), v1alpha1.RegistryPullVerifiedCondition)
	}
}

// checkVariables lays each Cluster's values over the defaults, and returns the namespaces of the sources that they name.
func (c classCheck) checkVariables(ctx context.Context) sets.Set[string] {
	sources := sets.New[string]()
	if _, err := cluster.DefaultsOf(c.class); err != nil {
		c.fail("All of its Clusters are stopped: %v.", err)
		return sources
	}
	stopped := map[string][]string{}
	for _, object := range c.clusters {
		declared, err := cluster.Declared(ctx, classReader{c.client, c.class}, object, cluster.AnyVariable)
		if err != nil {
			stopped[err.Error()] = append(stopped[err.Error()], client.ObjectKeyFromObject(object).String())
		}
		if declared != nil {
			for _, ref := range registry.AllSources(declared) {
				sources.Insert(ref.Namespace)
			}
		}
	}
	for _, cause := range slices.Sorted(maps.Keys(stopped)) {
		c.fail("These Clusters are stopped: %s. %s", problem.List(stopped[cause]), cause)
	}
	return sources
}

func (c classCheck) checkNamespaces(f *fleet, served *installation, sources sets.Set[string]) {
	// Cluster API matches the selector against the class's namespace for its variables, and against a Cluster's for all else.
	called := sets.New(c.class.Namespace)
	for _, object := range c.clusters {
		called.Insert(object.Namespace)
	}
	if left := slices.DeleteFunc(sets.List(called), func(namespace string) bool { return served.selects(f.namespaceLabels[namespace]) }); len(left) > 0 {
		c.fail("The namespaceSelector of %s leaves out %s, where the class or its Clusters are. Select them, or add them to the chart's value namespaces.", served, problem.List(left))
	}
	if served.deployment == nil {
		c.report(Unchecked, c.subject, "Latchkey's pods may not watch its namespaces. That cannot be told without the Deployment of %s.", served)
	} else if left := slices.DeleteFunc(sets.List(called.Union(sources)), served.watches); len(left) > 0 {
		c.fail("The --namespace of Deployment %s leaves out %s, where the class, its Clusters or their sources are. Add them there, or to the chart's value namespaces.",
			client.ObjectKeyFromObject(served.deployment), problem.List(left))
	}
}

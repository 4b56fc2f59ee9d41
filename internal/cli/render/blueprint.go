package render

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/exp/topology/scope"
	conversionutil "sigs.k8s.io/cluster-api/util/conversion"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
)

// blueprint gathers the class's templates. Like Cluster API, it needs those of unused worker classes too.
func (r *Result) blueprint(ctx context.Context, class *manifest.Object) (*scope.ClusterBlueprint, error) {
	var first error
	get := func(ref clusterv1.ClusterClassTemplateReference) *unstructured.Unstructured {
		template, err := r.template(ctx, class, ref)
		if first == nil {
			first = err
		}
		return template
	}

	spec := &r.Class.Spec
	b := &scope.ClusterBlueprint{
		Topology:                      r.Cluster.Spec.Topology,
		ClusterClass:                  r.Class,
		InfrastructureClusterTemplate: get(spec.Infrastructure.TemplateRef),
		ControlPlane:                  &scope.ControlPlaneBlueprint{Template: get(spec.ControlPlane.TemplateRef), HealthCheck: spec.ControlPlane.HealthCheck},
		MachineDeployments:            map[string]*scope.MachineDeploymentBlueprint{},
		MachinePools:                  map[string]*scope.MachinePoolBlueprint{},
	}
	if b.HasControlPlaneInfrastructureMachine() {
		b.ControlPlane.InfrastructureMachineTemplate = get(spec.ControlPlane.MachineInfrastructure.TemplateRef)
	}
	for i := range spec.Workers.MachineDeployments {
		md := &spec.Workers.MachineDeployments[i]
		b.MachineDeployments[md.Class] = &scope.MachineDeploymentBlueprint{
			Metadata:                      *md.Metadata.DeepCopy(),
			InfrastructureMachineTemplate: get(md.Infrastructure.TemplateRef),
			BootstrapTemplate:             get(md.Bootstrap.TemplateRef),
			HealthCheck:                   md.HealthCheck,
		}
	}
	for i := range spec.Workers.MachinePools {
		mp := &spec.Workers.MachinePools[i]
		b.MachinePools[mp.Class] = &scope.MachinePoolBlueprint{
			Metadata:                          *mp.Metadata.DeepCopy(),
			InfrastructureMachinePoolTemplate: get(mp.Infrastructure.TemplateRef),
			BootstrapTemplate:                 get(mp.Bootstrap.TemplateRef),
		}
	}
	return b, first
}

// template returns a copy at the version that the class refers to, which is the one its patches are written for.
func (r *Result) template(ctx context.Context, class *manifest.Object, ref clusterv1.ClusterClassTemplateReference) (*unstructured.Unstructured, error) {
	set, kind := r.input.set, ref.GroupVersionKind()
	o, err := set.Find(kind.GroupKind(), r.Class.Namespace, ref.Name)
	if err != nil {
		return nil, err
	}
	if o == nil {
		return nil, fmt.Errorf("%s: its template %s %s is not in the input%s", class, ref.Kind, ref.Name, set.Missing(kind.GroupKind(), ref.Name))
	}
	if _, ok, err := unstructured.NestedMap(o.Object, "spec", "template"); !ok || err != nil {
		return nil, fmt.Errorf("%s has no spec.template. Check its indentation, or write \"template: {spec: {}}\" for an empty one", o)
	}
	template, err := Convert(ctx, &o.Unstructured, kind.Version)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o, err)
	}
	if template == nil {
		return nil, fmt.Errorf("%s has the apiVersion %s, but the class refers to it as %s, and only its provider can convert it. Make the two agree, or save it with \"kubectl get %s.%s.%s %s -o yaml\"",
			o, o.GetAPIVersion(), ref.APIVersion, strings.ToLower(ref.Kind), kind.Version, kind.Group, ref.Name)
	}
	template.SetNamespace(r.Class.Namespace)
	delete(template.Object, "status")
	unstructured.RemoveNestedField(template.Object, "metadata", "annotations", conversionutil.DataAnnotation)
	dropNulls(template.Object)
	r.store.serve(kind.GroupKind(), kind.Version)
	return template, nil
}

// dropNulls does what an API server does to a field such as "files:" with nothing under it.
func dropNulls(value any) {
	switch v := value.(type) {
	case map[string]any:
		for key, child := range v {
			if child == nil {
				delete(v, key)
			}
			dropNulls(child)
		}
	case []any:
		for _, child := range v {
			dropNulls(child)
		}
	}
}

package inventory

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// loader gives a view the providers' objects.
type loader struct {
	reader  client.Reader
	cluster *clusterv1.Cluster
	class   *clusterv1.ClusterClass
	inspect topology.Inspector
}

func (l *loader) load(ctx context.Context, c *topology.Cluster) (err error) {
	if c.Infrastructure, err = l.objectOrKind(ctx, l.cluster.Spec.InfrastructureRef, l.class.Spec.Infrastructure.TemplateRef); err != nil {
		return err
	}
	if c.ControlPlane, err = l.objectOrKind(ctx, l.cluster.Spec.ControlPlaneRef, l.class.Spec.ControlPlane.TemplateRef); err != nil {
		return err
	}
	if !l.class.Spec.ControlPlane.MachineInfrastructure.TemplateRef.IsDefined() {
		c.Pools = slices.DeleteFunc(c.Pools, func(p *topology.Pool) bool { return p.Kind == topology.ControlPlane })
	} else if p := c.Pool(topology.ControlPlane, topology.ControlPlaneName); c.ControlPlane.Exists() {
		p.Version = c.ControlPlane.Get("version").String()
		if err := p.SetTemplates(nil, c.ControlPlane, l.inspect); err != nil {
			return err
		}
	}
	if err := l.loadMachineDeployments(ctx, c); err != nil {
		return err
	}
	return l.loadMachinePools(ctx, c)
}

func (l *loader) loadMachineDeployments(ctx context.Context, c *topology.Cluster) error {
	if len(l.cluster.Spec.Topology.Workers.MachineDeployments) == 0 {
		return nil
	}
	list := &clusterv1.MachineDeploymentList{}
	if err := List(ctx, l.reader, l.cluster, list); err != nil {
		return err
	}
	for i := range list.Items {
		md := &list.Items[i]
		if p := PoolOf(c, md.Labels); p != nil && md.DeletionTimestamp.IsZero() {
			if err := l.loadPool(ctx, p, &md.Spec.Template.Spec); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) loadMachinePools(ctx context.Context, c *topology.Cluster) error {
	if len(l.cluster.Spec.Topology.Workers.MachinePools) == 0 {
		return nil
	}
	list := &clusterv1.MachinePoolList{}
	if err := List(ctx, l.reader, l.cluster, list); err != nil {
		return err
	}
	for i := range list.Items {
		mp := &list.Items[i]
		p := PoolOf(c, mp.Labels)
		if p == nil || !mp.DeletionTimestamp.IsZero() {
			continue
		}
		// A MachinePool refers to objects, which do not inherit their templates' own annotations.
		templates, err := l.machinePoolTemplates(ctx, p.Name)
		if err != nil {
			return err
		}
		if err := l.loadPool(ctx, p, &mp.Spec.Template.Spec, templates...); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) machinePoolTemplates(ctx context.Context, pool string) ([]*topology.Object, error) {
	declared := l.cluster.Spec.Topology.Workers.MachinePools
	className := declared[slices.IndexFunc(declared, func(mp clusterv1.MachinePoolTopology) bool { return mp.Name == pool })].Class

	var templates []*topology.Object
	for i := range l.class.Spec.Workers.MachinePools {
		class := &l.class.Spec.Workers.MachinePools[i]
		if class.Class != className {
			continue
		}
		for _, ref := range []clusterv1.ClusterClassTemplateReference{class.Infrastructure.TemplateRef, class.Bootstrap.TemplateRef} {
			template, err := view(external.Get(ctx, l.reader, ref.ToObjectReference(l.class.Namespace)))
			if err != nil {
				return nil, err
			}
			templates = append(templates, template)
		}
	}
	return templates, nil
}

func (l *loader) loadPool(ctx context.Context, p *topology.Pool, spec *clusterv1.MachineSpec, further ...*topology.Object) error {
	machine, err := Object(ctx, l.reader, l.cluster.Namespace, spec.InfrastructureRef)
	if err != nil {
		return err
	}
	bootstrap, err := Object(ctx, l.reader, l.cluster.Namespace, spec.Bootstrap.ConfigRef)
	if err != nil {
		return err
	}
	p.Version = spec.Version
	return problem.Wrap(v1alpha1.TopologyInvalidReason, p.SetTemplates(machine, bootstrap, l.inspect, further...))
}

func (l *loader) objectOrKind(ctx context.Context, ref clusterv1.ContractVersionedObjectReference, template clusterv1.ClusterClassTemplateReference) (*topology.Object, error) {
	if !ref.IsDefined() {
		return &topology.Object{APIVersion: template.APIVersion, Kind: strings.TrimSuffix(template.Kind, clusterv1.TemplateSuffix)}, nil
	}
	return Object(ctx, l.reader, l.cluster.Namespace, ref)
}

// Object reads a provider's object, at the API version that Cluster API uses for it.
func Object(ctx context.Context, reader client.Reader, namespace string, ref clusterv1.ContractVersionedObjectReference) (*topology.Object, error) {
	return view(external.GetObjectFromContractVersionedRef(ctx, compactReader{reader}, ref, namespace))
}

func view(object *unstructured.Unstructured, err error) (*topology.Object, error) {
	if err != nil {
		return nil, err
	}
	raw, err := jsonOf(object)
	if err != nil {
		return nil, fmt.Errorf("encoding %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return topology.NewObject(raw), nil
}

// List lists the objects of one kind that belong to the Cluster.
func List(ctx context.Context, reader client.Reader, cluster *clusterv1.Cluster, list client.ObjectList) error {
	err := reader.List(ctx, list, client.InNamespace(cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name})
	if err != nil {
		return fmt.Errorf("listing the objects of Cluster %s/%s: %w", cluster.Namespace, cluster.Name, err)
	}
	return nil
}

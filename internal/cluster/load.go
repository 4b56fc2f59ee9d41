package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// Clouds is what the platforms can tell from the providers' objects.
type Clouds interface {
	Inspect(machine *topology.Object) topology.Traits
	// Direct lists the cloud's own addresses that nodes reach without a proxy.
	Direct(c *topology.Cluster) []string
	// Identity returns the cloud identity that the pool's variables name, or nil.
	Identity(c *topology.Cluster, p *topology.Pool) topology.Identity
}

// Load returns the view of a Cluster with its providers' objects. A fault in one pool's templates is that
// pool's Problem, and no error. A pool whose objects have not been created has no OS, no Provider and no templates.
//
// A Cluster that does not use Latchkey gets a view with nothing in it. Only its class is read.
func Load(ctx context.Context, reader client.Reader, object *clusterv1.Cluster, clouds Clouds) (*View, error) {
	c, class, err := declared(ctx, reader, object, AnyVariable)
	if c == nil || err != nil {
		return &View{Cluster: object}, err
	}
	if !class.Spec.ControlPlane.MachineInfrastructure.TemplateRef.IsDefined() {
		c.Pools = slices.DeleteFunc(c.Pools, func(p *topology.Pool) bool { return p.Kind == topology.ControlPlane })
	}
	v, err := LoadMachines(ctx, reader, object, c)
	if err != nil {
		return v, err
	}
	v.Class = class
	l := &loader{View: v, reader: reader, clouds: clouds}
	for _, load := range []func(context.Context) error{l.loadInfrastructure, l.loadControlPlane, l.loadMachineDeployments, l.loadMachinePools} {
		if err := load(ctx); err != nil {
			return v, err
		}
	}
	for _, p := range c.Pools {
		p.Identity = clouds.Identity(c, p)
	}
	return v, nil
}

// LoadMachines returns a view with the Machines and no provider's object. The topology is from Declared, and may be nil.
func LoadMachines(ctx context.Context, reader client.Reader, object *clusterv1.Cluster, c *topology.Cluster) (*View, error) {
	v := &View{Cluster: object, Topology: c}
	if c != nil {
		v.External = &Pool{Pool: c.ExternalWindows()}
		for _, p := range c.Pools {
			v.Pools = append(v.Pools, &Pool{Pool: p, Replicas: 1})
		}
	}
	machines := &clusterv1.MachineList{}
	if err := list(ctx, reader, object, machines); err != nil {
		return v, err
	}
	for i := range machines.Items {
		v.Machines = append(v.Machines, Machine{Machine: &machines.Items[i], Pool: v.poolOf(machines.Items[i].Labels)})
	}
	slices.SortFunc(v.Machines, func(a, b Machine) int { return strings.Compare(a.Name, b.Name) })
	return v, nil
}

type loader struct {
	*View
	reader client.Reader
	clouds Clouds
}

func (l *loader) loadInfrastructure(ctx context.Context) error {
	c, spec := l.Topology, &l.Cluster.Spec
	if err := Fill(ctx, l.reader, l.Cluster.Namespace, spec.InfrastructureRef, c.Infrastructure); err != nil {
		return err
	}
	own := []string{".svc", "." + cmp.Or(spec.ClusterNetwork.ServiceDomain, "cluster.local"), strings.ToLower(spec.ControlPlaneEndpoint.Host)}
	c.Direct = slices.Compact(slices.Sorted(slices.Values(slices.Concat(own, c.CIDRs, l.clouds.Direct(c)))))
	for _, p := range c.Pools {
		p.Direct = c.Direct
	}
	return nil
}

func (l *loader) loadControlPlane(ctx context.Context) error {
	controlPlane := l.Topology.ControlPlane
	if err := Fill(ctx, l.reader, l.Cluster.Namespace, l.Cluster.Spec.ControlPlaneRef, controlPlane); err != nil {
		return err
	}
	l.External.Pool = l.Topology.ExternalWindows()
	p := l.poolOf(map[string]string{clusterv1.MachineControlPlaneLabel: ""})
	if p == nil || !controlPlane.Exists() {
		return nil
	}
	p.Version = controlPlane.Get("version").String()
	if replicas, err := strconv.Atoi(controlPlane.Get("replicas").String()); err == nil {
		p.Replicas = replicas
	}
	return p.SetTemplates(nil, controlPlane, l.clouds.Inspect)
}

func (l *loader) loadMachineDeployments(ctx context.Context) error {
	deployments := &clusterv1.MachineDeploymentList{}
	err := list(ctx, l.reader, l.Cluster, deployments)
	for i := 0; i < len(deployments.Items) && err == nil; i++ {
		md := &deployments.Items[i]
		if p := l.poolOf(md.Labels); p != nil && md.DeletionTimestamp.IsZero() {
			p.Deployment, p.Replicas = md, int(ptr.Deref(md.Spec.Replicas, 1))
			err = p.keepProblem(l.loadTemplates(ctx, p, &md.Spec.Template.Spec))
		}
	}
	return err
}

func (l *loader) loadMachinePools(ctx context.Context) error {
	machinePools := &clusterv1.MachinePoolList{}
	err := list(ctx, l.reader, l.Cluster, machinePools)
	for i := 0; i < len(machinePools.Items) && err == nil; i++ {
		mp := &machinePools.Items[i]
		if p := l.poolOf(mp.Labels); p != nil && mp.DeletionTimestamp.IsZero() {
			p.MachinePool, p.Replicas = mp, int(ptr.Deref(mp.Spec.Replicas, 1))
			err = p.keepProblem(l.loadTemplates(ctx, p, &mp.Spec.Template.Spec))
		}
	}
	return err
}

// keepProblem returns the error unless it concerns this pool alone.
func (p *Pool) keepProblem(err error) error {
	if problem.As(err) == nil {
		return err
	}
	p.Problem, p.OS, p.Provider, p.Machine, p.Bootstrap = err, "", "", nil, nil
	return nil
}

func (l *loader) loadTemplates(ctx context.Context, p *Pool, spec *clusterv1.MachineSpec) error {
	p.Version = spec.Version
	machine, bootstrap := &topology.Object{}, &topology.Object{}
	further, err := l.machinePoolTemplates(ctx, p)
	if err := cmp.Or(err,
		Fill(ctx, l.reader, l.Cluster.Namespace, spec.InfrastructureRef, machine),
		Fill(ctx, l.reader, l.Cluster.Namespace, spec.Bootstrap.ConfigRef, bootstrap),
	); err != nil {
		return err
	}
	return problem.Wrap(v1alpha1.TopologyInvalidReason, p.SetTemplates(machine, bootstrap, l.clouds.Inspect, further...))
}

// machinePoolTemplates reads the class's templates, because a MachinePool refers to objects, which do not
// inherit their templates' own annotations.
func (l *loader) machinePoolTemplates(ctx context.Context, p *Pool) ([]*topology.Object, error) {
	if p.Kind != topology.MachinePool {
		return nil, nil
	}
	declared := l.Cluster.Spec.Topology.Workers.MachinePools
	className := declared[slices.IndexFunc(declared, func(mp clusterv1.MachinePoolTopology) bool { return mp.Name == p.Name })].Class
	var templates []*topology.Object
	for i := range l.Class.Spec.Workers.MachinePools {
		class := &l.Class.Spec.Workers.MachinePools[i]
		if class.Class != className {
			continue
		}
		for _, ref := range []clusterv1.ClusterClassTemplateReference{class.Infrastructure.TemplateRef, class.Bootstrap.TemplateRef} {
			read, err := external.Get(ctx, l.reader, ref.ToObjectReference(l.Class.Namespace))
			if err != nil {
				return nil, readFailed(err, ref.Kind, client.ObjectKey{Namespace: l.Class.Namespace, Name: ref.Name})
			}
			templates = append(templates, &topology.Object{})
			if err := fillFrom(read, templates[len(templates)-1]); err != nil {
				return nil, err
			}
		}
	}
	return templates, nil
}

// Fill reads a provider's object, at the API version that Cluster API uses for it. It leaves into as it is
// if the reference is not set yet.
func Fill(ctx context.Context, reader client.Reader, namespace string, ref clusterv1.ContractVersionedObjectReference, into *topology.Object) error {
	if !ref.IsDefined() {
		return nil
	}
	read, err := external.GetObjectFromContractVersionedRef(ctx, reader, ref, namespace)
	if err != nil {
		return readFailed(err, ref.Kind, client.ObjectKey{Namespace: namespace, Name: ref.Name})
	}
	return fillFrom(read, into)
}

func fillFrom(read *unstructured.Unstructured, into *topology.Object) error {
	raw, err := read.MarshalJSON()
	if err != nil {
		return fmt.Errorf("encoding %s %s: %w", read.GetKind(), read.GetName(), err)
	}
	*into = *topology.NewObject(raw)
	return nil
}

// list lists the objects of one kind that belong to the Cluster. They are the cache's own.
func list(ctx context.Context, reader client.Reader, object *clusterv1.Cluster, into client.ObjectList) error {
	err := reader.List(ctx, into, client.InNamespace(object.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: object.Name}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return fmt.Errorf("listing the objects of Cluster %s/%s: %w", object.Namespace, object.Name, err)
	}
	return nil
}

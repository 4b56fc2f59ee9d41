package topology

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
)

// Request is the templates of one call to a topology hook, seen as a Cluster.
type Request struct {
	*Cluster
	items   []runtimehooksv1.GeneratePatchesRequestItem
	objects []*Object
}

// holder gathers the two templates of one pool, which arrive as separate items in any order.
type holder struct {
	kind               PoolKind
	variables          []runtimehooksv1.Variable
	machine, bootstrap *Object
}

// AsksForLatchkey reports whether the request carries any of Latchkey's variables. It reads no template.
func AsksForLatchkey(req *runtimehooksv1.GeneratePatchesRequest) bool {
	ours := func(v runtimehooksv1.Variable) bool { return IsVariable(v.Name) }
	return slices.ContainsFunc(req.Variables, ours) ||
		slices.ContainsFunc(req.Items, func(item runtimehooksv1.GeneratePatchesRequestItem) bool {
			return slices.ContainsFunc(item.Variables, ours)
		})
}

// ReadRequest sorts a request's items into pools. Neither their order nor their UIDs affect the result.
func ReadRequest(req *runtimehooksv1.GeneratePatchesRequest, inspect Inspector) (*Request, error) {
	c, err := readClusterVariables(req.Variables)
	if err != nil {
		return nil, err
	}
	r := &Request{Cluster: c, items: req.Items, objects: make([]*Object, len(req.Items))}

	type holderKey struct{ kind, name string }
	controlPlane := &holder{kind: ControlPlane}
	workers := make(map[holderKey]*holder, len(req.Items)/2)
	for i := range req.Items {
		item := &req.Items[i]
		o, ref := NewObject(item.Object.Raw), &item.HolderReference
		r.objects[i] = o
		switch {
		case ref.Kind == string(MachineDeployment) || ref.Kind == string(MachinePool):
			key := holderKey{ref.Kind, ref.Name}
			if workers[key] == nil {
				workers[key] = &holder{kind: PoolKind(ref.Kind), variables: item.Variables}
			}
			if strings.HasSuffix(ref.FieldPath, ".configRef") {
				workers[key].bootstrap = o
			} else {
				workers[key].machine = o
			}
		case ref.FieldPath == "spec.infrastructureRef":
			c.Infrastructure = o
		case ref.FieldPath == "spec.controlPlaneRef":
			c.ControlPlane, controlPlane.bootstrap, controlPlane.variables = o, o, item.Variables
		default:
			controlPlane.machine = o
		}
	}
	if c.Infrastructure == nil || c.ControlPlane == nil {
		return nil, errors.New("the request lacks the infrastructure cluster's template or the control plane's")
	}

	// Of several faults the same one is reported each time, because the message becomes a condition.
	err = controlPlane.addTo(c, inspect)
	for _, h := range workers {
		if e := h.addTo(c, inspect); e != nil && (err == nil || e.Error() < err.Error()) {
			err = e
		}
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func readClusterVariables(variables []runtimehooksv1.Variable) (*Cluster, error) {
	c := &Cluster{}
	for _, v := range variables {
		if err := c.SetVariable(v.Name, v.Value.Raw); err != nil {
			return nil, err
		}
	}
	cluster := builtin(variables).Get("cluster")
	c.Namespace, c.Name = cluster.Get("namespace").String(), cluster.Get("name").String()
	c.Version = cluster.Get("topology", "version").String()
	for _, cidr := range slices.Concat(cluster.Get("network", "pods").Items(), cluster.Get("network", "services").Items()) {
		c.CIDRs = append(c.CIDRs, cidr.String())
	}
	if c.Name == "" {
		return nil, errors.New("the request lacks the variable builtin.cluster.name")
	}
	return c, nil
}

func builtin(variables []runtimehooksv1.Variable) Value {
	for _, v := range variables {
		if v.Name == runtimehooksv1.BuiltinsName {
			return valueOf(v.Value.Raw)
		}
	}
	return Value{}
}

var builtinPaths = map[PoolKind]struct{ version, name string }{
	ControlPlane:      {version: "controlPlane.version"},
	MachineDeployment: {"machineDeployment.version", "machineDeployment.topologyName"},
	MachinePool:       {"machinePool.version", "machinePool.topologyName"},
}

func (h *holder) addTo(c *Cluster, inspect Inspector) error {
	facts, paths := builtin(h.variables), builtinPaths[h.kind]
	p := &Pool{Kind: h.kind, Name: ControlPlaneName, Version: facts.at(paths.version).String(), Variables: c.Variables}
	if h.kind != ControlPlane {
		p.Name = facts.at(paths.name).String()
	}
	for _, v := range h.variables {
		if err := p.Override(v.Name, v.Value.Raw); err != nil {
			return err
		}
	}
	if h.kind == ControlPlane && h.machine == nil {
		if at := slices.IndexFunc(h.variables, func(v runtimehooksv1.Variable) bool { return IsVariable(v.Name) }); at >= 0 {
			return fmt.Errorf("%s overrides %s, but %s has no machines that it could apply to. Remove the override, and set the variable in spec.topology.variables",
				p, h.variables[at].Name, h.bootstrap)
		}
		return nil
	}
	if p.Name == "" || h.machine == nil || h.bootstrap == nil {
		return fmt.Errorf("the request lacks the topology name or a template of %s", p)
	}
	c.AddPool(p)
	return p.SetTemplates(h.machine, h.bootstrap, inspect)
}

// Patches returns the edits that were made to the request's templates.
func (r *Request) Patches() ([]runtimehooksv1.GeneratePatchesResponseItem, error) {
	var (
		patches []runtimehooksv1.GeneratePatchesResponseItem
		writer  = patchWriter{pointers: map[string]string{}}
	)
	for i, o := range r.objects {
		patch, err := writer.write(o)
		if err != nil {
			return nil, fmt.Errorf("encoding the patch for %s: %w", o, err)
		}
		if patch != nil {
			patches = slices.Grow(patches, len(r.objects)-i)
			patches = append(patches, runtimehooksv1.GeneratePatchesResponseItem{
				UID: r.items[i].UID, PatchType: runtimehooksv1.JSONPatchType, Patch: patch,
			})
		}
	}
	return patches, nil
}

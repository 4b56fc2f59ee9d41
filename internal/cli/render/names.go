package render

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"text/template"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/exp/topology/scope"

	"github.com/capi-latchkey/latchkey/topology"
)

const (
	suffixLetters = "bcdfghjklmnpqrstvwxz2456789"
	suffixLength  = 5

	clusterNaming = "{{ .cluster.name }}-{{ .random }}"
	poolNaming    = "{{ .cluster.name }}-{{ .machineDeployment.topologyName }}-{{ .random }}"
)

// nameObjects gives the generator a current state that holds only names, at the topology's version.
//
// Cluster API would draw names at random, and classes write them into bootstrap files. It keeps the
// names of objects that exist, so this makes a result the same from run to run.
func nameObjects(s *scope.Scope, previous *Result) error {
	cluster, class := s.Current.Cluster, &s.Blueprint.ClusterClass.Spec
	n := &namer{cluster: cluster, previous: previous}

	infrastructure := &cluster.Spec.InfrastructureRef
	infrastructure.Name = cmp.Or(infrastructure.Name, n.name(class.Infrastructure.Naming.Template, "", "infrastructure"))
	controlPlane := &cluster.Spec.ControlPlaneRef
	controlPlane.Name = cmp.Or(controlPlane.Name, n.name(class.ControlPlane.Naming.Template, "", "control-plane"))
	s.Current.ControlPlane = &scope.ControlPlaneState{Object: n.controlPlane(s.Blueprint)}

	s.Current.MachineDeployments = scope.MachineDeploymentsStateMap{}
	for i := range class.Workers.MachineDeployments {
		c := &class.Workers.MachineDeployments[i]
		for _, md := range cluster.Spec.Topology.Workers.MachineDeployments {
			if md.Class == c.Class {
				meta, machine := n.pool(topology.MachineDeployment, md.Name, c.Naming.Template)
				s.Current.MachineDeployments[md.Name] = &scope.MachineDeploymentState{
					Object:                        &clusterv1.MachineDeployment{ObjectMeta: meta, Spec: clusterv1.MachineDeploymentSpec{Template: machine}},
					BootstrapTemplate:             &unstructured.Unstructured{},
					InfrastructureMachineTemplate: &unstructured.Unstructured{},
				}
			}
		}
	}
	s.Current.MachinePools = scope.MachinePoolsStateMap{}
	for i := range class.Workers.MachinePools {
		c := &class.Workers.MachinePools[i]
		for _, mp := range cluster.Spec.Topology.Workers.MachinePools {
			if mp.Class == c.Class {
				meta, machine := n.pool(topology.MachinePool, mp.Name, c.Naming.Template)
				s.Current.MachinePools[mp.Name] = &scope.MachinePoolState{
					Object:                          &clusterv1.MachinePool{ObjectMeta: meta, Spec: clusterv1.MachinePoolSpec{Template: machine}},
					BootstrapObject:                 &unstructured.Unstructured{},
					InfrastructureMachinePoolObject: &unstructured.Unstructured{},
				}
			}
		}
	}
	return n.err
}

type namer struct {
	cluster  *clusterv1.Cluster
	previous *Result
	err      error
}

// name fills a naming template as Cluster API does, with a hash for the random part.
func (n *namer) name(naming, pool, role string) string {
	sum := sha256.Sum256([]byte(strings.Join([]string{n.cluster.Name, pool, role}, "/")))
	suffix := make([]byte, suffixLength)
	for i := range suffix {
		suffix[i] = suffixLetters[int(sum[i])%len(suffixLetters)]
	}
	fallback := clusterNaming
	if pool != "" {
		fallback = poolNaming
	}

	var name strings.Builder
	t, err := template.New("name").Option("missingkey=error").Parse(cmp.Or(naming, fallback))
	if err == nil {
		err = t.Execute(&name, map[string]any{
			"cluster":           map[string]string{"name": n.cluster.Name},
			"machineDeployment": map[string]string{"topologyName": pool},
			"machinePool":       map[string]string{"topologyName": pool},
			"random":            string(suffix),
		})
	}
	if err != nil {
		n.err = fmt.Errorf("the naming template %q: %w", naming, err)
	}
	if name.Len() > validation.DNS1123LabelMaxLength {
		return name.String()[:validation.DNS1123LabelMaxLength-suffixLength] + string(suffix)
	}
	return name.String()
}

func (n *namer) pool(kind topology.PoolKind, name, naming string) (metav1.ObjectMeta, clusterv1.MachineTemplateSpec) {
	meta := metav1.ObjectMeta{Namespace: n.cluster.Namespace, Name: n.name(naming, name, string(kind))}
	spec := clusterv1.MachineSpec{Version: n.cluster.Spec.Topology.Version}
	spec.InfrastructureRef.Name = n.name("", name, string(kind)+"/machine")
	spec.Bootstrap.ConfigRef.Name = n.name("", name, string(kind)+"/bootstrap")
	if old := n.previous.Pool(kind, name); old != nil {
		meta.Name, spec.InfrastructureRef.Name, spec.Bootstrap.ConfigRef.Name = old.Object.GetName(), old.Machine.GetName(), old.Bootstrap.GetName()
	}
	return meta, clusterv1.MachineTemplateSpec{Spec: spec}
}

func (n *namer) controlPlane(b *scope.ClusterBlueprint) *unstructured.Unstructured {
	spec := map[string]any{"version": n.cluster.Spec.Topology.Version}
	if machine := b.ControlPlane.InfrastructureMachineTemplate; machine != nil {
		name := n.name("", "", "control-plane/machine")
		if old := n.previous.Pool(topology.ControlPlane, topology.ControlPlaneName); old != nil {
			name = old.Machine.GetName()
		}
		// Each contract reads the reference at a place of its own.
		ref := map[string]any{
			"apiVersion": machine.GetAPIVersion(), "apiGroup": machine.GroupVersionKind().Group,
			"kind": machine.GetKind(), "namespace": n.cluster.Namespace, "name": name,
		}
		spec["machineTemplate"] = map[string]any{"infrastructureRef": ref, "spec": map[string]any{"infrastructureRef": ref}}
	}
	// With no status it counts as being provisioned, so the generator starts no upgrade.
	o := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	o.SetAPIVersion(b.ControlPlane.Template.GetAPIVersion())
	o.SetKind(strings.TrimSuffix(b.ControlPlane.Template.GetKind(), clusterv1.TemplateSuffix))
	return o
}

// withStatusVersion returns a control plane that has reached its version.
func withStatusVersion(controlPlane *unstructured.Unstructured) *unstructured.Unstructured {
	settled := controlPlane.DeepCopy()
	version, _, _ := unstructured.NestedString(settled.Object, "spec", "version")
	settled.Object["status"] = map[string]any{"version": version}
	return settled
}

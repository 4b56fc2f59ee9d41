package topology

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// PoolKind says what manages a pool's machines.
type PoolKind string

// The kinds of pool.
const (
	ControlPlane      PoolKind = "ControlPlane"
	MachineDeployment PoolKind = "MachineDeployment"
	MachinePool       PoolKind = "MachinePool"
	// External is for nodes that joined without a Machine. It has no templates.
	External PoolKind = "External"
)

// ControlPlaneName is the name of the control plane's pool.
const ControlPlaneName = "control-plane"

// OS is an operating system, spelled as the kubernetes.io/os label spells it.
type OS string

// The operating systems.
const (
	Linux   OS = "linux"
	Windows OS = "windows"
)

// Pool is a group of machines that are built alike.
type Pool struct {
	Kind PoolKind
	// Name is the pool's name in the Cluster's topology.
	Name string
	// Version is the Kubernetes version that the pool is at, which trails the Cluster's during an upgrade.
	Version string
	// Variables are the Cluster's, with the pool's overrides. A variable that is switched off is nil.
	Variables v1alpha1.Variables

	// OS is empty for a live pool whose objects do not exist yet.
	OS OS
	// ManagedBy names the managed Kubernetes service that sets up the pool's nodes without bootstrap data.
	ManagedBy string
	// Provider is empty if Latchkey does not know the bootstrap provider.
	Provider Provider

	// Direct is the Cluster's.
	Direct []string
	// Identity is nil if the pool's variables name none, and in a topology hook.
	Identity Identity

	// Machine is the infrastructure machine template. It is nil for a live control plane.
	Machine *Object
	// Bootstrap is the bootstrap template, or the control plane itself.
	Bootstrap *Bootstrap
}

// Traits is what a platform can tell from a machine template. The zero value tells nothing.
type Traits struct {
	OS        OS
	ManagedBy string
}

// Inspector returns the traits of a machine template.
type Inspector func(machine *Object) Traits

// ID names the pool within its Cluster. It is valid in a Secret's key.
func (p *Pool) ID() string {
	switch p.Kind {
	case MachineDeployment:
		return "md-" + p.Name
	case MachinePool:
		return "mp-" + p.Name
	case External:
		return "external-" + p.Name
	default:
		return ControlPlaneName
	}
}

// String names the pool for a message.
func (p *Pool) String() string {
	switch p.Kind {
	case ControlPlane:
		return "the control plane"
	case External:
		return "Windows nodes without a Machine"
	default:
		return fmt.Sprintf("%s %q", p.Kind, p.Name)
	}
}

// In reports whether the pool's nodes are among the selected ones. An empty selection selects all.
func (p *Pool) In(nodes v1alpha1.Nodes) bool {
	switch nodes {
	case v1alpha1.WindowsNodes:
		return p.OS == Windows
	case v1alpha1.WorkerNodes:
		return p.Kind != ControlPlane
	default:
		return true
	}
}

// SetTemplates gives the pool its templates, and works out its operating system from them and from
// the annotations of any further objects. It refuses signs that disagree.
func (p *Pool) SetTemplates(machine, bootstrap *Object, inspect Inspector, further ...*Object) error {
	p.Machine, p.Bootstrap, p.Provider = machine, newBootstrap(bootstrap), providerOf(bootstrap)
	if p.Kind == ControlPlane {
		p.OS = Linux
		return nil
	}

	traits := inspect(machine)
	p.ManagedBy = traits.ManagedBy
	found, sign := traits.OS, machine
	for _, o := range append([]*Object{machine, bootstrap}, further...) {
		for _, value := range o.osAnnotations() {
			os := OS(strings.ToLower(strings.TrimSpace(value)))
			switch {
			case os != Linux && os != Windows:
				return fmt.Errorf("%s: the annotation %s on %s is %q. Set it to windows or linux",
					p, v1alpha1.OSAnnotation, o, value)
			case found != "" && found != os:
				return fmt.Errorf("%s: %s says that its machines run %s, but the annotation %s on %s says %s. Correct one of them",
					p, sign, found, v1alpha1.OSAnnotation, o, os)
			}
			found, sign = os, o
		}
	}
	p.OS = cmp.Or(found, Linux)
	return nil
}

// CheckBootstrap refuses a pool whose bootstrap data cannot carry what the variable asks for.
func (p *Pool) CheckBootstrap(variable string) error {
	switch {
	case p.ManagedBy != "":
		return fmt.Errorf("%s: %s cannot reach these nodes, because %s sets them up without bootstrap data. Remove the variable, or take this pool out with an override",
			p, variable, p.ManagedBy)
	case p.Provider == "":
		return fmt.Errorf("%s: %s cannot be applied to %s (%s), because Latchkey knows only the kubeadm and RKE2 bootstrap providers at v1beta1 and v1beta2. Remove the variable, or take this pool out of its scope",
			p, variable, p.Bootstrap.Object, p.Bootstrap.APIVersion)
	case p.OS == Windows && p.Bootstrap.Ignition():
		return fmt.Errorf("%s: %s has the format ignition, which Windows cannot boot from. Use cloud-config", p, p.Bootstrap.Object)
	}
	return nil
}
